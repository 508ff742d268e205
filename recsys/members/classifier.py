"""Rating prediction as classification (Billsus and Pazzani 1998).

An item is described by one Boolean for each user and level, which a truncated SVD reduces to a short vector v_i.
The paper trains a network on these vectors for every user. Here one network serves all, and is told who asks by
two sums over the items j that the user rated:

    exposure_u = Σ_j v_j        taste_u = Σ_j (how much more than expected the user liked j) v_j

Its inputs are the products of each with v_i, summed within bands of singular vectors, and the user's and the item's
shares of each level. Its output is a softmax over the levels.

The network learns from folds of the ratings, each with inputs that were computed, SVD and all, from the other folds,
so that no rating enters its own inputs. The signs and order of the vectors within a band do not matter to the
inputs, which is why one network fits every fold and the final SVD.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.special import softmax

from recsys.arrays import Arrays, Floats, Indices
from recsys.core.events import History
from recsys.members.contract import Cost, Fitting, ProbabilisticRater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training
from recsys.members.parts.levels import count_levels, item_shares

FOLDS = 8
USER_PRIOR = 5.0  # ratings with no residual that are added to each history
BATCH, MIN_BATCHES = 256, 64  # small data gets smaller batches, so that an epoch still takes enough steps
CHUNK = 16_384  # pairs whose inputs are held at one time


class Classifier(ProbabilisticRater):
    rank: int = Field(64, ge=1)
    """The number of singular vectors."""

    hidden: int = Field(48, ge=1)
    """The number of rectified units in the hidden layer."""

    epochs: int = Field(10, ge=1)
    """Passes of Adam over the examples."""

    learning_rate: float = Field(0.001, gt=0)
    """Adam's step size."""

    regularization: float = Field(0.1, ge=0)
    """The penalty on the network's squared weights."""

    examples: int = Field(300_000, ge=1)
    """The most ratings that the network learns from. The SVD always has them all."""

    threaded = False
    space: ClassVar = {"rank": Span(8, 128), "hidden": Span(16, 128), "regularization": Span(0.01, 1.0)}

    def cost(self, shape: Shape) -> Cost:
        examples, width = min(self.examples, shape.ratings), self.rank + 10
        passes = 1 + math.ceil(FOLDS * examples / max(shape.ratings, 1))
        rows = shape.users * shape.levels + shape.items
        svd = shape.ratings * (150 + 4 * width) * 1e-9 + rows * width**2 * 1.5e-9
        network = examples * self.epochs * (1 + self.hidden / 100) * 1e-6
        return Cost(1 + passes * svd + network, 6e7 + shape.ratings * 70 + rows * width * 8 + examples * 200)

    def cheaper(self, shape: Shape) -> Self | None:
        return self.model_copy(update={"rank": self.rank // 2}) if self.rank >= 16 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, scale = data.history.rated, data.rating_scale
        inputs, entries = self.training_examples(rated, scale, fitting.seed)
        network = self._train(inputs, scale.level(rated.rating[entries]), len(scale.levels), fitting)
        return self._embed_items(rated, scale, fitting.seed) | network

    def training_examples(self, rated: History, scale: Scale, seed: int) -> tuple[Floats, Indices]:
        """The network's out-of-fold inputs, and the entry of the history whose rating each row is to predict."""
        entries = np.random.default_rng(seed).permutation(len(rated))[: self.examples]
        fold_size = math.ceil(len(rated) / FOLDS)
        inputs: list[Floats] = []
        for held_out in np.split(entries, range(fold_size, len(entries), fold_size)):
            kept = np.ones(len(rated), bool)
            kept[held_out] = False
            rest = rated.where(kept)
            items = self._embed_items(rest, scale, seed)
            inputs += _inputs(items, rest, scale, rated.user[held_out], rated.item[held_out])
        return np.concatenate(inputs), entries

    def _embed_items(self, rated: History, scale: Scale, seed: int) -> Arrays:
        """The SVD's item vectors, at unit length so that products are cosines. Heavy users are weighted down."""
        from sklearn.utils.extmath import randomized_svd

        n_levels = len(scale.levels)
        sizes = np.bincount(rated.item, minlength=rated.n_items).astype(np.float32)
        weight = rated.sizes[rated.user].astype(np.float32) ** -0.5 * sizes[rated.item] ** -0.25
        columns = rated.user * n_levels + scale.level(rated.rating)
        booleans = sparse.csr_array((weight, (rated.item, columns)), (rated.n_items, rated.n_users * n_levels))
        _, _, directions = randomized_svd(booleans, self.rank, n_iter=2, random_state=seed)
        vectors = booleans @ directions.T
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
        return {"vectors": vectors, "shares": item_shares(rated, scale), "support": np.log1p(sizes)}

    def _train(self, inputs: Floats, level: Indices, n_levels: int, fitting: Fitting) -> Arrays:
        from sklearn.neural_network import MLPClassifier

        centre, spread = inputs.mean(axis=0), inputs.std(axis=0) + np.float32(1e-3)
        standard = (inputs - centre) / spread
        network = MLPClassifier(
            (self.hidden,),
            alpha=self.regularization,
            batch_size=min(BATCH, math.ceil(len(level) / MIN_BATCHES)),
            learning_rate_init=self.learning_rate,
            random_state=np.random.RandomState(fitting.seed),
        )
        classes = np.arange(max(n_levels, 3))  # with fewer, the output would be a logistic unit and not a softmax
        for _ in range(self.epochs):
            fitting.record("log_loss", network.partial_fit(standard, level, classes=classes).loss_)
        (first, second), (first_bias, second_bias) = network.coefs_, network.intercepts_
        return {
            "hidden.weights": first / spread[:, None],
            "hidden.bias": first_bias - (centre / spread) @ first,
            "output.weights": second[:, :n_levels].copy(),
            "output.bias": second_bias[:n_levels].copy(),
        }

    def distribution(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        scale = query.rating_scale
        probabilities = np.empty((len(pairs), len(scale.levels)), np.float32)
        chunks = _inputs(state, query.history.rated, scale, pairs.row, pairs.item)
        for start, inputs in zip(count(0, CHUNK), chunks):
            hidden = np.maximum(inputs @ state["hidden.weights"] + state["hidden.bias"], 0)
            logits = hidden @ state["output.weights"] + state["output.bias"]
            probabilities[start : start + CHUNK] = softmax(logits, axis=1)
        return probabilities


def _inputs(items: Arrays, rated: History, scale: Scale, user: Indices, item: Indices) -> Iterator[Floats]:
    """The network's inputs for these pairs, a chunk at a time."""
    vectors, shares, levels = items["vectors"], items["shares"], scale.standard(scale.levels)
    sizes = (rated.sizes + USER_PRIOR).astype(np.float32)[:, None]
    seen = rated.matrix()
    level_bias = (count_levels(rated.user, rated.n_users, rated.rating, scale) - seen @ shares) / sizes
    residual = levels[scale.level(rated.rating)] - (shares @ levels)[rated.item] - (level_bias @ levels)[rated.user]
    exposure, taste = seen @ vectors / sizes, rated.matrix(residual) @ vectors / sizes
    user_inputs = np.column_stack([level_bias, np.log(sizes)])
    band = np.log2(1 + np.arange(vectors.shape[1])).astype(int)
    bands = np.eye(band[-1] + 1, dtype=np.float32)[band]
    for start in range(0, len(user), CHUNK):
        u, i = user[start : start + CHUNK], item[start : start + CHUNK]
        products = [(sums[u] * vectors[i]) @ bands for sums in (exposure, taste)]
        yield np.column_stack([*products, user_inputs[u], shares[i], items["support"][i]])
