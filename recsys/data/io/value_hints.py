"""What a column's values suggest, judged by a sample: numbers, times, durations, lists, or a property of an id."""

import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Floats, Mask
from recsys.core.columns import Column, factorize, flags
from recsys.core.events import DAY
from recsys.data.io.numerals import missing, parse_numbers
from recsys.data.io.times import parse_times

RUNS, RUN_ROWS = 10, 300  # of a sample
NEARLY_ALL = 0.9
EARLIEST_EPOCH = 6.3e8  # 1990. A number that would be an earlier time is more likely an id.

_DATE = r"\d[-/.年]\d\d?[-/.月]\d|\d[-/. ][A-Za-z]{3,9}[-/., ]+\d|[A-Za-z]{3}\.? \d\d?,? .*\d{4}"


def sample(column: Column) -> Column:
    """Runs of rows from all over a column, the same rows for every column of a table.

    Within a run, users and items repeat even in a large log.
    """
    if len(column) <= RUNS * RUN_ROWS:
        return column
    starts = np.linspace(0, len(column) - RUN_ROWS, RUNS).astype(int)
    runs = [column[start : start + RUN_ROWS] for start in starts]
    return pa.chunked_array([chunk for run in runs for chunk in getattr(run, "chunks", [run])], column.type)


def present(column: Column) -> pa.Array:
    """The values of the sample as text, but for those that are missing."""
    indices, text = factorize(sample(column))
    return text.take(indices[~missing(text)[indices]])


def has_values(column: Column) -> bool:
    """Whether any value in the whole column is not missing."""
    return len(present(column)) > 0 or not missing(factorize(column)[1]).all()


def mostly_match(column: Column, pattern: str) -> bool:
    """Whether the column has values, and nearly all match a regular expression."""
    return _nearly_all(flags(pc.match_substring_regex(present(column), pattern)))


def numbers(column: Column) -> Floats | None:
    """The numbers of the sample; None if more than a few values are something else."""
    values = parse_numbers(present(column), in_doubt=",").values
    return values[~np.isnan(values)] if not len(values) or _nearly_all(~np.isnan(values)) else None


def holds_dates(column: Column) -> bool:
    """Whether the values are dates by their type or their notation, which no id or amount is."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return True
    if not mostly_match(column, _DATE):
        return False
    text = present(column)[:200]
    return any(_nearly_all(np.isfinite(parse_times(text, day_first).values)) for day_first in (True, False))


def holds_times(column: Column) -> bool:
    """Whether the values are dates, or large numbers that stand for moments from 1990 to a few years from now."""
    if holds_dates(column):
        return True
    values = numbers(column)
    if values is None or not _nearly_all(values > 1e6):
        return False
    seconds = parse_times(pa.array(values), day_first=True).values
    return _nearly_all((seconds > EARLIEST_EPOCH) & (seconds < time.time() + 5 * 365 * DAY))


def holds_clocks(column: Column) -> bool:
    """Whether the values are times of day."""
    return pa.types.is_time(column.type) or mostly_match(column, r"^\d\d?:\d\d")


def holds_durations(column: Column) -> bool:
    """Whether the values are durations by their type, or are written like 1:02:03 or 0 days 01:02:03."""
    return pa.types.is_duration(column.type) or mostly_match(column, r"^(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?$")


def holds_lists(column: Column) -> bool:
    """Whether the values are lists: by their notation, or as runs of numbers of many lengths."""
    if mostly_match(column, r"^\[.*\]$"):
        return bool(flags(pc.match_substring(present(column), ",")).any())
    if not mostly_match(column, r"^[A-Za-z_]*\d+([,;:|\s]+[A-Za-z_]*\d+)*[,;\s]*$"):
        return False
    lengths = pc.count_substring_regex(present(column), r"[^,;|\s]+").to_numpy()
    return len(np.unique(lengths)) > 2 and bool(np.median(lengths) > 1)


def on_scale(values: Floats | None, low: float, high: float) -> bool:
    """Whether numbers are whole or half steps from `low` to `high`, as ratings are."""
    return values is not None and _nearly_all((values >= low) & (values <= high) & (values * 2 % 1 == 0))


def describes(column: Column, ids: Column) -> bool:
    """Whether a column is a property of the user or item and not of the event, since an id's rows agree on it."""
    agreement = agreement_within(column, ids)
    return agreement is not None and agreement > 0.98


def agreement_within(column: Column, ids: Column) -> float | None:
    """Cohen's kappa between consecutive rows of one id: 1 if they always agree on the value, 0 if only by chance.

    None if too few ids repeat.
    """
    rows = pd.DataFrame({"value": _trimmed(column), "id": _trimmed(ids)}).dropna()
    before = rows.groupby("id")["value"].shift().dropna()
    if len(before) < 2:
        return None
    observed = (rows["value"][before.index] == before).mean()
    expected = (rows["value"].value_counts(normalize=True) ** 2).sum()
    return 1.0 if observed == 1 else float((observed - expected) / (1 - expected))


def _trimmed(column: Column) -> pd.Series:
    indices, text = factorize(sample(column))
    return text.take(indices).to_pandas()


def _nearly_all(found: Mask) -> bool:
    return len(found) > 0 and bool(found.mean() >= NEARLY_ALL)
