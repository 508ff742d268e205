"""What `knn` and `neighbors` share: r̂(u, i) = c(u, i) + s(u, i) Σ w d / (λ + Σ |w|), where d = (r − c) / s.

The sums run over the user's neighbours who rated the item, or over the item's neighbours that the user rated.
The centring gives c and s. The two methods differ in how they find the weights w.
"""

from abc import abstractmethod
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Array, Arrays, CsrParts, Floats, Indices, csr_parts, nest, offsets, pack, unnest, unpack
from recsys.core.events import History
from recsys.kernels.grouping import group, shrunk_means
from recsys.kernels.parallel import in_parallel, kernel
from recsys.members.baseline import BIAS_MODEL
from recsys.members.contract import Fitting, Rater
from recsys.members.inputs import Pairs, Query, Scale, Training


class Centre(NamedTuple):
    """The users' or the items' part of the centring: c is the sum of both offsets, and s the product of the spreads."""

    offset: Floats
    spread: Floats

    @classmethod
    def at(cls, offset: Floats) -> "Centre":
        return cls(offset.astype(np.float32), np.ones(len(offset), np.float32))


class Neighborhood(Rater):
    """A rater that averages neighbours' deviations. A subclass says how similarities are computed."""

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
    def _compared(self, ratings: Floats, residuals: Floats, scale: Scale) -> Floats:
        """The values that similarities are computed from, given the ratings and their residuals from μ + b_u + b_i."""

    @abstractmethod
    def _neighbors(self, rated: History, values: Floats) -> sparse.csr_array:
        """The neighbours of every user or item, strongest first, from the compared value of each rating."""

    @abstractmethod
    def _search(self, rows: sparse.csr_array, columns: sparse.csr_array) -> sparse.csr_array:
        """The neighbours of each of `rows` among `columns`, both of compared values. It serves users not fitted on."""

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, scale = data.history.rated, data.rating_scale
        biases = BIAS_MODEL.fit(data, fitting)
        items = self._centre("item", rated.item, rated.rating, biases["item_bias"], scale)
        values = self._values(rated, biases["user_bias"], biases["item_bias"], scale)
        state = nest("biases", biases) | nest("items", items._asdict())
        if self.based == "user":
            users = self._centre("user", rated.user, rated.rating, biases["user_bias"], scale)
            state |= pack("deviations", _deviations(rated, users, items).T.tocsr())
            state["compared"] = rated.matrix(values).T.tocsr().data
        return state | pack("neighbors", self._neighbors(rated, values))

    def take_users(self, state: Arrays, users: Indices) -> Arrays:
        state = super().take_users(state, users)
        if self.based == "item" or "compared" not in state:
            return state
        deviations = unpack("deviations", state)
        state["compared"] = state["compared"][np.isin(deviations.indices, users)]
        state |= pack("deviations", take_columns(deviations, users))
        return state | pack("neighbors", take_columns(unpack("neighbors", state)[users], users))

    def _values(self, rated: History, user_bias: Floats, item_bias: Floats, scale: Scale) -> Floats:
        return self._compared(rated.rating, rated.rating - user_bias[rated.user] - item_bias[rated.item], scale)

    def _centre(self, side: str, owner: Indices, ratings: Floats, bias: Floats, scale: Scale) -> Centre:
        """The centring of one side, given the user or item that owns each rating. Items' offsets hold μ."""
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

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        rated, scale = query.history.rated, query.rating_scale
        user_bias = BIAS_MODEL.user_biases(unnest("biases", state), query)
        users = self._centre("user", rated.user, rated.rating, user_bias, scale)
        items = Centre(**unnest("items", state))
        if self.based == "item":
            own = _deviations(rated, users, items)
            means = self.mean_deviations(unpack("neighbors", state), own, pairs.item, pairs.row)
        else:
            values = self._values(rated, user_bias, state["biases.item_bias"], scale)
            means = self._user_based_means(state, query, rated.matrix(values), pairs)
        centre = users.offset[pairs.row] + items.offset[pairs.item]
        estimates = centre + users.spread[pairs.row] * items.spread[pairs.item] * means
        return np.where(np.isnan(means), self._fallback(centre, query, pairs), estimates)

    def _user_based_means(self, state: Arrays, query: Query, compared: sparse.csr_array, pairs: Pairs) -> Floats:
        """Fitted users have stored neighbours; those of the others are searched for now."""
        deviations, means = unpack("deviations", state), np.empty(len(pairs), np.float32)
        new = query.unfitted[pairs.row]
        old = pairs[~new]
        means[~new] = self.mean_deviations(unpack("neighbors", state), deviations, query.trained[old.row], old.item)
        if new.any():
            raters = sparse.csr_array((state["compared"], deviations.indices, deviations.indptr), deviations.shape)
            found = self._search(compared[query.unfitted], raters)
            position = np.cumsum(query.unfitted, dtype=np.int32) - 1
            means[new] = self.mean_deviations(found, deviations, position[pairs.row[new]], pairs.item[new])
        return means

    def mean_deviations(
        self, neighbors: sparse.csr_array, deviations: sparse.csr_array, target: Indices, row: Indices
    ) -> Floats:
        """Σ w d / (λ + Σ |w|) over the k strongest neighbours that have a d, or NaN if they are fewer than `min_k`.

        Args:
            neighbors: The weights w of each user's neighbours, strongest first; or, if item-based, of each item's.
            deviations: The deviations d, as items by users; or, if item-based, as users by items.
            target: Each pair's row of `neighbors`.
            row: Each pair's row of `deviations`.
        """
        n_rows, n_columns = deviations.shape
        means, pairs = np.empty(len(target), np.float32), (target, row, group(row, n_rows)[1])
        given = (csr_parts(neighbors), csr_parts(deviations), n_columns, pairs)
        settings = (min(self.k, n_columns), self.min_k, float(self.damping))
        in_parallel(_mean_deviations, len(means), *given, settings, means, grain=4096)
        return means

    def _fallback(self, centre: Floats, query: Query, pairs: Pairs) -> Floats:
        """The estimates for pairs that have too few neighbours."""
        return centre


def take_columns(matrix: sparse.csr_array, columns: Indices) -> sparse.csr_array:
    """Keep these ascending columns, renumbered. Zeros stay, and so does the order in a row, which ranks neighbours."""
    renumbered = np.full(matrix.shape[1], -1, matrix.indices.dtype)
    renumbered[columns] = np.arange(len(columns))
    indices = renumbered[matrix.indices]
    kept = indices >= 0
    indptr = offsets(kept)[matrix.indptr].astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[kept], indices[kept], indptr), (matrix.shape[0], len(columns)))


def _deviations(rated: History, users: Centre, items: Centre) -> sparse.csr_array:
    centre = users.offset[rated.user] + items.offset[rated.item]
    return rated.matrix((rated.rating - centre) / (users.spread[rated.user] * items.spread[rated.item]))


@kernel
def _mean_deviations(
    start: int,
    stop: int,
    neighbors: CsrParts,
    deviations: CsrParts,
    n_columns: int,
    pairs: tuple[Array, ...],
    settings: tuple[int, int, float],
    means: Array,
) -> None:
    """Pairs come in order of `row`, whose deviations are made dense once. Walking a ranked list then needs no sort."""
    lists, neighbor, weight = neighbors
    indptr, column, deviation = deviations
    target, row, order = pairs
    k, min_k, damping = settings
    present, dense = np.zeros(n_columns, np.uint8), np.empty(n_columns, np.float32)
    chosen = np.empty(k, np.uint64)
    current = row[order[start]]
    for place in range(start, stop):
        pair = order[place]
        if place == start or row[pair] != current:
            for entry in range(indptr[current], indptr[current + 1]):
                present[column[entry]] = 0
            current = row[pair]
            for entry in range(indptr[current], indptr[current + 1]):
                present[column[entry]], dense[column[entry]] = 1, deviation[entry]
        found = np.uint64(0)
        for at in range(np.uint64(lists[target[pair]]), np.uint64(lists[target[pair] + 1])):
            chosen[found] = at  # kept only if `found` moves on, which spares a branch that cannot be predicted
            found += present[neighbor[at]]
            if found == np.uint64(k):
                break
        total, mass = np.float32(0), np.float32(damping)
        for hit in range(found):
            total += weight[chosen[hit]] * dense[neighbor[chosen[hit]]]
            mass += abs(weight[chosen[hit]])
        means[pair] = total / mass if found >= np.uint64(min_k) else np.nan
