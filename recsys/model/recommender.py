"""The finished model. It takes raw ids of any type, and answers with DataFrames."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.blend import RankingBlend
from recsys.blending.rating.blend import RatingBlend
from recsys.core.dataset import Dataset
from recsys.core.ids import Vocabulary, as_ids
from recsys.core.results import Limits
from recsys.data.history import history_settings
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError
from recsys.kernels.grouping import distinct
from recsys.kernels.parallel import in_parallel
from recsys.members.inputs import Pairs, Query
from recsys.model.audience import Audience
from recsys.model.basis import Basis
from recsys.model.catalogue import Catalogue, Where
from recsys.model.explanation import contributions
from recsys.model.filters import Filters
from recsys.model.folder import Stored
from recsys.model.related import Related
from recsys.model.tables import Ids, as_series, column, id_column, seconds

BATCH_LISTS = 8192
BATCH_ROWS = 1_000_000
BATCH_PAIRS = 16_000_000  # of items


class Recommender(Stored):
    """`history` is a frame of events newer than the model: its columns mean what they do in a file of events.

    `allow` and `deny` are frames or plain lists of items, and `where` maps an item attribute to one or more values.
    """

    @classmethod
    def assemble(
        cls,
        dataset: Dataset,
        fitted: FittedMembers,
        rating: RatingBlend | None,
        ranking: RankingBlend,
        about: dict[str, Any],
    ) -> Self:
        catalogue = Catalogue(dataset.items, dataset.titles, dataset.attributes)
        return cls(dataset.users, catalogue, fitted, rating, ranking, about | {"input": dataset.conventions})

    def __repr__(self) -> str:
        return f"Recommender({len(self.users)} users, {len(self.items)} items, members {list(self.fitted.members)})"

    @property
    def items(self) -> Vocabulary:
        return self.catalogue.items

    def titles(self, item_ids: Ids) -> pd.Series | None:
        """A title for each id, missing where it has none; None if the model has no titles."""
        return self.catalogue.titles_of(id_column(item_ids, "item_id", "items"))

    def everyone(self, history: pd.DataFrame | None = None) -> pd.Series:
        """The ids of all users who have events or features, and of the new ones in `history`."""
        return pd.Series(self._audience(history).everyone()[0], dtype="str", name="user_id")

    def save(self, folder: Path | str) -> None:
        """Asking about the least and the most active user makes the blends derive their statistics, to be stored."""
        users = self.everyone()
        sizes = self.fitted.training.history.sizes[self.users.encode(users)]
        users = users.iloc[[sizes.argmin(), sizes.argmax()]]
        self.recommend(users)
        if self.rating:
            self.predict(pd.DataFrame({"user_id": users, "item_id": self.items.ids[0].as_py()}))
        super().save(folder)

    def predict(self, pairs: pd.DataFrame, history: pd.DataFrame | None = None) -> pd.DataFrame:
        """user_id, item_id, prediction, lower, upper and basis, with the order, index and ids of `pairs`."""
        if self.rating is None:
            raise RecsysError("This model was trained without ratings, so it cannot predict one. Use recommend.")
        user_ids, item_ids = column(pairs, "user_id", "pairs"), column(pairs, "item_id", "pairs")
        audience = self._audience(history)
        encoders = partial(audience.encode, user_ids), partial(self.items.encode, item_ids)
        user, item = in_parallel(lambda start, _stop: encoders[start](), len(encoders), grain=1)  # a thread each
        query, row = self._rows(audience, user)
        estimates = self.rating.predict(self.fitted, query, Pairs(row, item, self._moments(pairs)))
        basis = self._basis.phrases(audience, user, item)
        columns = {"user_id": user_ids, "item_id": item_ids, **estimates._asdict(), "basis": basis}
        return pd.DataFrame(columns, pairs.index, copy=False)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        history: pd.DataFrame | None = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        where: Where | None = None,
    ) -> pd.DataFrame:
        """user_id, rank, item_id and score: a list for each distinct user, by default for everyone."""
        return pd.concat(self.recommend_batches(users, k, history, allow, deny, where), ignore_index=True)

    def recommend_batches(
        self,
        users: Ids | None = None,
        k: int = 10,
        history: pd.DataFrame | None = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        where: Where | None = None,
    ) -> Iterator[pd.DataFrame]:
        """`recommend` in bounded memory, as one or more frames of whole lists."""
        k, audience, filters = self._length(k), self._audience(history), Filters.of(self.catalogue, allow, deny, where)
        if users is None:
            ids, codes = audience.everyone()
        else:
            ids = as_ids(id_column(users, "user_id", "users")).drop_null().unique()
            codes = audience.encode(pd.Series(ids, dtype="str"))
        asked = Vocabulary(ids)
        denied = filters.denied(asked)

        def answer(rows: Array) -> pd.DataFrame:
            limits = Limits(filters.allowed, None if denied is None else denied[rows])
            lists = self.ranking.top(self.fitted, audience.query(codes[rows]), k, limits)
            columns = {"user_id": asked.decode(rows[lists.row]), "rank": lists.rank}
            return pd.DataFrame({**columns, "item_id": self.items.decode(lists.item), "score": lists.score})

        return map(answer, _batches(filters.served(asked), min(BATCH_LISTS, BATCH_ROWS // k)))

    def similar(
        self,
        items: Ids | None = None,
        k: int = 10,
        allow: Ids | None = None,
        deny: Ids | None = None,
        where: Where | None = None,
    ) -> pd.DataFrame:
        """item_id, rank, similar_item_id, score and basis, with titles if known; by default for every item."""
        return pd.concat(self.similar_batches(items, k, allow, deny, where), ignore_index=True)

    def similar_batches(
        self,
        items: Ids | None = None,
        k: int = 10,
        allow: Ids | None = None,
        deny: Ids | None = None,
        where: Where | None = None,
    ) -> Iterator[pd.DataFrame]:
        """`similar` in bounded memory, as one or more frames of whole lists."""
        k, allowed = self._length(k), Filters.of(self.catalogue, allow, deny, where).allowed
        codes = np.flatnonzero(self._related.known) if items is None else pd.unique(self._known_items(items))

        def answer(batch: Array) -> pd.DataFrame:
            lists, sources = self._related.lists(batch, k, allowed)
            asked, found = self.catalogue.describe(batch[lists.row]), self.catalogue.describe(lists.item, "similar_")
            return pd.DataFrame({**asked, "rank": lists.rank, **found, "score": lists.score, "basis": sources})

        return map(answer, _batches(codes, min(BATCH_ROWS // k, BATCH_PAIRS // len(self.items))))

    def explain(self, user: object, item: object, history: pd.DataFrame | None = None, k: int = 10) -> pd.DataFrame:
        """Up to k of the user's events that led to the item: what each was, and its `contribution` to the score.

        The frame is empty if none did, as for an item that is listed only because it is trending.
        """
        audience = self._audience(history)
        query = audience.query(audience.encode(as_series([user])))
        if not len(events := query.history):
            raise RecsysError(f"The model has no events of the user '{user}'. Check the id, or pass their history.")
        entries, effects = contributions(self.ranking, self.fitted, self._related, query, self._known_items([item])[0])
        columns: dict[str, Any] = self.catalogue.describe(events.item[entries])
        if query.scale:
            columns["rating"] = events.rating[entries]
        if self.fitted.training.timed:
            columns["timestamp"] = pd.to_datetime(events.time[entries].round(), unit="s")
        return pd.DataFrame({**columns, "contribution": effects}).head(self._length(k))

    @cached_property
    def _basis(self) -> Basis:
        assert self.rating is not None
        return Basis.of(self.rating, self.fitted)

    @cached_property
    def _history_settings(self) -> InputSettings:
        return history_settings(self.about)

    @cached_property
    def _related(self) -> Related:
        return Related(self.fitted)

    def _known_items(self, items: Ids) -> Array:
        item_ids = id_column(items, "item_id", "items")
        codes = self.items.encode(item_ids)
        if len(unknown := item_ids[~self._related.known[codes]]):
            raise RecsysError(
                f"The model has no events or features of the item '{unknown.iloc[0]}'. Check the id, or retrain."
            )
        return codes

    def _audience(self, history: pd.DataFrame | None) -> Audience:
        return Audience.of(self.fitted.training, self.users, self.items, history, self._history_settings)

    def _length(self, k: int) -> int:
        if not isinstance(k, int | np.integer) or k < 1:
            raise RecsysError(f"k is the length of a list, so it must be a whole number from 1 up, not {k!r}.")
        return min(int(k), len(self.items))

    def _moments(self, pairs: pd.DataFrame) -> Array:
        training = self.fitted.training
        if training.timed and "timestamp" in pairs:
            return np.nan_to_num(seconds(pairs), nan=training.now)
        return np.full(len(pairs), training.now)

    def _rows(self, audience: Audience, user: Array) -> tuple[Query, Array]:
        """A query that has these users, and their rows in it. Asking about most users copies no history."""
        codes, row = distinct(user, audience.size)
        as_trained = not len(audience.fresh) and not len(audience.newcomers)
        if as_trained and 2 * len(codes) > audience.size:
            return self.fitted.training.everyone, user
        return audience.query(codes), row


def _batches(rows: Array, size: int) -> list[Array]:
    return np.array_split(rows, len(rows) // (size + 1) + 1)
