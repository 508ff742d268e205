"""The Gibbs sampler of `bpmf`, on standardised ratings, and the averaging of its draws into a model to store."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import linalg

from recsys.arrays import Arrays, Floats, Indices, Mask, nest, offsets
from recsys.core.events import History
from recsys.kernels import session_biases
from recsys.kernels.grouping import group, unique_inverse
from recsys.kernels.regressions import Entries, GaussianPrior, Sampling, dot_products, regress
from recsys.kernels.timeline import TIME_SCALES, Timeline
from recsys.members.parts.embeddings import Components

EXPLAINED = 0.1  # the share of a column's variance that a block of side information is expected to explain
OVERRELAXATION = 0.8
PLAIN_SWEEPS = 4  # before overrelaxation begins: it would swing about a poor start
BATCHES = 8  # of consecutive sweeps, between whose means the covariance is taken


class Layout(NamedTuple):
    """Which of the model's columns one side learns. At the others its vectors are fixed at 1."""

    free: Mask
    variance: Floats  # what is expected of each free column, before any data

    @property
    def order(self) -> Indices:
        """The columns with the free ones first, as the side's regression takes them."""
        return np.argsort(~self.free, kind="stable")

    def expand(self, own: Floats, order: Indices | slice = slice(None)) -> Floats:
        """Vectors of the free columns as vectors of all the model's columns, in this order."""
        source = np.where(self.free, np.cumsum(self.free) - 1, own.shape[1])[order]
        return np.column_stack([own, np.ones(len(own), np.float32)]).take(source, axis=1)

    def entries(self, indptr: Indices, other: Indices, target: Floats, covariates: Floats) -> Entries:
        """The side's ratings for `regress`. The covariates multiply the model's last columns."""
        varying = np.argsort(self.order)[len(self.free) - covariates.shape[1] :]
        return Entries.of(indptr, other, target)._replace(covariates=covariates, varying=varying)


def wishart(scatter: Floats, observations: int, variance: Floats, rng: np.random.Generator) -> Floats:
    """Draw a precision matrix, given a scatter matrix and a weak prior at these variances. Bartlett's construction."""
    size = len(scatter)
    lower = np.tril(rng.standard_normal((size, size)), -1)
    lower += np.diag(np.sqrt(rng.chisquare(observations + size + 1 - np.arange(size))))
    half = linalg.solve_triangular(np.linalg.cholesky(scatter + np.diag(size * variance)).T, lower)
    return half @ half.T


class HierarchicalPrior:
    """vector ~ N(centre + Σ over blocks of components · weights, precision⁻¹). Every precision has a Wishart prior."""

    def __init__(self, rows: int, variance: Floats, blocks: dict[str, Components]) -> None:
        self.variance, self.blocks = variance, blocks
        self.mean = np.zeros((rows, len(variance)), np.float32)
        self.centre = np.zeros(len(variance), np.float32)
        self.precision: Floats = np.diag(1 / variance)
        ranks = {name: len(block.strength) for name, block in blocks.items()}
        self.weights = {name: np.zeros((rank, len(variance)), np.float32) for name, rank in ranks.items()}
        self.weight_variance = {name: EXPLAINED * variance * rows / rank for name, rank in ranks.items()}
        self.penalty: Arrays = {name: np.diag(1 / (3 * expected)) for name, expected in self.weight_variance.items()}

    def update(self, vectors: Floats, rng: np.random.Generator) -> None:
        """Draw the centre, each block's weights and penalty, and the precision, given the side's vectors."""
        residual = vectors - self.mean
        jitter = np.linalg.solve(np.linalg.cholesky(self.precision).T, rng.standard_normal(len(self.centre)))
        rows = len(residual) + 1  # the centre's own prior is worth one row at 0
        shift = (np.ones(len(residual), np.float32) @ residual - self.centre + jitter * rows**0.5) / rows
        self.centre += shift
        residual -= shift.astype(np.float32)
        for name, block in self.blocks.items():
            old = self.weights[name]
            self.weights[name] = new = self._draw_weights(name, block.columns.T @ residual + old, rng)
            residual -= block.columns @ (new - old)
            self.penalty[name] = wishart((new.T / block.strength) @ new, len(new), self.weight_variance[name], rng)
        self.mean = vectors - residual
        self.precision = wishart(residual.T @ residual, len(residual), self.variance, rng)

    def arrays(self) -> Arrays:
        return nest("weights", self.weights) | {"centre": self.centre, "covariance": np.linalg.inv(self.precision)}

    def _draw_weights(self, name: str, least_squares: Floats, rng: np.random.Generator) -> Floats:
        """In the basis that makes both the penalty and the precision diagonal, all weights are independent."""
        ratios, basis = linalg.eigh(self.penalty[name], self.precision)
        shrinkage = 1 / (1 + ratios / self.blocks[name].strength[:, None])
        drawn = shrinkage * (least_squares @ self.precision @ basis)
        return ((drawn + np.sqrt(shrinkage) * rng.standard_normal(drawn.shape)) @ basis.T).astype(np.float32)


class Side:
    """The chain's state for the users, or the items, that have ratings.

    Each row multiplies the noise's precision by its own `row_precision`, whose prior has mean 1 and `noise_variance`.
    """

    def __init__(self, layout: Layout, rows: int, blocks: dict[str, Components], noise_variance: float) -> None:
        self.layout, self.noise_variance = layout, noise_variance
        self.prior = HierarchicalPrior(rows, layout.variance, blocks)
        self.draw = self.mean = self.prior.mean
        self.row_precision = np.ones(rows, np.float32)

    def update(
        self, entries: Entries, other: "Side", precision: float, overrelaxation: float, rng: np.random.Generator
    ) -> float:
        """Draw the vectors, the rows' precisions and the prior. Returns the weighted squared error of all ratings."""
        others = other.layout.expand(other.draw, self.layout.order)
        prior = GaussianPrior(self.prior.mean, self.prior.precision)
        sampling = Sampling(rng.standard_normal(self.draw.shape, np.float32), self.draw, overrelaxation)
        precisions = precision * self.row_precision, other.row_precision
        self.mean, self.draw, error = regress(entries, others, prior, *precisions, sampling)
        if self.noise_variance:
            shape, sizes = 1 / self.noise_variance, np.diff(entries.indptr)
            self.row_precision = (rng.gamma(shape + sizes / 2) / (shape + precision * error / 2)).astype(np.float32)
        self.prior.update(self.draw, rng)
        return float(self.row_precision @ error)

    def arrays(self) -> Arrays:
        """The conditional means stand in for the draws: they have the same average, and less noise."""
        return {"vectors": self.mean, "row_precision": self.row_precision} | self.prior.arrays()


def sample(
    rated: History, covariates: Floats, users: Side, items: Side, with_sessions: bool, rng: np.random.Generator
) -> Iterator[Arrays]:
    """Run the chain without end, and yield its state after each sweep. `rated` is `compact` and standardised."""
    indptr, order = group(rated.item, rated.n_items)
    by_user = users.layout.entries(rated.indptr, rated.item, rated.rating.copy(), covariates)
    by_item = items.layout.entries(indptr, rated.user[order], rated.rating[order], covariates[order])
    timeline = Timeline.from_times(rated.indptr, rated.time) if with_sessions else None
    precision = 1.5
    variance = np.full(len(TIME_SCALES), 0.025, np.float32)  # of the session biases
    factors = users.layout.free[items.layout.free]  # the columns that both sides learn, which must not start at 0
    items.draw = (rng.standard_normal(items.draw.shape) * factors * items.layout.variance**0.5).astype(np.float32)
    for sweep in count():
        for side, entries, other in (users, by_user, items), (items, by_item, users):
            error = side.update(entries, other, precision, OVERRELAXATION if sweep >= PLAIN_SWEEPS else 0.0, rng)
            precision = rng.gamma(1 + len(rated) / 2) / (1 + error / 2)
        if timeline:
            vectors = users.layout.expand(users.draw), items.layout.expand(items.draw)
            residual = rated.rating - dot_products(*vectors, rated.user, rated.item, covariates)
            spread = (precision * users.row_precision) ** -0.5
            item_precision = items.row_precision[rated.item]
            bias, ratio = session_biases.draw(timeline, variance, item_precision, spread, residual, rng)
            variance = (variance * ratio.clip(0.7, 1.4) ** 2).clip(1e-4, 1)
            np.subtract(rated.rating, bias, out=by_user.target)
            by_item.target[:] = by_user.target[order]
        noise = {"precision": np.array(precision), "session_variance": variance}
        yield nest("users", users.arrays()) | nest("items", items.arrays()) | noise


def compact(rated: History) -> tuple[Indices, Indices, History]:
    """The users and the items that have ratings, and the same entries with only those numbered."""
    users = np.flatnonzero(rated.sizes)
    items, item = unique_inverse(rated.item, rated.n_items)
    return users, items, replace(rated, indptr=offsets(rated.sizes[users]), item=item, n_items=len(items))


class RunningMean:
    """The running mean of named arrays."""

    def __init__(self) -> None:
        self.count = 0
        self.values: Arrays = {}

    def add(self, values: Arrays) -> None:
        self.count += 1
        for name, value in values.items():
            mean = self.values.setdefault(name, np.zeros(np.shape(value), np.float32))
            mean += (value - mean) / self.count


class Posterior:
    """The posterior mean of each array after the burn-in, and the factors' covariance E[p · q] − E[p] · E[q].

    That covariance is `left @ right.T`, of at most `max_columns` columns. Factors rotate slowly as the chain runs,
    so it is taken between the means of a few batches of sweeps.
    """

    def __init__(self, sweeps: int, factors: int, max_columns: int, rated: History) -> None:
        self.factors, self.max_columns = factors, max_columns
        self.sizes = rated.sizes, np.bincount(rated.item)
        self.burn_in = sweeps // 5
        self.seen = 0
        self.ends = set(np.ceil(np.linspace(self.burn_in, sweeps, BATCHES + 1)).tolist())
        self.mean, self.batch = RunningMean(), RunningMean()
        self.left, self.right = (np.zeros((len(sizes), 0), np.float32) for sizes in self.sizes)

    def add(self, sweep: Arrays) -> None:
        self.seen += 1
        if self.seen <= self.burn_in:
            return
        self.batch.add(sweep)
        if self.seen in self.ends:
            if self.mean.count and self.max_columns:
                self._update_covariance()
            self.mean.add(self.batch.values)
            self.batch = RunningMean()

    def _update_covariance(self) -> None:
        """Welford's update, and then the truncation that errs least on the most rated users and items."""
        n, names = self.mean.count, ("users.vectors", "items.vectors")
        users, items = ((self.batch.values[name] - self.mean.values[name])[:, : self.factors] for name in names)
        left, right = np.hstack([self.left, users / (n + 1)]) * (n / (n + 1)), np.hstack([self.right, items])
        a, b = _gram_root(left, self.sizes[0]), _gram_root(right, self.sizes[1])
        u, values, vt = np.linalg.svd(a.T @ b)
        self.left = left @ (np.linalg.solve(a.T, u) * values)[:, : self.max_columns].astype(np.float32)
        self.right = right @ np.linalg.solve(b.T, vt.T)[:, : self.max_columns].astype(np.float32)


def _gram_root(matrix: Floats, sizes: Indices) -> Floats:
    gram = ((matrix.T * sizes.astype(np.float32)) @ matrix).astype(float)
    return np.linalg.cholesky(gram + np.diag(1e-4 * np.diag(gram) + 1e-12))
