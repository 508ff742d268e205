"""Session biases: a user's short-lived rating biases, which last from a second to a season.

The bias is a sum of Ornstein–Uhlenbeck processes, one for each time scale s, so two of a user's residuals have the
covariance  K = Σ_s variance[s] · exp(-|Δt| / s).  Unlike fixed sessions, these have no edges. A Kalman smoother
with one time scale in each SIMD lane solves the Gaussian process exactly, in time linear in the history
(Foreman-Mackey et al. 2017). The variances, and the `precision` of each entry, are relative to the user's noise.
"""

import numpy as np

from recsys.arrays import Array, Floats
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.simd import LANES, load, repeat, sqrt, store, total
from recsys.kernels.timeline import Timeline

POOL_SIZE = 1 << 14  # rows of random numbers that the users share
PRIOR_RATINGS = 100  # the strength, in ratings, of the prior that the variances are right as they are


def smooth(timeline: Timeline, variance: Floats, precision: Floats, residual: Floats) -> Floats:
    """The Gaussian process's weights α = (K + 1/precision)⁻¹ · residual. Its mean is residual - α / precision."""
    weights = np.stack([residual, residual], axis=1)
    in_parallel(_smooth, timeline.n_users, (timeline.indptr, timeline.decay, variance[None], precision), weights)
    return weights[:, 0].copy()


def draw(
    timeline: Timeline, variance: Floats, precision: Floats, spread: Floats, residual: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw each entry's session bias from the posterior. `spread` is the standard deviation of each user's noise.

    The draw corrects a simulation from the prior (Durbin and Koopman 2002). With it comes, for each time scale, the
    ratio of the data's variation to the simulation's, which is 1 at the variances of greatest likelihood.
    """
    process = (timeline.indptr, timeline.decay, variance[None], precision)
    pool = rng.standard_normal((POOL_SIZE, LANES + 1), np.float32)
    starts = rng.integers(POOL_SIZE, size=timeline.n_users)
    series, noise = np.empty((len(residual), 2), np.float32), np.empty_like(residual)  # the data, and the simulation
    in_parallel(_simulate, timeline.n_users, process, pool, starts, series, noise)
    spread = np.repeat(spread, np.diff(timeline.indptr))
    np.divide(residual, spread, out=series[:, 0])
    energy = np.sum(in_parallel(_smooth, timeline.n_users, process, series), axis=0) + PRIOR_RATINGS
    observed, simulated = energy[:, :LANES] / energy[:, LANES:]
    return residual - spread * (noise + (series[:, 0] - series[:, 1]) / precision), observed / simulated


@kernel
def _simulate(
    start: int, stop: int, process: tuple[Array, ...], pool: Array, starts: Array, series: Array, noise: Array
) -> None:
    """Each user reads a shared pool of normal numbers from a random row: fresh ones would cost more than the rest."""
    indptr, decay, variance, precision = process
    for user in range(start, stop):
        bias = repeat(0)
        for entry in range(indptr[user], indptr[user + 1]):
            row, kept = (starts[user] + entry) % POOL_SIZE, load(decay, entry, 0)
            bias = kept * bias + sqrt(load(variance, 0, 0) * (repeat(1) - kept * kept)) * load(pool, row, 0)
            noise[entry] = pool[row, LANES] / np.sqrt(precision[entry])
            series[entry, 1] = total(bias) + noise[entry]


@kernel
def _smooth(start: int, stop: int, process: tuple[Array, ...], series: Array) -> Array:
    """Replace two series by their weights α, and return for each αᵀ·K_s·α by time scale, and then αᵀ·α."""
    indptr, decay, variance, precision = process
    longest = 0
    for user in range(start, stop):
        longest = max(longest, indptr[user + 1] - indptr[user])
    gains = np.empty((longest, LANES), np.float32)
    known = np.zeros((LANES, LANES), np.float32)  # the prior's covariance less the filter's
    energy = np.zeros((2, 2 * LANES), np.float32)
    for user in range(start, stop):
        first = indptr[user]
        mean_a = mean_b = repeat(0)
        for lane in range(LANES):
            store(known, lane, 0, repeat(0))
        for entry in range(first, indptr[user + 1]):  # the Kalman filter
            at, kept, unknown = np.uint64(entry), load(decay, entry, 0), load(variance, 0, 0)
            for lane in range(LANES):
                decayed = load(known, lane, 0) * (kept * repeat(decay[at, lane]))
                store(known, lane, 0, decayed)
                unknown = unknown - decayed
            innovation_precision = precision[at] / (precision[at] * total(unknown) + np.float32(1))
            gain = unknown * repeat(innovation_precision)
            store(gains, entry - first, 0, gain)
            for lane in range(LANES):
                store(known, lane, 0, load(known, lane, 0) + unknown * repeat(gains[np.uint64(entry - first), lane]))
            mean_a, mean_b = kept * mean_a, kept * mean_b
            innovation_a, innovation_b = series[at, 0] - total(mean_a), series[at, 1] - total(mean_b)
            mean_a, mean_b = mean_a + gain * repeat(innovation_a), mean_b + gain * repeat(innovation_b)
            series[at, 0], series[at, 1] = innovation_a * innovation_precision, innovation_b * innovation_precision
        for column in range(2):  # the backward pass
            later, sums, squares = repeat(0), load(energy, column, 0), load(energy, column, LANES)
            for entry in range(indptr[user + 1] - 1, first - 1, -1):
                series[np.uint64(entry), column] -= total(load(gains, entry - first, 0) * later)
                weight = repeat(series[np.uint64(entry), column])
                sums, squares = sums + weight * (weight + later + later), squares + weight * weight
                later = load(decay, entry, 0) * (later + weight)
            store(energy, column, 0, sums)
            store(energy, column, LANES, squares)
    return energy
