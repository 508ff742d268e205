"""One small Bayesian ridge regression for each user, or each item: half a sweep of ALS or of a Gibbs sampler.

A row's entries are modelled as  target = Σ_k own[k] · others[other, k] · covariate[k] + noise,  where most columns have
no covariate. The target is appended to the design as one more column, so that a single Gram matrix holds the normal
equations and the squared error.
"""

from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array, Floats, Indices
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.simd import LANES, load, padded, repeat, store, total

BLOCK = 128  # entries gathered at a time: they stay in the first-level cache


class Entries(NamedTuple):
    """Ratings grouped by user or by item. Row r has the entries `indptr[r]:indptr[r + 1]`."""

    indptr: Indices  # int64
    other: Indices  # int32: the item of a user's entry, or the user of an item's
    target: Floats  # float32
    covariates: Floats  # float32, entries by `varying`
    varying: Indices  # int64: the column that each covariate multiplies
    confidence: Floats  # float32: a weight for each entry, or empty for none

    @classmethod
    def of(cls, indptr: Indices, other: Indices, target: Floats, confidence: Floats | None = None) -> Self:
        """Entries with no covariates."""
        weights = np.empty(0, np.float32) if confidence is None else confidence
        return cls(indptr, other, target, np.empty((len(other), 0), np.float32), np.empty(0, np.int64), weights)


class GaussianPrior(NamedTuple):
    """A prior for the leading, free columns of each row's vector. The other columns are fixed at 1."""

    mean: Floats  # rows by free columns
    precision: Floats  # free columns by free columns


class Sampling(NamedTuple):
    """What a draw from each row's posterior is made from."""

    noise: Floats  # standard normal, rows by free columns
    previous: Floats  # the last draw
    overrelaxation: float  # from 0 to 1: how far a draw leans to the side of the mean opposite the last (Adler 1981)


class Solution(NamedTuple):
    mean: Floats  # the posterior mean: rows by free columns
    draw: Floats  # a draw from the posterior; without `Sampling`, the mean again
    error: Floats  # each row's squared error under `draw`, weighted by all but the row's own precision


def regress(
    entries: Entries,
    others: Floats,
    prior: GaussianPrior,
    row_precision: Floats,
    other_precision: Floats,
    sampling: Sampling | None = None,
) -> Solution:
    """Solve every row's regression on `others`, the vectors of the other side.

    An entry's noise has the precision `row_precision[row] · other_precision[other] · confidence[entry]`.
    """
    rows, free = prior.mean.shape
    columns = others.shape[1]
    table = np.zeros((len(others), padded(columns + 1)), np.float32)
    table[:, -1] = np.sqrt(other_precision)
    np.multiply(others, table[:, -1:], out=table[:, :columns])
    precision = np.zeros((table.shape[1], table.shape[1]), np.float32)
    precision[:free, :free] = prior.precision
    pull = prior.mean.astype(np.float32, copy=False) @ precision[:free, :free]  # the prior's part of the right side
    sampling = sampling or Sampling(np.zeros_like(pull), pull, 0.0)
    solved = Solution(np.empty_like(pull), np.empty_like(pull), np.empty(rows, np.float32))
    given = (entries, table, precision, pull, row_precision.astype(np.float32), sampling)
    in_parallel(_regress_rows, rows, *given, solved, grain=128)
    return solved


def dot_products(users: Floats, items: Floats, user: Indices, item: Indices, covariates: Floats) -> Floats:
    """The model's value for each pair of rows. The pair's covariates multiply the last columns."""
    values = np.empty(len(user), np.float32)
    in_parallel(_dot_products, len(user), users, items, user, item, covariates, values, grain=32_768)
    return values


@kernel
def _dot_products(
    start: int, stop: int, users: Array, items: Array, user: Array, item: Array, covariates: Array, values: Array
) -> None:
    static = users.shape[1] - covariates.shape[1]
    whole = static - static % LANES
    for pair in range(np.uint64(start), np.uint64(stop)):
        u, i, sums = np.uint64(user[pair]), np.uint64(item[pair]), repeat(0)
        for k in range(0, whole, LANES):
            sums = sums + load(users, u, k) * load(items, i, k)
        value = total(sums)
        for k in range(static % LANES):
            value += users[u, np.uint64(whole + k)] * items[i, np.uint64(whole + k)]
        for k in range(covariates.shape[1]):
            value += users[u, np.uint64(static + k)] * items[i, np.uint64(static + k)] * covariates[pair, k]
        values[pair] = value


@kernel
def _regress_rows(
    start: int,
    stop: int,
    entries: Entries,
    table: Array,
    precision: Array,
    pull: Array,
    row_precision: Array,
    sampling: Sampling,
    solved: Solution,
) -> None:
    width, free = table.shape[1], pull.shape[1]
    design = np.empty((BLOCK, width), np.float32)
    gram, system = np.empty((width, width), np.float32), np.empty((width, width), np.float32)
    solution = np.empty((2, width), np.float32)
    lean = np.float32(sampling.overrelaxation)
    noise_share = np.float32(np.sqrt(1 - sampling.overrelaxation * sampling.overrelaxation))
    for row in range(start, stop):
        for i in range(width):
            for j in range(0, width, LANES):
                store(gram, i, j, repeat(0))
        for first in range(entries.indptr[row], entries.indptr[row + 1], BLOCK):
            size = min(BLOCK, entries.indptr[row + 1] - first)
            _gather(design, first, size, entries, table)
            _accumulate(gram, design, size)
        for i in range(free):
            for j in range(0, width, LANES):
                store(system, i, j, repeat(row_precision[row]) * load(gram, i, j) + load(precision, i, j))
            system[i, width - 1] += pull[row, i]
        _eliminate(system, free)
        _substitute(system, sampling.noise, row, solution)
        for i in range(free):
            mean = solved.mean[row, i] = solution[0, i]
            draw = mean + noise_share * (solution[1, i] - mean) - lean * (sampling.previous[row, i] - mean)
            solved.draw[row, i] = solution[1, i] = draw
        solved.error[row] = _squared_error(gram, solution)


@kernel
def _gather(design: Array, first: int, size: int, entries: Entries, table: Array) -> None:
    """Fill `design` with a weighted row for each of these entries, whose target is its last column."""
    _, other, target, covariates, varying, confidence = entries
    width = table.shape[1]
    for n in range(size):
        entry = np.uint64(first + n)
        source, weight = other[entry], repeat(np.sqrt(confidence[entry]) if len(confidence) else np.float32(1))
        for j in range(0, width, LANES):
            store(design, n, j, weight * load(table, source, j))
    for n in range(size):
        design[n, np.uint64(width - 1)] *= target[np.uint64(first + n)]
    for place in range(len(varying)):
        column = np.uint64(varying[place])
        for n in range(size):
            design[n, column] *= covariates[np.uint64(first + n), place]


@kernel
def _accumulate(gram: Array, design: Array, size: int) -> None:
    """Add designᵀ·design to the upper tiles of `gram`. An 8 by 8 tile stays in registers while the entries pass."""
    for i in range(0, len(gram), LANES):
        for j in range(i, len(gram), LANES):
            a, b, c, d = load(gram, i, j), load(gram, i + 1, j), load(gram, i + 2, j), load(gram, i + 3, j)
            e, f, g, h = load(gram, i + 4, j), load(gram, i + 5, j), load(gram, i + 6, j), load(gram, i + 7, j)
            for n in range(size):
                x = load(design, n, j)
                a, b = a + x * repeat(design[n, i]), b + x * repeat(design[n, i + 1])
                c, d = c + x * repeat(design[n, i + 2]), d + x * repeat(design[n, i + 3])
                e, f = e + x * repeat(design[n, i + 4]), f + x * repeat(design[n, i + 5])
                g, h = g + x * repeat(design[n, i + 6]), h + x * repeat(design[n, i + 7])
            store(gram, i, j, a)
            store(gram, i + 1, j, b)
            store(gram, i + 2, j, c)
            store(gram, i + 3, j, d)
            store(gram, i + 4, j, e)
            store(gram, i + 5, j, f)
            store(gram, i + 6, j, g)
            store(gram, i + 7, j, h)


@kernel
def _eliminate(system: Array, free: int) -> None:
    """Cholesky's factorisation without its square roots, on the upper tiles of the first `free` rows."""
    for i in range(free):
        system[i, i] = max(system[i, i], np.float32(1e-6))  # rounding must not make a pivot negative
        inverse = repeat(np.float32(1) / system[i, i])
        for j in range(i - i % LANES, len(system), LANES):
            scaled = inverse * load(system, i, j)
            for k in range(i + 1, min(j + LANES, free)):
                store(system, k, j, load(system, k, j) - scaled * repeat(system[i, np.uint64(k)]))


@kernel
def _substitute(system: Array, noise: Array, row: int, solution: Array) -> None:
    """Back-substitute for the posterior mean and a draw, each followed by the fixed ones and by -1 for the target."""
    width, free = len(system), noise.shape[1]
    for i in range(width):
        solution[0, i] = solution[1, i] = 0 if i < free else 1 if i < width - 1 else -1
    for i in range(free - 1, -1, -1):
        for_mean = for_draw = repeat(0)
        for j in range(i - i % LANES, width, LANES):
            for_mean = for_mean + load(system, i, j) * load(solution, 0, j)
            for_draw = for_draw + load(system, i, j) * load(solution, 1, j)
        solution[0, i] = -total(for_mean) / system[i, i]
        solution[1, i] = (noise[row, i] * np.sqrt(system[i, i]) - total(for_draw)) / system[i, i]


@kernel
def _squared_error(gram: Array, solution: Array) -> float:
    sums = repeat(0)
    for i in range(len(gram)):
        diagonal = i - i % LANES
        for j in range(diagonal, len(gram), LANES):
            times = solution[1, i] if j == diagonal else solution[1, i] + solution[1, i]
            sums = sums + repeat(times) * load(gram, i, j) * load(solution, 1, j)
    return max(total(sums), 0.0)
