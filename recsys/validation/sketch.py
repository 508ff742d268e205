"""Small samples chosen by hash, so that a later table can be searched for the same ids and pairs."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from recsys.arrays import Array
from recsys.dataset import Dataset
from recsys.ids import Vocabulary

HASHES = 2**32
SIZE = 500


def _hashes(ids: Vocabulary) -> Array:
    return ids.hashes.astype(np.uint32)


def _pair_key(user: Array, item: Array) -> Array:
    return user * np.uint32(3) + item


def popularity(ids: Vocabulary, codes: Array) -> pd.Series:
    """The number of events of each id that has any, by rising hash."""
    counts = pd.Series(np.bincount(codes, minlength=len(ids)), _hashes(ids))
    return counts[counts > 0].groupby(level=0).sum()


def sample(dataset: Dataset, limit: int) -> pd.DataFrame:
    """Every event of the pairs whose key is at most `limit`, with hashes for ids."""
    events, users, items = dataset.events, _hashes(dataset.users), _hashes(dataset.items)
    chosen = events[np.flatnonzero(_pair_key(users[events.user], items[events.item]) <= limit)]
    user, item = users[chosen.user], items[chosen.item]
    columns = {"user": user, "item": item, "rating": chosen.rating, "weight": chosen.weight, "time": chosen.time}
    return pd.DataFrame(columns | {"key": _pair_key(user, item)})


class PairSketch(BaseModel):
    """The latest event of each of the pairs with the lowest keys."""

    limit: int
    user: list[int]
    item: list[int]
    rating: list[float | None]
    time: list[float]

    @classmethod
    def of(cls, sampled: pd.DataFrame) -> Self:
        latest = sampled.sort_values(["key", "time"], kind="stable").drop_duplicates("key", keep="last").head(SIZE)
        return cls(
            limit=max(latest.key, default=0),
            user=latest.user.tolist(),
            item=latest.item.tolist(),
            rating=[None if np.isnan(rating) else rating for rating in latest.rating.tolist()],
            time=latest.time.tolist(),
        )

    def table(self) -> pd.DataFrame:
        types = {"user": np.uint32, "item": np.uint32, "rating": np.float32, "time": np.float64}
        return pd.DataFrame({name: np.array(getattr(self, name), kind) for name, kind in types.items()})


class IdSketch(BaseModel):
    """The ids with the lowest hashes, and their numbers of events."""

    distinct: int
    hashes: list[int]
    events: list[int]

    @classmethod
    def of(cls, ids: Vocabulary, codes: Array) -> Self:
        counts = popularity(ids, codes)
        return cls(distinct=len(counts), hashes=counts.index[:SIZE].tolist(), events=counts.head(SIZE).tolist())

    def new_share(self, hashes: pd.Index) -> float:
        """An estimate of the share of these ids that the sketched table lacked."""
        shared = np.isin(self.hashes, hashes).mean() * self.distinct
        return max(0.0, 1 - float(shared) / len(hashes))
