"""A user's passing moods: biases that last a second, a sitting or a season.

The mood is a sum of Ornstein–Uhlenbeck processes, one for each span of time, so two of a user's residuals have the
covariance  Σ_s variance[s] · exp(-|Δt| / span[s]).  Unlike fixed windows, these have no edges. A Kalman smoother
with one span in each vector lane solves the Gaussian process exactly, in time linear in the history
(Foreman-Mackey et al. 2017). Variances are relative to the user's noise.
"""

import numpy as np

from recsys.arrays import Array
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.simd import LANES, load, repeat, root, store, total
from recsys.kernels.timeline import Timeline

POOL = 1 << 14
DOUBT = 100  # ratings' worth of belief that the variances are right as they are


def smooth(timeline: Timeline, variance: Array, trust: Array, residual: Array) -> Array:
    """The Gaussian process's weights α = (K + 1/trust)⁻¹ · residual. The posterior mean is residual - α / trust."""
    weights = np.stack([residual, residual], axis=1)
    in_parallel(_smooth, timeline.n_users, timeline.indptr, timeline.decay, variance[None], trust, weights)
    return weights[:, 0].copy()


def draw(
    timeline: Timeline, variance: Array, trust: Array, spread: Array, residual: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Moods drawn from their posterior, and for each span how much more of it the data shows than the model expects.

    The draw corrects a simulation from the prior (Durbin and Koopman 2002). `spread` is each user's noise. At the
    variances of greatest likelihood, the data and the simulation show as much as each other.
    """
    given = (timeline.n_users, timeline.indptr, timeline.decay, variance[None], trust)
    pool, starts = rng.standard_normal((POOL, LANES + 1), np.float32), rng.integers(POOL, size=timeline.n_users)
    weights, noise = np.empty((len(residual), 2), np.float32), np.empty_like(residual)
    in_parallel(_simulate, *given, pool, starts, weights, noise)
    spread = np.repeat(spread, np.diff(timeline.indptr))
    np.divide(residual, spread, out=weights[:, 0])
    energy = np.sum(in_parallel(_smooth, *given, weights), axis=0) + DOUBT
    seen, expected = energy[:, :LANES] / energy[:, LANES:]
    return residual - spread * (noise + (weights[:, 0] - weights[:, 1]) / trust), seen / expected


@kernel
def _simulate(
    start: int,
    stop: int,
    indptr: Array,
    decay: Array,
    variance: Array,
    trust: Array,
    pool: Array,
    starts: Array,
    simulated: Array,
    noise: Array,
) -> None:
    """Each user reads a shared pool of normal numbers from a random place: fresh ones would cost more than the rest."""
    for user in range(start, stop):
        mood = repeat(0)
        for entry in range(indptr[user], indptr[user + 1]):
            place, left = (starts[user] + entry) % POOL, load(decay, entry, 0)
            mood = left * mood + root(load(variance, 0, 0) * (repeat(1) - left * left)) * load(pool, place, 0)
            noise[entry] = pool[place, LANES] / np.sqrt(trust[entry])
            simulated[entry, 1] = total(mood) + noise[entry]


@kernel
def _smooth(start: int, stop: int, indptr: Array, decay: Array, variance: Array, trust: Array, series: Array) -> Array:
    """Replace two series by their weights α, and return for each αᵀ·K_s·α by span, and then αᵀ·α."""
    longest = 0
    for user in range(start, stop):
        longest = max(longest, indptr[user + 1] - indptr[user])
    gains = np.empty((longest, LANES), np.float32)
    known = np.zeros((LANES, LANES), np.float32)  # the prior's covariance less the filter's
    energy = np.zeros((2, 2 * LANES), np.float32)
    for user in range(start, stop):
        first = indptr[user]
        level_a = level_b = repeat(0)
        for lane in range(LANES):
            store(known, lane, 0, repeat(0))
        for entry in range(first, indptr[user + 1]):
            at, left, unknown = np.uint64(entry), load(decay, entry, 0), load(variance, 0, 0)
            for lane in range(LANES):
                faded = load(known, lane, 0) * (left * repeat(decay[at, lane]))
                store(known, lane, 0, faded)
                unknown = unknown - faded
            precision = trust[at] / (trust[at] * total(unknown) + np.float32(1))
            gain = unknown * repeat(precision)
            store(gains, entry - first, 0, gain)
            for lane in range(LANES):
                store(known, lane, 0, load(known, lane, 0) + unknown * repeat(gains[np.uint64(entry - first), lane]))
            level_a, level_b = left * level_a, left * level_b
            surprise_a, surprise_b = series[at, 0] - total(level_a), series[at, 1] - total(level_b)
            level_a, level_b = level_a + gain * repeat(surprise_a), level_b + gain * repeat(surprise_b)
            series[at, 0], series[at, 1] = surprise_a * precision, surprise_b * precision
        for column in range(2):
            later, sums, squares = repeat(0), load(energy, column, 0), load(energy, column, LANES)
            for entry in range(indptr[user + 1] - 1, first - 1, -1):
                series[np.uint64(entry), column] -= total(load(gains, entry - first, 0) * later)
                weight = repeat(series[np.uint64(entry), column])
                sums, squares = sums + weight * (weight + later + later), squares + weight * weight
                later = load(decay, entry, 0) * (later + weight)
            store(energy, column, 0, sums)
            store(energy, column, LANES, squares)
    return energy
