"""The refitted model is the one that was never evaluated: use it as a user would, and see that it works."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.gate.comparison import Finding
from recsys.gate.damage import damaged_parts, some_users
from recsys.members.inputs import Training

if TYPE_CHECKING:
    from recsys.model.recommender import Recommender

USERS = 200
K = 10
MIN_VARIETY = 0.2  # as a share of the evaluated model's, counting the distinct items beyond a single list's


def check_artifact(evaluated: Recommender, load: Callable[[], Recommender]) -> list[Finding]:
    """The first finding is the least that any champion must do: load, and give full lists with finite scores."""
    try:
        refitted = load()
        service = check_service(refitted)
        return [service] if service.fault else [service, *_agreement(evaluated, refitted)]
    except Exception as error:  # a damaged model can fail in any way, and each is a reason to refuse it
        return [
            Finding(f"The refitted model failed with {type(error).__name__}: {error}", "it does not load and score")
        ]


def check_service(model: Recommender) -> Finding:
    for name, member in model.panel.members.items():
        if not all(np.isfinite(array).all() for array in member.state.values()):
            return Finding(f"The refitted {name} holds numbers that are not finite.", f"its refitted {name} is damaged")
    users = _probed_users(model)
    lists = _recommend(model, users)
    scores = [lists["score"].to_numpy(), _predict(model, lists).ravel()]
    if not np.isfinite(np.concatenate(scores)).all():
        return Finding("The refitted model gives scores that are not finite.", "its scores are not finite")
    lengths = np.bincount(model.users.encode(lists["user_id"]), minlength=model.users.size)[users]
    if short := int((lengths < _eligible(model, users).clip(max=K)).sum()):
        return Finding(f"The refitted model gave {short} of {len(users)} users a short list.", "its lists are not full")
    return Finding(f"The refitted model loads, and gave {len(users)} users full lists with finite scores.")


def _agreement(evaluated: Recommender, refitted: Recommender) -> Iterator[Finding]:
    """Its answers must be close to the evaluated model's, unless the newer events are why they moved."""
    if part := _altered(evaluated, refitted):
        yield Finding(f"The refitted model does not have the evaluated model's {part}.", f"its {part} are damaged")
        return
    yield from damaged_parts(evaluated, refitted)
    users = _probed_users(evaluated)
    before, after = _recommend(evaluated, users), _recommend(refitted, users)
    if before.empty or after.empty:
        return
    was, now = before["item_id"].nunique(), after["item_id"].nunique()
    collapsed = was > 5 * K and now - K < MIN_VARIETY * (was - K)
    yield Finding(
        f"Its lists for {len(users)} users span {now:,} items, where the evaluated model's span {was:,}"
        f"{': far too few' if collapsed else ''}.",
        "its lists cover too little of the catalogue" if collapsed else None,
    )
    shared = len(before.merge(after, on=["user_id", "item_id"])) / len(after)
    text = f"Those lists share {shared:.0%} of their items with the evaluated model's"
    if refitted.rating and evaluated.rating:
        gap = np.abs(_predict(refitted, before) - _predict(evaluated, before))[:, 0].mean()
        text += f", and predicted ratings differ by {gap:.2g} on average"
    yield Finding(f"{text}.")


def _altered(evaluated: Recommender, refitted: Recommender) -> str | None:
    """Which of the parts that a refit only carries over has changed, if any."""
    if not (refitted.users.ids.equals(evaluated.users.ids) and refitted.items.ids.equals(evaluated.items.ids)):
        return "ids"
    training = refitted.panel.training  # a later dislike or return takes an item out of a history
    if (training.history.sizes + _rejections(training) < evaluated.panel.training.history.sizes).any():
        return "histories"
    for before, after in ((evaluated.rating, refitted.rating), (evaluated.ranking, refitted.ranking)):
        if before and not (after and all(np.array_equal(after.arrays[key], one) for key, one in before.arrays.items())):
            return "blend weights"
    return None


def _probed_users(model: Recommender) -> Array:
    return some_users(model.panel.training.history, USERS)


def _recommend(model: Recommender, users: Array) -> pd.DataFrame:
    return model.recommend(model.users.decode(users), K)


def _predict(model: Recommender, pairs: pd.DataFrame) -> Array:
    if model.rating is None or pairs.empty:
        return np.empty((0, 3))
    return model.predict(pairs[["user_id", "item_id"]])[["prediction", "lower", "upper"]].to_numpy()


def _eligible(model: Recommender, users: Array) -> Array:
    training = model.panel.training
    seen = 0 if training.repeats else training.history.sizes[users]
    return np.count_nonzero(training.item_sizes) - seen - _rejections(training)[users]


def _rejections(training: Training) -> Array:
    """The number of items that each user disliked or returned in full."""
    return np.zeros(training.n_users, int) if training.rejected is None else np.diff(training.rejected.indptr)
