"""Grouping rows by a dense integer key, in linear time."""

import numpy as np

from recsys.arrays import Array, offsets
from recsys.kernels.parallel import kernel


def group(keys: Array, n_groups: int) -> tuple[Array, Array]:
    """`indptr` and `order`, such that `order[indptr[g]:indptr[g + 1]]` lists the rows with key g, in their order."""
    indptr = offsets(np.bincount(keys, minlength=n_groups))
    return indptr, _place(keys.astype(np.int32, copy=False), indptr[:-1].copy())


def distinct(keys: Array, n_groups: int) -> tuple[Array, Array]:
    """The keys that occur, ascending, and each row's place among them."""
    present = np.zeros(n_groups, bool)
    present[keys] = True
    return np.flatnonzero(present).astype(np.int32), (np.cumsum(present, dtype=np.int32) - 1)[keys]


def shrunk_means(keys: Array, values: Array, n_groups: int, penalty: Array | float = 0.0) -> Array:
    """Each group's sum over its size plus the penalty; 0 for an empty group."""
    sizes = np.bincount(keys, minlength=n_groups)
    return (np.bincount(keys, values, n_groups) / np.maximum(sizes + penalty, 1)).astype(np.float32)


@kernel
def _place(keys: Array, free: Array) -> Array:
    order = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        order[free[keys[row]]] = row
        free[keys[row]] += 1
    return order
