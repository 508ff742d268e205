"""Embeddings of side information: what is known of a user or an item apart from the ratings' values.

`content` embeds features alone. `bpmf` embeds features, implicit feedback and activity, and makes its prior means
linear in them; for implicit feedback that is the idea of SVD++ (Koren 2008). With orthonormal columns, such a map is
drawn exactly and at once, where one weight for each item would mix slowly.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from recsys.arrays import Arrays, Floats, Indices, nest, nonempty_rows, offsets, unnest
from recsys.core.events import History
from recsys.members.inputs import Training

KNOTS = np.linspace(0, 1, 4)  # the quantiles at which the curves of activity bend
POWER_ITERATIONS = 3


class Embedding(NamedTuple):
    """An affine map from sparse rows to short dense vectors."""

    directions: Floats  # columns by dimensions
    centre: Floats

    @classmethod
    def of(cls, features: sparse.csr_array, events: Indices, rank: int, seed: int) -> Self:
        """The map under which the features of an event's user, or item, have mean 0 and a total variance of 1.

        `events` counts those of each row. More than `rank` columns are reduced by a truncated SVD.
        """
        from sklearn.utils.extmath import randomized_svd

        columns = features.shape[1]
        directions = randomized_svd(features, rank, random_state=seed)[2].T if columns > rank else np.eye(columns)
        vectors = features @ directions
        weight = events * nonempty_rows(features)
        weight = weight / max(weight.sum(), 1)
        centre = weight @ vectors
        spread = np.sqrt(weight @ np.square(vectors - centre).sum(axis=1))
        varies = spread > 1e-5 * np.linalg.norm(centre)
        factor = 1 / spread if varies else 0
        return cls(np.ascontiguousarray(factor * directions, np.float32), (factor * centre).astype(np.float32))

    def __call__(self, matrix: sparse.csr_array) -> Floats:
        """Embed each row. An empty row is taken to be average, and gets zeros."""
        return (matrix @ self.directions - self.centre) * nonempty_rows(matrix)[:, None]


class Components(NamedTuple):
    """Principal components of a sparse matrix, scaled to be orthonormal over its rows."""

    embedding: Embedding  # from a row to its components
    columns: Floats  # rows by components
    strength: Floats  # each component's prior variance, with a mean of 1

    @classmethod
    def of(cls, matrix: sparse.csr_array, rank: int, power: float, rng: np.random.Generator) -> Self:
        """Strengths are eigenvalues to this power. At 1, the prior is that of a ridge regression on the matrix."""
        used = nonempty_rows(matrix).astype(np.float32)
        mean, width = used @ matrix / max(used.sum(), 1), matrix.shape[1]
        if width <= rank:
            basis = np.eye(width, dtype=np.float32)
        else:
            basis = rng.standard_normal((width, rank), np.float32)
            for _ in range(POWER_ITERATIONS):
                basis = linalg.qr(matrix.T @ Embedding(basis, mean @ basis)(matrix), mode="economic")[0]
        columns = Embedding(basis, mean @ basis)(matrix)
        eigenvalues, eigenvectors = np.linalg.eigh((columns.T @ columns).astype(float))
        kept = eigenvalues > 1e-5 * np.square(matrix.data).sum()
        whitening = (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).astype(np.float32)
        strength = eigenvalues[kept] ** power
        embedding = Embedding(basis @ whitening, mean @ basis @ whitening)
        return cls(embedding, columns @ whitening, strength * len(strength) / strength.sum())


class SideInformation(NamedTuple):
    """The side information of some users, or items, in three blocks: "touched", "activity" and "features"."""

    ages: sparse.csr_array  # users by items, or the reverse: the age of each event, rated or not
    features: sparse.csr_array

    @classmethod
    def of_history(cls, history: History, now: float, features: sparse.csr_array) -> Self:
        return cls(history.matrix(now - history.time), features)

    @classmethod
    def of(cls, data: Training, side: Literal["users", "items"]) -> Self:
        users = cls.of_history(data.history, data.now, data.user_features)
        return users if side == "users" else cls(users.ages.T.tocsr(), data.item_features)

    def learn(self, implicit: int, features: int, rng: np.random.Generator) -> tuple[Arrays, dict[str, Components]]:
        """The statistics that scale the blocks, and at most so many components of each block that has any."""
        counts = np.bincount(self.ages.indices, minlength=self.ages.shape[1])
        knots = np.quantile(self._activity(), KNOTS, axis=1).T.copy()
        statistics = {"rarity": counts.clip(min=1).astype(np.float32) ** -0.25, "knots": knots}
        blocks = {
            name: Components.of(self._block(name, statistics), rank, power, rng)
            for name, rank, power in [("touched", implicit, 1.5), ("activity", implicit, 0), ("features", features, 1)]
            if rank
        }
        return statistics, {name: block for name, block in blocks.items() if len(block.strength)}

    def prior_mean(self, prior: Arrays) -> Floats:
        """Each row's prior mean, given the arrays from `PriorDesign.export`."""
        mean = np.tile(prior["centre"], (self.ages.shape[0], 1))
        for name, directions in unnest("directions", prior).items():
            part = Embedding(directions, prior[f"middle.{name}"])(self._block(name, prior))
            if name == "implied":
                part = part * ~nonempty_rows(self.ages)[:, None]
            mean += part
        return mean

    def _block(self, name: str, statistics: Arrays) -> sparse.csr_array:
        if name == "touched":
            return self._implicit_feedback(statistics["rarity"])
        if name == "activity":
            return self._activity_splines(statistics["knots"])
        return self.features

    def _implicit_feedback(self, rarity: Floats) -> sparse.csr_array:
        """What each row has events with, at unit length. A rare column counts for more."""
        ages = self.ages
        matrix = sparse.csr_array((rarity[ages.indices], ages.indices, ages.indptr), ages.shape)
        matrix.data /= np.repeat(np.sqrt(matrix @ rarity), np.diff(ages.indptr))
        return matrix

    def _activity_splines(self, knots: Floats) -> sparse.csr_array:
        """Each measure of activity in a basis of piecewise linear curves, which stay level beyond what was seen."""
        peaks = np.eye(len(KNOTS))
        hats = [np.interp(x, at, peak) for x, at in zip(self._activity(), knots, strict=True) for peak in peaks]
        return sparse.csr_array((np.stack(hats, axis=1) * nonempty_rows(self.ages)[:, None]).astype(np.float32))

    def _activity(self) -> Floats:
        """Each row's log number of events, and their mean age."""
        sizes = np.diff(self.ages.indptr).clip(min=1)
        return np.stack([np.log(sizes), self.ages @ np.ones(self.ages.shape[1], np.float32) / sizes])


class PriorDesign(NamedTuple):
    """What the prior means of the users, or of the items, are regressed on during a fit."""

    rows: Indices  # the codes that have ratings
    statistics: Arrays
    blocks: dict[str, Components]  # of those rows
    unrated: SideInformation  # a row for every code, with events only for those that have no ratings

    @classmethod
    def of(cls, side: SideInformation, rows: Indices, implicit: int, features: int, rng: np.random.Generator) -> Self:
        ages = side.ages
        is_unrated = np.isin(np.arange(ages.shape[0]), rows, invert=True)
        rest, indptr = ages[is_unrated], offsets(np.diff(ages.indptr) * is_unrated)
        unrated = SideInformation(sparse.csr_array((rest.data, rest.indices, indptr), ages.shape), side.features)
        return cls(rows, *SideInformation(ages[rows], side.features[rows]).learn(implicit, features, rng), unrated)

    def export(self, centre: Floats, weights: Arrays) -> Arrays:
        """The statistics, and for each block the map from its original columns straight to its part of the prior mean.

        For rows with no events, the map "implied" predicts the event blocks' part from the features.
        """
        parts = {name: (block.embedding, weights[name]) for name, block in self.blocks.items()}
        features = self.blocks.get("features")
        if features and len(parts) > 1:
            rest = sum(block.columns @ weights[name] for name, block in self.blocks.items() if block is not features)
            shrinkage = 1 - len(features.strength) / len(self.rows)
            parts["implied"] = features.embedding, shrinkage * features.columns.T @ rest
        directions = {name: embedding.directions @ part for name, (embedding, part) in parts.items()}
        centres = {name: embedding.centre @ part for name, (embedding, part) in parts.items()}
        return self.statistics | nest("directions", directions) | nest("middle", centres) | {"centre": centre}
