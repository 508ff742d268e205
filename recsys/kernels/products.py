"""Matrix products with a dense result."""

import numpy as np
from scipy import sparse

from recsys.arrays import Array, CsrParts, Floats, csr_parts
from recsys.kernels.parallel import in_parallel, kernel

BLOCK_ROWS = 16
SINGLE_THREADED = 2**18  # multiplications: OpenBLAS starts no threads for a product up to this size


def multiply(left: Floats, right: Floats) -> Floats:
    """`left @ right` in float32, for callers that are threads themselves.

    It is done in blocks too small for BLAS to use its own threads, which would compete with ours and slow both a lot.
    """
    n_rows, depth = left.shape
    n_columns = right.shape[1]
    blocks = np.zeros(((n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS, BLOCK_ROWS, depth), np.float32)
    blocks.reshape(-1, depth)[:n_rows] = left
    product = np.empty((len(blocks), BLOCK_ROWS, n_columns), np.float32)
    width = max(1, SINGLE_THREADED // (BLOCK_ROWS * BLOCK_ROWS * depth)) * BLOCK_ROWS
    for first in range(0, n_columns, width):
        columns = slice(first, first + width)
        np.matmul(blocks, np.ascontiguousarray(right[:, columns]), out=product[:, :, columns])
    return product.reshape(-1, n_columns)[:n_rows]


def gram(matrix: sparse.csr_array) -> Floats:
    """The lower triangle of `matrix.T @ matrix`, with zeros above it."""
    by_column = matrix.T.tocsr()
    product = np.zeros((matrix.shape[1], matrix.shape[1]), np.float32)
    in_parallel(_gram, len(product), csr_parts(by_column), csr_parts(by_column.T.tocsr()), product, grain=16)
    return product


def combine(weights: sparse.csr_array, rows: Floats) -> Floats:
    """`weights @ rows`. A row of the result does not depend on the others, not even by rounding."""
    product = np.zeros((weights.shape[0], rows.shape[1]), np.float32)
    in_parallel(_combine, len(product), *csr_parts(weights), rows, product, grain=32)
    return product


@kernel
def _gram(start: int, stop: int, by_column: CsrParts, by_row: CsrParts, out: Array) -> None:
    starts, row, left = by_column
    indptr, column, right = by_row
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
    """Add four rows at a time, which saves three in four passes over the sums."""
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
