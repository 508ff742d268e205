"""A few users' lists beside their histories, to show what no metric does."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from recsys.arrays import Array

if TYPE_CHECKING:
    from recsys.model.recommender import Recommender

LENGTH = 8
ACTIVITY = (0.25, 0.6, 0.9)  # the quantiles at which users are picked


class Example(NamedTuple):
    user: str
    items: int
    latest: list[tuple[str, str]]  # a title, and the rating if there is one
    listed: list[str]


def examples(model: Recommender) -> list[Example]:
    sizes = model.fitted.training.history.sizes
    known = np.argsort(sizes, kind="stable")[-np.count_nonzero(sizes) :]
    users = dict.fromkeys(known[int(share * len(known))] for share in ACTIVITY)
    return [_example(model, np.array([user])) for user in users]


def _example(model: Recommender, user: Array) -> Example:
    history, ids = model.fitted.training.history.take(user), model.users.decode(user)
    titles = _titles(model, model.items.decode(history.item[::-1][:LENGTH]))
    ratings = ["" if np.isnan(rating) else f"rated {rating:.4g}" for rating in history.rating[::-1][:LENGTH]]
    listed = model.recommend(ids, LENGTH)["item_id"]
    return Example(ids[0], len(history), list(zip(titles, ratings, strict=True)), _titles(model, listed))


def _titles(model: Recommender, items: pd.Series) -> list[str]:
    titles = model.titles(items)
    return [
        item if pd.isna(title) else title
        for item, title in zip(items, items if titles is None else titles, strict=True)
    ]
