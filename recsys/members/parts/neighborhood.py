"""What `knn` and `neighbors` share: r̂(u, i) = c(u, i) + s(u, i) Σ w d / (λ + Σ |w|), where d = (r − c) / s.

The sums run over the user's neighbours who rated the item, or over the item's neighbours that the user rated.
The centring gives c and s. The two methods differ in how they find the weights w.
"""

from abc import abstractmethod
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Array, Arrays, nest, offsets, pack, unnest, unpack
from recsys.core.events import History
from recsys.kernels.grouping import shrunk_means
from recsys.kernels.neighborhoods import Vote, weighted_deviations
from recsys.members.baseline import BIASES
from recsys.members.contract import Fitting, Rater
from recsys.members.inputs import Pairs, Query, Scale, Training


class Centre(NamedTuple):
    """One side's part of the centring: c is the sum of both sides' offsets, and s the product of their spreads."""

    offset: Array
    spread: Array

    @classmethod
    def at(cls, offset: Array) -> "Centre":
        return cls(offset.astype(np.float32), np.ones(len(offset), np.float32))


class Neighborhood(Rater):
    based: Literal["user", "item"] = "item"
    """Whether neighbours are users or items."""
    centring: Literal["none", "means", "zscore", "baseline"] = "baseline"
    """What a neighbour's rating is measured from: nothing, their mean, their mean and spread, or μ + b_u + b_i."""
    k: int = Field(30, ge=1)
    """The most neighbours that take part in one prediction."""
    min_k: int = Field(1, ge=1)
    """With fewer neighbours than this, they are not consulted."""
    damping: float = Field(0.2, ge=0)
    """λ: a few weak neighbours then move an estimate only a little. Surprise and GroupLens have 0."""

    user_arrays = ("biases.user_bias",)

    @abstractmethod
    def _neighbors(self, rated: History, values: Array) -> sparse.csr_array:
        """The neighbours of every user or item, strongest first, from one compared value for each rating."""

    @abstractmethod
    def _match(self, fresh: sparse.csr_array, raters: sparse.csr_array) -> sparse.csr_array:
        """The same for users who were not fitted on, from their compared values and those of each item's raters."""

    @abstractmethod
    def _compared(self, ratings: Array, residuals: Array, scale: Scale) -> Array:
        """What similarities are computed from, given the ratings and their distances from μ + b_u + b_i."""

    def _vote(self) -> Vote:
        return Vote(self.k, self.min_k, self.damping)

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, scale = data.history.rated, data.rating_scale
        biases = BIASES.fit(data, fitting)
        items = self._centre("item", rated.item, rated.rating, biases["item_bias"], scale)
        values = self._values(rated, biases["user_bias"], biases["item_bias"], scale)
        state = nest("biases", biases) | nest("items", items._asdict())
        if self.based == "user":
            users = self._centre("user", rated.user, rated.rating, biases["user_bias"], scale)
            state |= pack("deviations", _deviations(rated, users, items).T.tocsr())
            state["compared"] = rated.matrix(values).T.tocsr().data
        return state | pack("neighbors", self._neighbors(rated, values))

    def take_users(self, state: Arrays, users: Array) -> Arrays:
        state = super().take_users(state, users)
        if self.based == "item" or "compared" not in state:
            return state
        deviations = unpack("deviations", state)
        state["compared"] = state["compared"][np.isin(deviations.indices, users)]
        state |= pack("deviations", take_columns(deviations, users))
        return state | pack("neighbors", take_columns(unpack("neighbors", state)[users], users))

    def _values(self, rated: History, user_bias: Array, item_bias: Array, scale: Scale) -> Array:
        return self._compared(rated.rating, rated.rating - user_bias[rated.user] - item_bias[rated.item], scale)

    def _centre(self, side: str, owner: Array, ratings: Array, bias: Array, scale: Scale) -> Centre:
        """The items' offsets hold the global mean."""
        if self.centring == "baseline":
            return Centre.at(bias)
        base = np.full(len(bias), scale.mean if side == "item" else 0.0)
        if self.centring == "none" or side != self.based:
            return Centre.at(base)
        centred = ratings - scale.mean
        means = shrunk_means(owner, centred, len(bias))
        if self.centring == "means":
            return Centre.at(base + means)
        spread = np.sqrt(shrunk_means(owner, (centred - means[owner]) ** 2, len(bias)))
        return Centre.at(base + means)._replace(spread=np.where(spread > 0, spread, np.float32(scale.spread)))

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        rated, scale = query.history.rated, query.rating_scale
        user_bias = BIASES.user_biases(unnest("biases", state), query)
        users = self._centre("user", rated.user, rated.rating, user_bias, scale)
        items = Centre(**unnest("items", state))
        if self.based == "item":
            own = _deviations(rated, users, items)
            votes = weighted_deviations(unpack("neighbors", state), own, pairs.item, pairs.row, self._vote())
        else:
            values = self._values(rated, user_bias, state["biases.item_bias"], scale)
            votes = self._ask_users(state, query.trained, rated.matrix(values), pairs)
        centre = users.offset[pairs.row] + items.offset[pairs.item]
        estimates = centre + users.spread[pairs.row] * items.spread[pairs.item] * votes
        return np.where(np.isnan(votes), self._fallback(centre, query, pairs), estimates)

    def _ask_users(self, state: Arrays, trained: Array, compared: sparse.csr_array, pairs: Pairs) -> Array:
        deviations, fresh = unpack("deviations", state), trained < 0
        votes, new = np.empty(len(pairs), np.float32), fresh[pairs.row]
        old, neighbors = pairs[~new], unpack("neighbors", state)
        votes[~new] = weighted_deviations(neighbors, deviations, trained[old.row], old.item, self._vote())
        if new.any():
            raters = sparse.csr_array((state["compared"], deviations.indices, deviations.indptr), deviations.shape)
            found, place = self._match(compared[fresh], raters), np.cumsum(fresh, dtype=np.int32) - 1
            votes[new] = weighted_deviations(found, deviations, place[pairs.row[new]], pairs.item[new], self._vote())
        return votes

    def _fallback(self, centre: Array, query: Query, pairs: Pairs) -> Array:
        """The estimates for pairs that have too few neighbours."""
        return centre


def take_columns(matrix: sparse.csr_array, columns: Array) -> sparse.csr_array:
    """These ascending columns, renumbered. Zeros stay, and so does the order in a row, which ranks the neighbours."""
    renumbered = np.full(matrix.shape[1], -1, matrix.indices.dtype)
    renumbered[columns] = np.arange(len(columns))
    indices = renumbered[matrix.indices]
    kept = indices >= 0
    indptr = offsets(kept)[matrix.indptr].astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[kept], indices[kept], indptr), (matrix.shape[0], len(columns)))


def _deviations(rated: History, users: Centre, items: Centre) -> sparse.csr_array:
    centre = users.offset[rated.user] + items.offset[rated.item]
    return rated.matrix((rated.rating - centre) / (users.spread[rated.user] * items.spread[rated.item]))
