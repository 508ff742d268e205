"""The scorer of factor models, r̂(u, i) = b_u + b_i + p_u · q_i, and the fold-in of users who were not fitted on."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array, Arrays, CsrParts, Floats, Indices, nest
from recsys.kernels.parallel import in_parallel, kernel


class Factors(NamedTuple):
    """The users' or the items' half of a model, in float32, with a row for each."""

    vectors: Floats
    bias: Floats

    @classmethod
    def of(cls, vectors: Floats, bias: Floats | None = None) -> Self:
        """From arrays of any type and layout. The biases are 0 unless given."""
        bias = np.zeros(len(vectors)) if bias is None else bias
        return cls(np.require(vectors, np.float32, ["C", "W"]), np.require(bias, np.float32, ["C", "W"]))

    @classmethod
    def from_arrays(cls, prefix: str, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays[f"{prefix}.vectors"], arrays[f"{prefix}.bias"])

    def arrays(self, prefix: str) -> Arrays:
        return nest(prefix, self._asdict())

    def select(self, trained: Indices, fold_in: Callable[[Indices], "Factors"]) -> "Factors":
        """The factors of a query's users: the fitted ones, or `fold_in(rows)` for the rows whose `trained` is -1."""
        vectors, bias = self.vectors[trained], self.bias[trained]
        new = np.flatnonzero(trained < 0)
        if len(new):
            vectors[new], bias[new] = fold_in(new)
        return Factors(vectors, bias)


def predict_pairs(users: Factors, items: Factors, user: Indices, item: Indices) -> Floats:
    """r̂ for each pair of a row of `users` and a row of `items`. The row numbers are int32."""
    estimates = np.empty(len(user), np.float32)
    in_parallel(_dot, len(user), *users, *items, user, item, estimates, grain=32_768)
    return estimates


def fold_in(ratings: CsrParts, items: Factors, penalty: Floats | float, bias_penalty: Floats | float) -> Factors:
    """For each user, minimise Σ (r − b_u − b_i − p_u · q_i)² + λ ‖p_u‖² + λ_b b_u² over their ratings.

    `ratings` is users by items. A penalty is one number, or one for each user. A user with no ratings gets zeros.
    """
    n_users = len(ratings[0]) - 1
    penalties = np.empty((n_users, items.vectors.shape[1] + 1))
    penalties[:, :-1] = np.reshape(penalty, (-1, 1))
    penalties[:, -1] = bias_penalty
    solved = np.zeros(penalties.shape, np.float32)
    in_parallel(_ridge, n_users, ratings, *items, penalties, solved, grain=16)
    return Factors.of(solved[:, :-1], solved[:, -1])


@kernel
def _dot(
    start: int, stop: int, p: Array, b_user: Array, q: Array, b_item: Array, user: Array, item: Array, estimates: Array
) -> None:
    for pair in range(start, stop):
        u, i = user[pair], item[pair]
        total = b_user[u] + b_item[i]
        for factor in range(p.shape[1]):
            total += p[u, factor] * q[i, factor]
        estimates[pair] = total


@kernel
def _ridge(start: int, stop: int, ratings: CsrParts, q: Array, b_item: Array, penalties: Array, solved: Array) -> None:
    """The normal equations are the lower triangle of Σ x xᵀ, x = (q_i, 1, r − b_i), with their right side last."""
    indptr, item, rating = ratings
    size = penalties.shape[1]
    gram, x = np.empty((size + 1, size + 1)), np.empty(size + 1)
    for user in range(start, stop):
        if indptr[user] == indptr[user + 1]:
            continue
        gram[:] = 0
        for entry in range(indptr[user], indptr[user + 1]):
            for a in range(size - 1):
                x[a] = q[item[entry], a]
            x[size - 1], x[size] = 1, rating[entry] - b_item[item[entry]]
            for a in range(size + 1):
                value = x[a]
                for b in range(a + 1):
                    gram[a, b] += value * x[b]
        for a in range(size):
            gram[a, a] += penalties[user, a]
        _solve(gram, solved[user])


@kernel
def _solve(gram: Array, solution: Array) -> None:
    """Solve the normal equations by Cholesky, in place. Factoring their last row is the forward substitution."""
    size = len(solution)
    for a in range(size + 1):
        for b in range(min(a + 1, size)):
            rest = gram[a, b]
            for c in range(b):
                rest -= gram[a, c] * gram[b, c]
            gram[a, b] = rest / gram[b, b] if b < a else np.sqrt(max(rest, 1e-12))
    for a in range(size - 1, -1, -1):
        solution[a] = value = gram[size, a] / gram[a, a]
        for b in range(a):
            gram[size, b] -= value * gram[a, b]
