"""Numbers as people and spreadsheets write them."""

from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Floats, Mask
from recsys.core.columns import Column, factorize, flags, is_text, spell, total_seconds

_MISSING = r"(?i)^(na|n/a|#n/a|<na>|nan|nat|null|none|nil|\\n|-|\?|0000-00-00.*)$"
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{point}\d*)?$"


class Parsed(NamedTuple):
    """A column read as numbers."""

    values: Floats  # NaN where a value is missing or unreadable
    unreadable: Mask
    how: str = ""  # what was assumed, in words


def missing(text: pa.Array) -> Mask:
    """Which values are empty, or a usual mark for no value."""
    return flags(pc.or_kleene(text.is_null(), pc.match_substring_regex(text, _MISSING)))


def try_cast(column: Column, kind: pa.DataType) -> Column | None:
    """The column cast to another type by Arrow, or None if that fails. Empty text is null."""
    if is_text(column) and pc.min(lengths := pc.binary_length(column)).as_py() == 0:
        column = pc.if_else(pc.equal(lengths, 0), pa.scalar(None, column.type), column)
    with suppress(pa.ArrowException):
        column[:1000].cast(kind, safe=False)  # a cast is slow to fail, so the first values try it alone
        return column.cast(kind, safe=False)
    return None


def plain_numbers(column: Column) -> Floats | None:
    """The column as numbers, or None if any value needs interpreting."""
    numbers = try_cast(column, pa.float64())
    return None if numbers is None else np.require(numbers.to_numpy(zero_copy_only=False), requirements="W")


def parse_numbers(column: Column, decimal: str | None = None, in_doubt: str = ".") -> Parsed:
    """Read numbers, which may have decimal commas, marks between thousands or currency signs.

    Args:
        column: Numbers or text.
        decimal: The decimal mark; None to decide it over the whole column.
        in_doubt: The decimal mark of a column that holds only whole numbers and the like of 1,234.
    """
    if not (decimal == "," and is_text(column)) and (values := plain_numbers(column)) is not None:
        unreadable = np.isinf(values)
        values[unreadable] = np.nan
        return Parsed(values, unreadable)
    positions, text = factorize(column)
    not_digits = ~flags(pc.ascii_is_decimal(text))
    tidy, point = _with_points(_tidy(text.filter(not_digits)), decimal, in_doubt)
    values = pc.replace_with_mask(text, not_digits, tidy).cast(pa.float64()).to_numpy(zero_copy_only=False)
    values = np.where(np.isfinite(values), values, np.nan)
    how = "decimal commas" if point == "," else ""
    return Parsed(values[positions], unreadable_among(text, values)[positions], how)


def parse_counts(column: Column, decimal: str | None = None) -> Parsed:
    """Read numbers as `parse_numbers` does, except that beside whole numbers 1.200 is twelve hundred."""
    if decimal is None and is_text(column):
        text = pc.unique(column).drop_null()
        dotted = flags(pc.match_substring(text, "."))
        grouped = flags(pc.match_substring_regex(text, _GROUPED.format(group=".", point=",")))
        if dotted.any() and (dotted == grouped).all() and pc.any(pc.ascii_is_decimal(text)).as_py():
            decimal = ","
    return parse_numbers(column, decimal)


def parse_durations(column: Column, unit: float) -> Column:
    """Durations, typed or written like 1:02:03, as numbers of a `unit` of so many seconds. Other values stay."""
    if pa.types.is_duration(column.type):
        return pc.divide(total_seconds(column), float(unit))
    if not (pa.types.is_time(column.type) or (is_text(column) and pc.any(pc.match_substring(column, ":")).as_py())):
        return column
    positions, found = factorize(column)
    text = found.to_pandas()
    clocks = text[text.str.contains(":")].str.replace(r"^(\d+:\d\d)$", r"0:\1", regex=True)
    seconds = pd.to_timedelta(clocks, errors="coerce").dt.total_seconds().dropna()
    text[seconds.index] = [spell(one) for one in seconds / unit]
    return pa.array(text, pa.string()).take(positions)


def decimal_mark(column: Column) -> Literal[".", ","] | None:
    """The decimal mark that a column of text shows; None if it holds only whole numbers and the like of 1,234."""
    return _shown_mark(_tidy(factorize(column)[1]))


def unreadable_among(text: pa.Array, values: Floats) -> Mask:
    """Which values are NaN, although their text is no mark for a missing value."""
    found = np.isnan(values)
    found[np.flatnonzero(found)] = ~missing(text.filter(found))
    return found


def _with_points(text: pa.Array, decimal: str | None, in_doubt: str) -> tuple[pa.Array, str]:
    """The numbers with decimal points and no grouping, null for other text; and the decimal mark that they had."""
    has_commas = flags(pc.match_substring_regex(text, r"\d,\d")).any()
    point = decimal or _shown_mark(text) or (in_doubt if has_commas else ".")
    group = "." if point == "," else ","
    grouped = pc.match_substring_regex(text, _GROUPED.format(group=group, point=point))
    text = pc.replace_substring(pc.if_else(grouped, pc.replace_substring(text, group, ""), text), point, ".")
    return pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None), point


def _tidy(text: pa.Array) -> pa.Array:
    """Undo typography: full-width digits, spaces between thousands, currency signs, and accountants' negatives."""
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"[ '’](\d{3})\b| ?[$€£¥] ?", r"\1")
    return pc.replace_substring_regex(text, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")


def _shown_mark(text: pa.Array) -> Literal[".", ","] | None:
    def votes(point: str, group: str) -> int:
        has_point = flags(pc.match_substring_regex(text, rf"^[-+]?[\d\{group}]*\{point}\d+([eE][-+]?\d+)?$"))
        may_be_group = flags(pc.match_substring_regex(text, _GROUPED.format(group=point, point=group)))
        has_two_groups = flags(pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}(\{group}\d{{3}}){{2,}}$"))
        return int(((has_point & ~may_be_group) | has_two_groups).sum())

    points, commas = votes(".", ","), votes(",", ".")
    if points == commas:
        return None
    return "," if commas > points else "."
