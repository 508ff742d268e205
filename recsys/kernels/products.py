"""Products of sparse matrices whose result is dense."""

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.similarity import parts


def gram(matrix: sparse.csr_array) -> Array:
    """The lower triangle of `matrix.T @ matrix`, with zeros above it."""
    by_column = matrix.T.tocsr()
    product = np.zeros((matrix.shape[1], matrix.shape[1]), np.float32)
    in_parallel(_gram, len(product), *parts(by_column), *parts(by_column.T.tocsr()), product, grain=16)
    return product


def combine(weights: sparse.csr_array, rows: Array) -> Array:
    """`weights @ rows`. A row of the result does not depend on the others, not even by rounding."""
    product = np.zeros((weights.shape[0], rows.shape[1]), np.float32)
    in_parallel(_combine, len(product), *parts(weights), rows, product, grain=32)
    return product


@kernel
def _gram(
    start: int,
    stop: int,
    starts: Array,
    row: Array,
    left: Array,
    indptr: Array,
    column: Array,
    right: Array,
    out: Array,
) -> None:
    for a in range(start, stop):
        sums = out[a]
        for entry in range(starts[a], starts[a + 1]):
            value = left[entry]
            for other in range(np.uint64(indptr[row[entry]]), np.uint64(indptr[row[entry] + 1])):
                if column[other] > a:
                    break
                sums[column[other]] += value * right[other]


@kernel
def _combine(start: int, stop: int, indptr: Array, source: Array, weight: Array, rows: Array, out: Array) -> None:
    """Four rows at a time, which saves three in four passes over the sums."""
    for n in range(start, stop):
        sums, whole = out[n], indptr[n + 1] - (indptr[n + 1] - indptr[n]) % 4
        for at in range(indptr[n], whole, 4):
            a, b, c, d = rows[source[at]], rows[source[at + 1]], rows[source[at + 2]], rows[source[at + 3]]
            wa, wb, wc, wd = weight[at], weight[at + 1], weight[at + 2], weight[at + 3]
            for column in range(len(sums)):
                sums[column] += wa * a[column] + wb * b[column] + wc * c[column] + wd * d[column]
        for at in range(whole, indptr[n + 1]):
            a, wa = rows[source[at]], weight[at]
            for column in range(len(sums)):
                sums[column] += wa * a[column]
