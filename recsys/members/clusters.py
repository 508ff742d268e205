"""Latent classes of users (Breese, Heckerman and Kadie 1998), fitted by tempered EM (Hofmann 1999).

    P(r | u, i) = Σ_c P(c | u) P(r | i, c)        P(c | u) ∝ P(c) Π_j P(r_uj | j, c)^β,  β = n_u^(−tempering)

The product runs over the user's n_u ratings. These are not truly independent within a class, and β keeps a long
history from settling the class too firmly. The prior of P(r | i, c) is the item's own distribution, leaning to the
levels that the class favours overall. EM finds a local optimum, so several runs are averaged.
"""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.special import softmax

from recsys.arrays import Array, Arrays, Floats
from recsys.core.events import History
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel, kernel
from recsys.members.contract import Cost, Fitting, ProbabilisticRater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training
from recsys.members.parts.levels import as_shares, item_shares


class Clusters(ProbabilisticRater):
    classes: int = Field(24, ge=1)
    """The number of classes in each run."""

    runs: int = Field(6, ge=1)
    """The number of fits from different random starts."""

    iterations: int = Field(10, ge=1)
    """Steps of EM in each run."""

    smoothing: float = Field(15.0, gt=0)
    """How many ratings the prior of each item and class is worth."""

    tempering: float = Field(0.15, ge=0, le=1)
    """At 0 every rating is full evidence of the user's class; at 1 a whole history counts as one rating."""

    threaded = False
    space: ClassVar = {"classes": Span(4, 64), "smoothing": Span(2.0, 40.0), "tempering": Span(0.05, 0.5)}

    def cost(self, shape: Shape) -> Cost:
        cells = shape.items * shape.levels * self.classes
        step = shape.ratings * (8 + self.classes * 0.8) * 1e-9 + (cells + shape.users * self.classes) * 8e-9
        return Cost(0.01 + self.runs * self.iterations * step, shape.ratings * 20 + cells * 4 * (self.runs + 5))

    def cheaper(self, shape: Shape) -> Self | None:
        return self.model_copy(update={"runs": self.runs // 2}) if self.runs > 1 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, scale, rng = data.history.rated, data.rating_scale, np.random.default_rng(fitting.seed)
        shares = item_shares(rated, scale)
        rated = rated.take(np.flatnonzero(rated.sizes))
        one_hot = _one_hot(rated, scale)
        residuals = rated.matrix(rated.rating - (shares @ scale.levels)[rated.item])
        log_table = np.empty((*shares.shape, self.runs, self.classes), np.float32)
        log_sizes = np.empty((self.runs, self.classes), np.float32)
        for run in range(self.runs):
            membership = self._initial_membership(residuals, rng)
            for _ in range(self.iterations):
                counts = (one_hot.T @ membership).reshape(*shares.shape, self.classes)
                table = np.log(self._m_step(counts, shares))
                log_sizes[run] = np.log((membership.sum(axis=0) + 1) / (len(membership) + self.classes))
                membership = self._e_step(one_hot, table, log_sizes[run])
                if run == 0:
                    fitting.record("log_loss", -np.vdot(counts, table) / len(rated))
            log_table[:, :, run] = table
        return {"log_chances": log_table, "log_sizes": log_sizes}

    def _initial_membership(self, residuals: sparse.csr_array, rng: np.random.Generator) -> Floats:
        """Each user joins the most similar of some random seed users. Random classes are too alike, and often merge."""
        seeds = residuals[rng.integers(residuals.shape[0], size=self.classes)].toarray().T
        similarity = residuals @ (seeds / (np.linalg.norm(seeds, axis=0) + 1e-6))
        return np.eye(self.classes, dtype=np.float32)[similarity.argmax(axis=1)]

    def _m_step(self, counts: Floats, shares: Floats) -> Floats:
        """P(r | i, c), as items by levels by classes."""
        level_bias = (counts.sum(axis=0) + 1) / (shares.T @ counts.sum(axis=1) + 1)
        return as_shares(counts + self.smoothing * as_shares(shares[:, :, None] * level_bias))

    def _e_step(self, one_hot: sparse.csr_array, log_table: Floats, log_sizes: Floats) -> Floats:
        """P(c | u), for one run or for all at once."""
        log_likelihood = one_hot @ log_table.reshape(one_hot.shape[1], -1)
        log_likelihood *= np.diff(one_hot.indptr).clip(min=1)[:, None] ** -self.tempering
        return softmax(log_likelihood.reshape(-1, *log_sizes.shape) + log_sizes, axis=-1)

    def membership(self, state: Arrays, query: Query) -> Floats:
        """P(c | u), as query rows by runs by classes."""
        one_hot = _one_hot(query.history.rated, query.rating_scale)
        return self._e_step(one_hot, state["log_chances"], state["log_sizes"])

    def distribution(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        n_items, n_levels, runs, classes = state["log_chances"].shape
        weights = self.membership(state, query).reshape(len(query), runs * classes) / runs
        table = state["log_chances"].reshape(n_items, n_levels, runs * classes)
        mixed = np.empty((len(pairs), n_levels), np.float32)
        in_parallel(_mix, n_items, *group(pairs.item, n_items), pairs.row, weights, table, mixed)
        return mixed


def _one_hot(rated: History, scale: Scale) -> sparse.csr_array:
    """A row for each user and a column for each item and level, with a 1 for each rating."""
    columns = rated.item * len(scale.levels) + scale.level(rated.rating)
    size = (rated.n_users, rated.n_items * len(scale.levels))
    return sparse.csr_array((np.ones(len(rated), np.float32), columns, rated.indptr.astype(np.int32)), size)


@kernel
def _mix(
    start: int, stop: int, indptr: Array, order: Array, row: Array, weights: Array, log_table: Array, mixed: Array
) -> None:
    """Mix the classes' distributions for each pair, item by item, so that each item's table is exponentiated once."""
    probabilities = np.empty(weights.shape[1], np.float32)
    for item in range(start, stop):
        if indptr[item] == indptr[item + 1]:
            continue
        for level in range(mixed.shape[1]):
            for part in range(len(probabilities)):
                probabilities[part] = np.exp(log_table[item, level, part])
            for pair in order[indptr[item] : indptr[item + 1]]:
                total, weight = np.float32(0), weights[row[pair]]
                for part in range(len(probabilities)):
                    total += weight[part] * probabilities[part]
                mixed[pair, level] = total
