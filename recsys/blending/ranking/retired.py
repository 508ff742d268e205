"""Finding the items that have left the catalogue, from their silence alone.

Members go on scoring an item highly for as long as its events are in the data, and a ranker learns better only once
its hold-outs come after the item left. So for each of several recent windows, with an earlier period as a guide:

    λ(i)      = the events that item i should have had in the window
    gone      = 1 − (items that had any) / Σ (1 − e^−λ(i)), over the items of the earlier period
    P(i left) = gone / (gone + (1 − gone) · e^−λ(i)), for an item that had none

An item that is rarely taken is therefore retired only when nearly all the others have fallen silent too.
"""

import numpy as np

from recsys.arrays import Array
from recsys.core.events import DAY
from recsys.members.inputs import Training
from recsys.members.parts.recency import present

WEEK = 7 * DAY
SHORTEST = 0.8 * DAY  # a shorter window would retire the morning's items every evening
GROWTH = 1.5  # from one window to the next
GUIDE = 3  # steps of growth that the earlier period covers
CAUTION = 0.5  # λ is scaled by it, since demand comes in bursts
PRIOR_ITEMS = 3  # that count as seen, so that a handful of silent items proves nothing
CERTAINTY = 0.9
LEAST_GONE = 0.25  # where fewer have gone, the silent items come back too often


def retired_items(data: Training) -> Array:
    """A mask of the items that have events, and have almost surely left the catalogue."""
    history, retired = data.history, np.zeros(data.n_items, bool)
    if not data.timed:
        return retired
    ages = (present(data) - history.time).astype(np.float32).clip(min=1)
    band = np.ceil(np.log(ages / SHORTEST) / np.log(GROWTH)).clip(min=0).astype(np.int64)
    bands = int(band.max()) + 1
    starts_visit = (np.diff(band, prepend=-1) != 0) | (np.diff(history.user, prepend=-1) != 0)
    # Row n holds the totals of window n, which covers bands 0 to n.
    counts = np.bincount(band * data.n_items + history.item, minlength=bands * data.n_items)
    counts = counts.reshape(bands, data.n_items).cumsum(axis=0)
    seconds = np.minimum(SHORTEST * GROWTH ** np.arange(bands), ages.max())
    traffic = np.column_stack([counts.sum(axis=1), np.bincount(band[starts_visit], minlength=bands).cumsum(), seconds])
    over_a_week_old = np.bincount(history.item[ages > WEEK], minlength=data.n_items) > 0
    in_last_week = (ages > WEEK) & (ages <= 2 * WEEK)
    last_weeks_items, last_weeks_ages = history.item[in_last_week], ages[in_last_week] - WEEK
    for window in range(bands - 2):
        # One band is skipped, so that some window lies wholly after a change, and its guide wholly before it.
        near, far = window + 1, min(window + 1 + GUIDE, bands - 1)
        # The least of the ratios of events, visits and time, so that neither a sale nor one busy user inflates it.
        exposure = (traffic[window] / (traffic[far] - traffic[near]).clip(min=1)).min()
        expected = exposure * (counts[far] - counts[near])
        if seconds[window] < WEEK:  # what sells only on weekdays is not expected on a Sunday
            last_week = np.bincount(last_weeks_items[last_weeks_ages <= seconds[window]], minlength=data.n_items)
            expected = np.where(over_a_week_old, np.minimum(expected, last_week), expected)
        established = counts[-1] > counts[near]
        retired |= established & _surely_gone(CAUTION * expected, counts[window] > 0)
    return retired


def _surely_gone(expected: Array, seen: Array) -> Array:
    silence = np.exp(-expected)
    gone = max(0, 1 - (np.count_nonzero(seen & (expected > 0)) + PRIOR_ITEMS) / ((1 - silence).sum() + PRIOR_ITEMS))
    return ~seen & (gone >= LEAST_GONE) & (gone > CERTAINTY * (gone + (1 - gone) * silence))
