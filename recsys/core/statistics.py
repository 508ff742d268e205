"""Statistics that withstand odd data: the ends of a rating scale and of a period despite outliers, and correlation."""

import numpy as np

from recsys.arrays import Floats, Indices
from recsys.core.events import DAY

MAX_LEVELS = 21  # a scale with more is continuous
MIN_VALUES = 20  # among fewer, none can be called an outlier
TAIL = 0.005  # the largest share of the ratings, at each end, that may be outliers
MAX_RARITY = 500  # a level that is this many times rarer than its neighbour is not part of the scale
USUAL_TOPS = (1, 5, 10, 20, 100)  # of rating scales
FEW = 5  # so many values may be outliers, however small the table
MAX_TIMES_SORTED = 100_000


def rating_range(values: Floats, counts: Indices) -> tuple[float, float]:
    """The lowest and the highest rating that belong to the scale.

    Args:
        values: The distinct ratings, ascending.
        counts: How often each occurs.

    Returns:
        Two of the values. Those beyond them are outliers, such as a 10 among ratings from 1 to 5.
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

    def last_on_scale(outward: Indices) -> float:
        """The last value before the first outlier, going from the bulk of the ratings through these positions."""
        inner, outer = outward[:-1], outward[1:]
        isolated = np.abs(values[outer] - values[inner]) > (high - low) / 4
        if discrete:
            outlier = unusual[outer] | (counts[outer] * MAX_RARITY < counts[inner]) | (isolated & (top == np.inf))
        else:
            outlier = isolated & (unusual[outer] | (top == np.inf) | (total > MAX_RARITY))
        return float(values[inner[outlier.argmax()] if outlier.any() else outward[-1]])

    return last_on_scale(np.arange(first, -1, -1)), last_on_scale(np.arange(last, len(values)))


def end_of_period(time: Floats) -> float:
    """The time of the newest event, not counting a few that are dated long after all the others.

    Long means more than a week, and more than the newest tenth of the others spans. No time may be NaN.
    """
    if len(time) < MIN_VALUES:
        return float(time.max())
    sample = np.sort(time[:: len(time) // MAX_TIMES_SORTED + 1])
    few = min(max(FEW, len(sample) // 1000), len(sample) // MIN_VALUES)
    late, earlier = sample[-few - 1], sample[-few - 1 - len(sample) // 10]
    return float(time.max(where=time <= late + max(late - earlier, 7 * DAY), initial=late))


def correlation(first: Floats, second: Floats) -> float:
    """Pearson's correlation, or 0 if either side is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
