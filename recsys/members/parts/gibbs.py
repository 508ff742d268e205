"""The Gibbs sampler of a factor model, on standardised ratings."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import linalg

from recsys.arrays import Array, Arrays, nest, offsets
from recsys.core.events import History
from recsys.kernels import moods
from recsys.kernels.grouping import distinct, group
from recsys.kernels.regressions import Belief, Entries, Shake, evaluate, plain, regress
from recsys.kernels.simd import LANES
from recsys.kernels.timeline import Timeline
from recsys.members.parts.traits import Block

EXPLAINED = 0.1  # the share of a column's variance that a block of traits is expected to explain
RELAXATION = 0.8
PLAIN_SWEEPS = 4  # before relaxation begins: it would swing about a poor start


class Columns(NamedTuple):
    """Which of the model's columns are one side's own. At the others its vectors are 1."""

    free: Array  # a mask
    typical: Array  # the variance that is expected of each free column

    @property
    def order(self) -> Array:
        """The free columns first, as the side's regression takes them."""
        return np.argsort(~self.free, kind="stable")

    def widened(self, own: Array, order: Array | slice = slice(None)) -> Array:
        """Vectors of the free columns as vectors of all the model's columns, in this order."""
        source = np.where(self.free, np.cumsum(self.free) - 1, own.shape[1])[order]
        return np.column_stack([own, np.ones(len(own), np.float32)]).take(source, axis=1)

    def entries(self, indptr: Array, other: Array, target: Array, context: Array) -> Entries:
        """The context belongs to the model's last columns."""
        varying = np.argsort(self.order)[len(self.free) - context.shape[1] :]
        return plain(indptr, other, target)._replace(context=context, varying=varying)


def wishart(scatter: Array, observations: int, typical: Array, rng: np.random.Generator) -> Array:
    """A precision matrix, given a scatter matrix and a weak belief in `typical` variances. Bartlett's construction."""
    size = len(scatter)
    lower = np.tril(rng.standard_normal((size, size)), -1)
    lower += np.diag(np.sqrt(rng.chisquare(observations + size + 1 - np.arange(size))))
    half = linalg.solve_triangular(np.linalg.cholesky(scatter + np.diag(size * typical)).T, lower)
    return half @ half.T


class Prior:
    """vector ~ N(centre + Σ over blocks of traits · weights, precision⁻¹), with Wishart priors on every precision."""

    def __init__(self, rows: int, typical: Array, blocks: dict[str, Block]) -> None:
        self.typical, self.blocks = typical, blocks
        self.mean = np.zeros((rows, len(typical)), np.float32)
        self.centre, self.precision = np.zeros(len(typical), np.float32), np.diag(1 / typical)
        self.weights = {name: np.zeros((len(one.strength), len(typical)), np.float32) for name, one in blocks.items()}
        self.expected = {name: EXPLAINED * typical * rows / len(one.strength) for name, one in blocks.items()}
        self.penalty = {name: np.diag(1 / (3 * variance)) for name, variance in self.expected.items()}

    def update(self, vectors: Array, rng: np.random.Generator) -> None:
        rest = vectors - self.mean
        jitter = np.linalg.solve(np.linalg.cholesky(self.precision).T, rng.standard_normal(len(self.centre)))
        rows = len(rest) + 1  # the centre's own prior is worth one row at 0
        shift = (np.ones(len(rest), np.float32) @ rest - self.centre + jitter * rows**0.5) / rows
        self.centre += shift
        rest -= shift.astype(np.float32)
        for name, block in self.blocks.items():
            old = self.weights[name]
            self.weights[name] = new = self._draw_weights(name, block.columns.T @ rest + old, rng)
            rest -= block.columns @ (new - old)
            self.penalty[name] = wishart((new.T / block.strength) @ new, len(new), self.expected[name], rng)
        self.mean = vectors - rest
        self.precision = wishart(rest.T @ rest, len(rest), self.typical, rng)

    def arrays(self) -> Arrays:
        return nest("weights", self.weights) | {"centre": self.centre, "covariance": np.linalg.inv(self.precision)}

    def _draw_weights(self, name: str, least_squares: Array, rng: np.random.Generator) -> Array:
        """In the basis that makes both the penalty and the precision diagonal, all weights are independent."""
        ratios, basis = linalg.eigh(self.penalty[name], self.precision)
        shrinkage = 1 / (1 + ratios / self.blocks[name].strength[:, None])
        drawn = shrinkage * (least_squares @ self.precision @ basis)
        return ((drawn + np.sqrt(shrinkage) * rng.standard_normal(drawn.shape)) @ basis.T).astype(np.float32)


class Side:
    """The users, or the items, that have ratings. `unevenness` is the prior variance of a row's trust."""

    def __init__(self, columns: Columns, rows: int, blocks: dict[str, Block], unevenness: float) -> None:
        self.columns, self.unevenness = columns, unevenness
        self.prior = Prior(rows, columns.typical, blocks)
        self.draw = self.mean = self.prior.mean
        self.trust = np.ones(rows, np.float32)

    def update(
        self, entries: Entries, other: "Side", precision: float, relaxation: float, rng: np.random.Generator
    ) -> float:
        """Draw the vectors, their trust and their prior. Returns the weighted squared error of all ratings."""
        others = other.columns.widened(other.draw, self.columns.order)
        belief = Belief(self.prior.mean, self.prior.precision)
        shake = Shake(rng.standard_normal(self.draw.shape, np.float32), self.draw, relaxation)
        self.mean, self.draw, error = regress(entries, others, belief, precision * self.trust, other.trust, shake)
        if self.unevenness:
            shape, sizes = 1 / self.unevenness, np.diff(entries.indptr)
            self.trust = (rng.gamma(shape + sizes / 2) / (shape + precision * error / 2)).astype(np.float32)
        self.prior.update(self.draw, rng)
        return float(self.trust @ error)

    def arrays(self) -> Arrays:
        """The conditional means stand in for the draws: they have the same average, and less noise."""
        return {"vectors": self.mean, "trust": self.trust} | self.prior.arrays()


def sample(
    rated: History, context: Array, users: Side, items: Side, with_moods: bool, rng: np.random.Generator
) -> Iterator[Arrays]:
    """The chain's state after each sweep. `rated` is `compact`, and its ratings are standardised."""
    indptr, order = group(rated.item, rated.n_items)
    by_user = users.columns.entries(rated.indptr, rated.item, rated.rating.copy(), context)
    by_item = items.columns.entries(indptr, rated.user[order], rated.rating[order], context[order])
    timeline = Timeline.of(rated) if with_moods else None
    precision, variance = 1.5, np.full(LANES, 0.025, np.float32)
    shared = users.columns.free[items.columns.free]
    items.draw = (rng.standard_normal(items.draw.shape) * shared * items.columns.typical**0.5).astype(np.float32)
    for sweep in count():
        for side, entries, other in (users, by_user, items), (items, by_item, users):
            error = side.update(entries, other, precision, RELAXATION * (sweep >= PLAIN_SWEEPS), rng)
            precision = rng.gamma(1 + len(rated) / 2) / (1 + error / 2)
        if timeline:
            vectors = users.columns.widened(users.draw), items.columns.widened(items.draw)
            residual = rated.rating - evaluate(*vectors, rated.user, rated.item, context)
            spread = (precision * users.trust) ** -0.5
            mood, excess = moods.draw(timeline, variance, items.trust[rated.item], spread, residual, rng)
            variance = (variance * excess.clip(0.7, 1.4) ** 2).clip(1e-4, 1)
            np.subtract(rated.rating, mood, out=by_user.target)
            by_item.target[:] = by_user.target[order]
        noise = {"precision": np.array(precision), "moods": variance}
        yield nest("users", users.arrays()) | nest("items", items.arrays()) | noise


def compact(rated: History) -> tuple[Array, Array, History]:
    """The users and the items that have ratings, and the same entries with only those numbered."""
    users, (items, item) = np.flatnonzero(rated.sizes), distinct(rated.item, rated.n_items)
    return users, items, replace(rated, indptr=offsets(rated.sizes[users]), item=item, n_items=len(items))
