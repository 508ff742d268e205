"""A member that wraps one of Surprise's algorithms, such as NMF, SlopeOne or CoClustering."""

from typing import Any

import numpy as np
import pandas as pd
import surprise

from recsys.arrays import Array, Arrays
from recsys.core.events import History
from recsys.members.contract import Fitting, Rater
from recsys.members.inputs import Pairs, Query, Scale, Training


class Surprise(Rater):
    algorithm: str = "NMF"
    """The name of a class in `surprise`."""
    options: dict[str, Any] = {}
    """Its arguments."""

    user_arrays = ("pu", "bu", "user_mean", "cltr_u")  # what Surprise's algorithms call their arrays by user
    folds_in = False
    threaded = False

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        np.random.seed(fitting.seed)  # noqa: NPY002 (Surprise draws from the global generator)
        rated = data.history.rated
        ratings = pd.DataFrame({"user": rated.user, "item": rated.item, "rating": _from_one(rated, data.rating_scale)})
        trainset = surprise.Dataset.load_from_df(ratings, surprise.Reader()).build_full_trainset()
        learned = vars(self._new_algorithm().fit(trainset))
        state = {name: np.nan_to_num(value) for name, value in learned.items() if isinstance(value, np.ndarray | list)}
        inner_user = np.cumsum(rated.sizes > 0) - 1  # Surprise numbers the users who have ratings
        state |= {name: state[name][inner_user] for name in self.user_arrays if name in state}
        items = [trainset.to_raw_iid(inner) for inner in trainset.all_items()]
        return state | {"items": np.array(items), "mean": np.array(trainset.global_mean)}

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        """Rebuild the algorithm from its arrays, with the query's rows as its users."""
        scale, rated = query.rating_scale, query.history.rated
        inner_item = {item: inner for inner, item in enumerate(state["items"].tolist())}
        by_row: dict[int, list[tuple[int, float]]] = {}
        for row, item, rating in zip(rated.user.tolist(), rated.item.tolist(), _from_one(rated, scale), strict=True):
            if query.trained[row] >= 0:
                by_row.setdefault(row, []).append((inner_item[item], rating))
        by_item = {inner: [] for inner in inner_item.values()}
        rows = {row: row for row in by_row}
        algorithm = self._new_algorithm()
        algorithm.trainset = surprise.Trainset(by_row, by_item, len(query), len(by_item), 0, (0, 0), rows, inner_item)
        algorithm.trainset._global_mean = float(state["mean"])
        for name, array in state.items():
            setattr(algorithm, name, array[query.trained] if name in self.user_arrays else array)
        asked = zip(pairs.row.tolist(), pairs.item.tolist(), strict=True)
        estimates = np.float32([algorithm.predict(row, item, clip=False).est for row, item in asked])
        return estimates + np.float32(scale.low - 1)

    def _new_algorithm(self) -> surprise.AlgoBase:
        return getattr(surprise, self.algorithm)(**self.options)


def _from_one(rated: History, scale: Scale) -> list[float]:
    """The ratings on a scale that starts at 1, since NMF needs them to be positive."""
    return (rated.rating.clip(min=scale.low) - scale.low + 1).tolist()
