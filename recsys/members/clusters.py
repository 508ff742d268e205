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

from recsys.arrays import Array, Arrays
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel, kernel
from recsys.members.contract import Cost, Fitting, ProbabilisticRater, Span
from recsys.members.inputs import Pairs, Query, Shape, Training
from recsys.members.parts.levels import as_shares, item_shares, votes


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
        rated, shares = rated.take(np.flatnonzero(rated.sizes)), item_shares(rated, scale)
        given, surprises = votes(rated, scale), rated.matrix(rated.rating - (shares @ scale.levels)[rated.item])
        log_chances = np.empty((*shares.shape, self.runs, self.classes), np.float32)
        log_sizes = np.empty((self.runs, self.classes), np.float32)
        for run in range(self.runs):
            membership = self._start(surprises, rng)
            for _ in range(self.iterations):
                counts = (given.T @ membership).reshape(*shares.shape, self.classes)
                table = np.log(self._chances(counts, shares))
                log_sizes[run] = np.log((membership.sum(axis=0) + 1) / (len(membership) + self.classes))
                membership = self._membership(given, table, log_sizes[run])
                if run == 0:
                    fitting.record("log_loss", -np.vdot(counts, table) / len(rated))
            log_chances[:, :, run] = table
        return {"log_chances": log_chances, "log_sizes": log_sizes}

    def _start(self, surprises: sparse.csr_array, rng: np.random.Generator) -> Array:
        """Each user joins the most alike of some random founders. Random classes are too alike, and often merge."""
        founders = surprises[rng.integers(surprises.shape[0], size=self.classes)].toarray().T
        likeness = surprises @ (founders / (np.linalg.norm(founders, axis=0) + 1e-6))
        return np.eye(self.classes, dtype=np.float32)[likeness.argmax(axis=1)]

    def _chances(self, counts: Array, shares: Array) -> Array:
        """The M step: items by levels by classes."""
        leaning = (counts.sum(axis=0) + 1) / (shares.T @ counts.sum(axis=1) + 1)
        return as_shares(counts + self.smoothing * as_shares(shares[:, :, None] * leaning))

    def _membership(self, given: sparse.csr_array, log_chances: Array, log_sizes: Array) -> Array:
        """The E step, of one run or of all at once."""
        evidence = given @ log_chances.reshape(given.shape[1], -1)
        evidence *= np.diff(given.indptr).clip(min=1)[:, None] ** -self.tempering
        return softmax(evidence.reshape(-1, *log_sizes.shape) + log_sizes, axis=-1)

    def membership(self, state: Arrays, query: Query) -> Array:
        """P(c | u), as query rows by runs by classes."""
        given = votes(query.history.rated, query.rating_scale)
        return self._membership(given, state["log_chances"], state["log_sizes"])

    def distribution(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        n_items, n_levels, runs, classes = state["log_chances"].shape
        weights = self.membership(state, query).reshape(len(query), runs * classes) / runs
        table = state["log_chances"].reshape(n_items, n_levels, runs * classes)
        mixed = np.empty((len(pairs), n_levels), np.float32)
        in_parallel(_mix, n_items, *group(pairs.item, n_items), pairs.row, weights, table, mixed)
        return mixed


@kernel
def _mix(
    start: int, stop: int, indptr: Array, order: Array, row: Array, weights: Array, log_chances: Array, mixed: Array
) -> None:
    """Item by item, so that each item's table is exponentiated once."""
    chances = np.empty(weights.shape[1], np.float32)
    for item in range(start, stop):
        if indptr[item] == indptr[item + 1]:
            continue
        for level in range(mixed.shape[1]):
            for part in range(len(chances)):
                chances[part] = np.exp(log_chances[item, level, part])
            for pair in order[indptr[item] : indptr[item + 1]]:
                total, weight = np.float32(0), weights[row[pair]]
                for part in range(len(chances)):
                    total += weight[part] * chances[part]
                mixed[pair, level] = total
