"""What is known of a user or an item apart from the ratings' values, as a few blocks of orthonormal columns.

A prior mean that is linear in whom or what a row touched is the implicit feedback of SVD++ (Koren 2008). With
orthonormal columns, such a map is drawn exactly and at once, where one weight for each item would mix slowly.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from recsys.arrays import Array, Arrays, nest, offsets, unnest
from recsys.core.events import History
from recsys.members.inputs import Training
from recsys.members.parts.embedding import Embedding

KNOTS = np.linspace(0, 1, 4)
POWER_STEPS = 3


class Block(NamedTuple):
    """Principal components of some columns, scaled to be orthonormal over the rows that have ratings."""

    embedding: Embedding
    columns: Array
    strength: Array  # each component's prior variance, with a mean of 1

    @classmethod
    def of(cls, matrix: sparse.csr_array, rank: int, steepness: float, rng: np.random.Generator) -> Self:
        """With a `steepness` of 1, the prior is that of a ridge regression on the matrix itself."""
        described = (np.diff(matrix.indptr) > 0).astype(np.float32)
        middle = described @ matrix / max(described.sum(), 1)
        width = matrix.shape[1]
        basis = np.eye(width, dtype=np.float32) if width <= rank else rng.standard_normal((width, rank), np.float32)
        for _ in range(POWER_STEPS * (width > rank)):
            basis = linalg.qr(matrix.T @ Embedding(basis, middle @ basis)(matrix), mode="economic")[0]
        columns = Embedding(basis, middle @ basis)(matrix)
        energy, turn = np.linalg.eigh((columns.T @ columns).astype(float))
        kept = energy > 1e-5 * np.square(matrix.data).sum()
        turn, strength = (turn[:, kept] / np.sqrt(energy[kept])).astype(np.float32), energy[kept] ** steepness
        embedding = Embedding(basis @ turn, middle @ basis @ turn)
        return cls(embedding, columns @ turn, strength * len(strength) / strength.sum())


class Traits(NamedTuple):
    """Those of one side. `ages` has a row for each user or item, with the age of each event at what it touched."""

    ages: sparse.csr_array
    features: sparse.csr_array

    @classmethod
    def of_history(cls, history: History, now: float, features: sparse.csr_array) -> Self:
        return cls(history.matrix(now - history.time), features)

    @classmethod
    def of(cls, data: Training, side: Literal["users", "items"]) -> Self:
        users = cls.of_history(data.history, data.now, data.user_features)
        return users if side == "users" else cls(users.ages.T.tocsr(), data.item_features)

    def learn(self, implicit: int, features: int, rng: np.random.Generator) -> tuple[Arrays, dict[str, Block]]:
        """What to measure any row by, and the blocks of these rows, each with at most so many columns."""
        counts = np.bincount(self.ages.indices, minlength=self.ages.shape[1])
        knots = np.quantile(self._habits(), KNOTS, axis=1).T.copy()
        gauges = {"rarity": counts.clip(min=1).astype(np.float32) ** -0.25, "knots": knots}
        wishes = {"touched": (implicit, 1.5), "activity": (implicit, 0.0), "features": (features, 1.0)}
        blocks = {name: Block.of(self._matrix(name, gauges), *wish, rng) for name, wish in wishes.items() if wish[0]}
        return gauges, {name: block for name, block in blocks.items() if len(block.strength)}

    def expected(self, prior: Arrays) -> Array:
        """Each row's prior mean, from what `Population.prior` gave."""
        mean = np.tile(prior["centre"], (self.ages.shape[0], 1))
        for name, directions in unnest("directions", prior).items():
            part = Embedding(directions, prior[f"middle.{name}"])(self._matrix(name, prior))
            mean += part * (np.diff(self.ages.indptr) == 0)[:, None] if name == "implied" else part
        return mean

    def _matrix(self, name: str, gauges: Arrays) -> sparse.csr_array:
        if name in ("features", "implied"):
            return self.features
        return self._touched(gauges["rarity"]) if name == "touched" else self._activity(gauges["knots"])

    def _touched(self, rarity: Array) -> sparse.csr_array:
        """Rows of unit length, in which the rare counts for more."""
        ages = self.ages
        matrix = sparse.csr_array((rarity[ages.indices], ages.indices, ages.indptr), ages.shape)
        matrix.data /= np.repeat(np.sqrt(matrix @ rarity), np.diff(ages.indptr))
        return matrix

    def _activity(self, knots: Array) -> sparse.csr_array:
        """How much and how lately, as piecewise linear curves that stay level beyond what was seen."""
        peaks = np.eye(len(KNOTS))
        hats = [np.interp(habit, at, peak) for habit, at in zip(self._habits(), knots, strict=True) for peak in peaks]
        return sparse.csr_array((np.stack(hats, axis=1) * (np.diff(self.ages.indptr) > 0)[:, None]).astype(np.float32))

    def _habits(self) -> Array:
        """Each row's log number of events, and their mean age."""
        sizes = np.diff(self.ages.indptr).clip(min=1)
        return np.stack([np.log(sizes), self.ages @ np.ones(self.ages.shape[1], np.float32) / sizes])


class Population(NamedTuple):
    """One side of a fit."""

    rows: Array  # the codes that have ratings
    gauges: Arrays
    blocks: dict[str, Block]
    idle: Traits  # a row for every code, with events only for those that have no ratings

    @classmethod
    def of(cls, traits: Traits, rows: Array, implicit: int, features: int, rng: np.random.Generator) -> Self:
        ages = traits.ages
        unrated = np.isin(np.arange(ages.shape[0]), rows, invert=True)
        rest, indptr = ages[unrated], offsets(np.diff(ages.indptr) * unrated)
        idle = Traits(sparse.csr_array((rest.data, rest.indices, indptr), ages.shape), traits.features)
        return cls(rows, *Traits(ages[rows], traits.features[rows]).learn(implicit, features, rng), idle)

    def prior(self, centre: Array, weights: Arrays) -> Arrays:
        """The gauges, and for each block the map from its original columns straight to its part of the prior mean.

        Events explain much that features could. For rows without events, `implied` gives that part back to them.
        """
        parts = {name: (block.embedding, weights[name]) for name, block in self.blocks.items()}
        if (features := self.blocks.get("features")) and len(parts) > 1:
            rest = sum(block.columns @ weights[name] for name, block in self.blocks.items() if block is not features)
            shrinkage = 1 - len(features.strength) / len(self.rows)
            parts["implied"] = features.embedding, shrinkage * features.columns.T @ rest
        directions = {name: embedding.directions @ part for name, (embedding, part) in parts.items()}
        middles = {name: embedding.centre @ part for name, (embedding, part) in parts.items()}
        return self.gauges | nest("directions", directions) | nest("middle", middles) | {"centre": centre}
