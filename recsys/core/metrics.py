"""The definitions of accuracy, which the blends, the test and `recsys evaluate` all share.

A metric of lists takes `wanted`, with a row for each list that holds the items which its user went on to like,
and gives a number for each row. A row with no list, or with nothing wanted, scores zero.
"""

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.core.results import Lists


def rmse(predictions: Array, ratings: Array) -> float:
    return float(np.sqrt(np.square(predictions - ratings, dtype=np.float64).mean()))


def mae(predictions: Array, ratings: Array) -> float:
    return float(np.abs(predictions - ratings).mean(dtype=np.float64))


def ndcg(lists: Lists, relevant: sparse.csr_array, k: int) -> Array:
    """Σ 1 / log₂(rank + 1) over the hits, as a share of what the best list would gain (Järvelin & Kekäläinen, 2002)."""
    row, rank = hits(lists, relevant, k)
    discount = 1 / np.log2(np.arange(k) + 2)
    return np.bincount(row, discount[rank - 1], len(lists)) / discount.cumsum()[_sizes(relevant).clip(max=k) - 1]


def recall(lists: Lists, relevant: sparse.csr_array, k: int) -> Array:
    """The share of all the wanted items that the list holds."""
    return _count_hits(lists, relevant, k) / _sizes(relevant)


def precision(lists: Lists, relevant: sparse.csr_array, k: int) -> Array:
    """The share of the k places that hold a wanted item; a short list gains nothing by being short."""
    return _count_hits(lists, relevant, k) / k


def average_precision(lists: Lists, relevant: sparse.csr_array, k: int) -> Array:
    """The precision at each hit, summed, over the most hits that k places could hold."""
    row, rank = hits(lists, relevant, k)
    so_far = np.arange(1, len(row) + 1) - np.searchsorted(row, row)
    return np.bincount(row, so_far / rank, len(lists)) / _sizes(relevant).clip(max=k)


def hit_rate(lists: Lists, relevant: sparse.csr_array, k: int) -> Array:
    """1 if the list holds any wanted item."""
    return (_count_hits(lists, relevant, k) > 0).astype(float)


def catalogue_coverage(listed: Array, item_sizes: Array) -> float:
    """The share of the catalogue that is in some list. The catalogue is the items that have users or were listed."""
    shown = np.bincount(listed, minlength=len(item_sizes)) > 0
    return float(shown.sum() / max(1, (shown | (item_sizes > 0)).sum()))


def novelty(listed: Array, item_sizes: Array, n_users: int) -> float:
    """The mean of −log₂(share of users who had the item), in bits. An item with no users counts as having one."""
    return float(np.log2(n_users / item_sizes[listed].clip(min=1)).mean()) if len(listed) else 0.0


def hits(lists: Lists, relevant: sparse.csr_array, k: int) -> tuple[Array, Array]:
    """The row and the rank of each wanted item in the first k places, in the lists' order."""
    row, rank, n_items = lists.row, lists.rank, np.int64(relevant.shape[1])
    wanted_row, wanted_item = relevant.nonzero()
    hit = (rank <= k) & np.isin(row * n_items + lists.item, wanted_row * n_items + wanted_item)
    return row[hit], rank[hit]


def _count_hits(lists: Lists, relevant: sparse.csr_array, k: int) -> Array:
    return np.bincount(hits(lists, relevant, k)[0], minlength=len(lists))


def _sizes(relevant: sparse.csr_array) -> Array:
    return relevant.count_nonzero(axis=1).clip(min=1)
