"""The clocks along which biases and tastes drift (Koren 2009). Each is about 0 on average, and about 1 in spread."""

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.core.events import History

MINUTE = 60
ERAS = np.linspace(0, 1, 65)
SAMPLE = 200_000


def calendar(rated: History) -> Arrays:
    """What `waves` and `tenure` measure by."""
    some = slice(None, None, len(rated) // SAMPLE + 1)
    tenures = _log_tenure(rated, rated.user[some], rated.time[some])
    return {
        "eras": np.quantile(rated.time[some], ERAS),
        "tenure": np.array([tenures.mean(), tenures.std() + 0.1, tenures.max()]),
    }


def waves(state: Arrays, time: Array, count: int) -> list[Array]:
    """Cosines over the share of the ratings that came earlier: the main ways in which a random walk bends."""
    share = np.interp(time, state["eras"], ERAS).astype(np.float32)
    return [2**0.5 * np.cos(np.pi * (wave + 1) * share) for wave in range(count)]


def tenure(state: Arrays, rated: History, user: Array, time: Array) -> Array:
    """How long ago the user first rated, on a log scale, and no longer than training saw."""
    mean, spread, longest = state["tenure"]
    return (np.minimum(_log_tenure(rated, user, time), longest) - mean) / spread * (rated.sizes > 0)[user]


def deviation(rated: History, user: Array, time: Array) -> Array:
    """sign(Δ) · |Δ|^0.4, for Δ the distance from the user's mean date, in units of their usual distance.

    Outside their history it fades at the same pace: a slide within one sitting says nothing of next month.
    """
    sizes, times = rated.sizes.clip(min=1), np.append(rated.time, 0)
    middle = np.bincount(rated.user, rated.time, rated.n_users) / sizes
    usual = np.bincount(rated.user, np.abs(rated.time - middle[rated.user]), rated.n_users) / sizes + MINUTE
    within = time.clip(times[rated.indptr[:-1]][user], times[rated.indptr[1:] - 1][user])
    distance = ((within - middle[user]) / usual[user] * (rated.sizes > 0)[user]).astype(np.float32)
    beyond = (np.abs(time - within) / usual[user]).astype(np.float32)
    return np.copysign(np.abs(distance) ** 0.4, distance) / (1 + beyond)


def _log_tenure(rated: History, user: Array, time: Array) -> Array:
    first = np.append(rated.time, 0)[rated.indptr[:-1]]
    return np.log1p(((time - first[user]) / MINUTE).astype(np.float32).clip(min=0))
