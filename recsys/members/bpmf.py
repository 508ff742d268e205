"""Bayesian probabilistic matrix factorisation (Salakhutdinov and Mnih 2008), by Gibbs sampling."""

import numpy as np
from pydantic import Field

from recsys.arrays import Array, Arrays
from recsys.events import History
from recsys.kernels.grouping import group
from recsys.kernels.parallel import kernel
from recsys.members.contract import Cost, Fitting, Rater
from recsys.members.inputs import Pairs, Query, Shape, Training


class Bpmf(Rater):
    """r(u, i) = μ + b_u + b_i + p_u · q_i, averaged over the posterior."""

    rank: int = Field(8, ge=1)
    """The number of factors."""
    sweeps: int = Field(30, ge=2)
    """Passes of the sampler."""

    def obstacle(self, shape: Shape) -> str | None:
        return None if shape.ratings else "it needs ratings"

    def cost(self, shape: Shape) -> Cost:
        return Cost(2e-9 * shape.ratings * self.sweeps * self.rank**2, 40 * shape.ratings)

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, scale, rng = data.history.rated, data.rating_scale, np.random.default_rng(fitting.seed)
        target = (rated.rating - scale.mean) / scale.spread
        indptr, order = group(rated.item, data.n_items)
        items = rng.normal(0, 0.1, (data.n_items, self.rank + 1))
        for sweep in range(self.sweeps):
            heat = float(sweep < self.sweeps - 2)
            noise = heat * rng.normal(size=(data.n_users, self.rank + 1))
            users = _draw(rated.indptr, rated.item, target, items, noise)
            items = _draw(indptr, rated.user[order], target[order], users, heat * rng.normal(size=items.shape))
        return {"items": items}

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        assert query.scale is not None
        rated: History = query.history.rated
        target = (rated.rating - query.scale.mean) / query.scale.spread
        users = _draw(rated.indptr, rated.item, target, state["items"], np.zeros((len(query), self.rank + 1)))
        p, q = users[pairs.row], state["items"][pairs.item]
        score = p[:, 0] + q[:, 0] + np.einsum("nk,nk->n", p[:, 1:], q[:, 1:])
        return (query.scale.mean + query.scale.spread * score).astype(np.float32)


@kernel
def _draw(indptr: Array, other: Array, target: Array, vectors: Array, noise: Array) -> Array:
    drawn = np.zeros(noise.shape)
    for row in range(len(drawn)):
        design = vectors[other[indptr[row] : indptr[row + 1]]]
        rest = target[indptr[row] : indptr[row + 1]] - design[:, 0]
        design[:, 0] = 1
        precision = 1.5 * design.T @ design + 15 * np.eye(noise.shape[1])
        drawn[row] = np.linalg.solve(precision, 1.5 * design.T @ rest + np.linalg.cholesky(precision) @ noise[row])
    return drawn
