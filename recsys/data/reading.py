"""An account of how the data was read, and of what it holds."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.core.events import DAY, Events
from recsys.core.feedback import apply_returns, pair_keys
from recsys.data.schema.remembered import Schema

MAX_PAIRS_SORTED = 2_000_000


@dataclass(frozen=True)
class Reading:
    rows_read: int
    dropped: dict[str, int]  # rows by reason, those that were set aside included
    set_aside: pd.DataFrame  # the rows that could not be read: row, reason, values, file
    described: dict[str, str] = field(default_factory=dict)
    feature_columns: list[dict[str, str]] = field(default_factory=list)  # a row for each column of the feature files
    schema: Schema | None = None  # how the events were read, to be remembered for the next reading
    changes: list[str] = field(default_factory=list)  # sentences: where they could not be read as remembered

    def facts(self) -> dict[str, str]:
        """Plain text by label. It quotes names from the data, so escape it for wherever it is shown."""
        left_out = "; ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
        facts = {"Rows": f"{self.rows_read:,} read, {self.rows_read - sum(self.dropped.values()):,} kept"}
        facts["Left out"] = left_out or "none"
        if aside := len(self.set_aside):
            rows = ", ".join(map(str, self.set_aside["row"][:10]))
            facts["Set aside"] = f"{aside:,} unreadable, at row {rows}{', ...' if aside > 10 else ''}"
        lead = {label: self.described[label] for label in ("Source", "Columns") if label in self.described}
        return lead | facts | self.described


def describe(events: Events, weighed_by: list[str], same_rating: float | None, untimed: int) -> dict[str, str]:
    users, items = (np.count_nonzero(np.bincount(codes)) for codes in (events.user, events.item))
    repeats, exact = _repeat_share(events)
    density = len(events) * (1 - repeats) / (int(users) * int(items))
    facts = {"Feedback": _feedback(events, weighed_by, same_rating)}
    if events.rated.any():
        facts["Scale"] = _scale(events.rating)
    if events.negative.any():
        facts["Negative feedback"] = _negative_feedback(events)
    span = _span(events.time)
    if untimed:
        span += f"; {untimed:,} with no time, taken as the oldest"
    return facts | {
        "Time span": span,
        "Size": f"{users:,} users, {items:,} items, {len(events) / users:,.1f} events for each user",
        "Sparsity": f"{1 - density:.2%} of all user-item pairs have no event",
        "Repeats": f"{'' if exact else 'about '}{repeats:.1%} of the events repeat a user-item pair",
    }


def _feedback(events: Events, weighed_by: list[str], same_rating: float | None) -> str:
    rated = int(events.rated.sum())
    words = "ratings" if rated == len(events) else f"{rated:,} ratings and {len(events) - rated:,} unrated events"
    words = words if rated else "events without ratings"
    if same_rating is not None:
        words += f", since every rating is {same_rating:g}"
    if weighed_by and len(weights := events.weight[~events.negative]):
        words += f", weighted {weights.min():.3g} to {weights.max():.3g} by {' and '.join(weighed_by)}"
    return words


def _negative_feedback(events: Events) -> str:
    returns = 0 if events.units is None else np.count_nonzero(events.units < 0)
    counts = {"dislikes": np.count_nonzero(events.negative) - returns, "returns": returns}
    left = apply_returns(events)
    rejected = len(np.unique(pair_keys(left.user[left.negative], left.item[left.negative])))
    found = "; ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    return f"{found}; user-item pairs that are never listed: {rejected:,}"


def _scale(ratings: Array) -> str:
    levels = pd.unique(ratings)
    levels = levels[~np.isnan(levels)]
    return f"{levels.min():g} to {levels.max():g}, in {len(levels):,} distinct values"


def _span(time: Array) -> str:
    if not time.any():
        return "none; of two rows, the later is the newer"
    first, last = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=one) for one in (time.min(), time.max()))
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC, {(last - first).total_seconds() / DAY:,.1f} days"


def _repeat_share(events: Events) -> tuple[float, bool]:
    """Of a large log, only the pairs in one residue class are sorted. All of a pair's repeats fall in it or none."""
    step = 1 << (len(events) // MAX_PAIRS_SORTED).bit_length()
    chosen = np.flatnonzero((events.user + events.item) & (step - 1) == 0)
    pairs = np.sort(pair_keys(events.user[chosen], events.item[chosen]))
    return np.count_nonzero(pairs[1:] == pairs[:-1]) / max(len(pairs), 1), step == 1
