"""How recent an event is, on scales that come from the data, which may span hours or decades."""

import numpy as np

from recsys.arrays import Array
from recsys.core.events import History
from recsys.members.inputs import Training

MAX_PROBES = 1_000_000


def present(data: Training) -> float:
    """The moment from which ages count: the end of training, unless a few stragglers came long after the rest."""
    earlier, later = np.quantile(_probes(data), [0.95, 0.999], method="higher")
    return float(min(data.now, 2 * later - earlier))


def span_of_newest(data: Training, shares: Array | float) -> Array:
    """The seconds in which these shares of the events, the newest, came about. Never 0."""
    ages = (present(data) - _probes(data)).clip(min=0)
    shortest = ages.min(where=ages > 0, initial=ages.max() or 1) / 2
    return np.asarray(np.maximum(np.quantile(ages, shares), shortest))


def _probes(data: Training) -> Array:
    return data.history.time[:: len(data.history) // MAX_PROBES + 1]


def faded(ages: Array, half_life: Array | float) -> Array:
    """1 for what is new, or newer than new, and half as much for each half-life. Never small enough to underflow."""
    return np.exp2(-(ages / half_life).astype(np.float32).clip(0, 40))


def moments(history: History) -> tuple[Array, Array]:
    """For each entry, where the run of its user's entries with the same time starts and stops."""
    begins = np.diff(history.time, prepend=np.nan) != 0
    begins[history.indptr[:-1][history.sizes > 0]] = True
    edges, run = np.append(np.flatnonzero(begins), len(history)), np.cumsum(begins) - 1
    return edges[run], edges[run + 1]


def steps_back(history: History) -> Array:
    """How many of the user's entries are newer than each. Those of one moment have no order, and share the mean."""
    start, stop = moments(history)
    return (history.indptr[1:][history.user] - 1 - (start + stop - 1) / 2).astype(np.float32)
