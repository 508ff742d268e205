"""The ends of a rating scale and of a period, found so that a few stray values do not move them."""

import numpy as np

from recsys.arrays import Array
from recsys.core.events import DAY

MAX_LEVELS = 21  # a scale with more is continuous
MIN_VALUES = 20  # among fewer, none can be called a stray
TAIL = 0.005  # the largest share of the ratings, at each end, that may be strays
CLIFF = 500  # a level that is this many times rarer than its neighbour is not part of the scale
USUAL_TOPS = (1, 5, 10, 20, 100)
FEW = 5
MAX_PROBES = 100_000


def rating_range(values: Array, counts: Array) -> tuple[float, float]:
    """The lowest and the highest rating that belong to the scale.

    Args:
        values: The distinct ratings, ascending.
        counts: How often each occurs.

    Returns:
        Two of the values. Those beyond them are strays, such as a 10 among ratings from 1 to 5.
    """
    total = int(counts.sum())
    if total < MIN_VALUES:
        return float(values[0]), float(values[-1])
    tail = int(total * TAIL) + 1
    first, last = np.searchsorted(np.cumsum(counts), [tail, total - tail - 1], side="right")
    if first == last and total - counts[first] > FEW:  # a rare outcome, such as a click among impressions
        return float(values[0]), float(values[-1])
    low, high = float(values[first]), float(values[last])
    top = next((one for one in USUAL_TOPS if one >= max(high, -low)), np.inf)
    unusual = (values > top) | (values < (0 if low >= 0 else -top))
    discrete = last - first < min(MAX_LEVELS, total / 3)

    def reach(outward: Array) -> float:
        """The last value before the first stray, going from the bulk of the ratings through these places."""
        inner, outer = outward[:-1], outward[1:]
        isolated = np.abs(values[outer] - values[inner]) > (high - low) / 4
        if discrete:
            stray = unusual[outer] | (counts[outer] * CLIFF < counts[inner])
            stray |= isolated & (top == np.inf)
        else:
            stray = isolated & (unusual[outer] | (top == np.inf) | (total > CLIFF))
        return float(values[inner[stray.argmax()] if stray.any() else outward[-1]])

    return reach(np.arange(first, -1, -1)), reach(np.arange(last, len(values)))


def end_of_period(time: Array) -> float:
    """The time of the newest event, not counting a few that are dated long after all the others.

    Long is more than a week, and more than the newest tenth of the others took to come about. No time may be NaN.
    """
    if len(time) < MIN_VALUES:
        return float(time.max())
    probes = np.sort(time[:: len(time) // MAX_PROBES + 1])
    few = min(max(FEW, len(probes) // 1000), len(probes) // MIN_VALUES)
    late, earlier = probes[-few - 1], probes[-few - 1 - len(probes) // 10]
    return float(time.max(where=time <= late + max(late - earlier, 7 * DAY), initial=late))
