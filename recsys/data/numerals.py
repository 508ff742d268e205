"""Numbers as people and spreadsheets write them."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.columns import Column, distinct, flags, is_text

_MISSING = r"(?i)^(na|n/a|#n/a|<na>|nan|nat|null|none|nil|\\n|-|\?|0000-00-00.*)$"
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{point}\d*)?$"


class Parsed(NamedTuple):
    values: Array  # float64; NaN where a value is missing or unreadable
    unreadable: Array
    how: str = ""  # what was assumed, in words


def missing(text: pa.Array) -> Array:
    """Which values are empty, or a usual mark for no value."""
    return flags(pc.or_kleene(text.is_null(), pc.match_substring_regex(text, _MISSING)))


def plain_numbers(column: Column) -> Array | None:
    """The column as float64, if it takes no interpreting."""
    with suppress(pa.ArrowException):
        return np.require(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), requirements="W")
    return None


def parse_numbers(column: Column, decimal: str | None = None, in_doubt: str = ".") -> Parsed:
    """The decimal mark is decided over the whole column; `in_doubt` settles one that holds only the like of 1,234."""
    if not (decimal == "," and is_text(column)) and (values := plain_numbers(column)) is not None:
        unreadable = np.isinf(values)
        values[unreadable] = np.nan
        return Parsed(values, unreadable)
    places, text = distinct(column)
    tidy = _tidy(text)
    point = decimal or _decimal_mark(tidy, in_doubt)
    group = "." if point == "," else ","
    grouped = pc.match_substring_regex(tidy, _GROUPED.format(group=group, point=point))
    tidy = pc.replace_substring(pc.if_else(grouped, pc.replace_substring(tidy, group, ""), tidy), point, ".")
    tidy = pc.if_else(pc.match_substring_regex(tidy, _PLAIN), tidy, None)
    values = tidy.cast(pa.float64()).to_numpy(zero_copy_only=False)
    values = np.where(np.isfinite(values), values, np.nan)
    return Parsed(values[places], (np.isnan(values) & ~missing(text))[places], "decimal commas" * (point == ","))


def _tidy(text: pa.Array) -> pa.Array:
    """Undo typography: full-width digits, spaces between thousands, currency signs, and accountants' negatives."""
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"[ '’](\d{3})\b| ?[$€£¥] ?", r"\1")
    return pc.replace_substring_regex(text, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")


def _decimal_mark(text: pa.Array, in_doubt: str) -> str:
    def votes(point: str, group: str) -> int:
        has_point = flags(pc.match_substring_regex(text, rf"^[-+]?[\d\{group}]*\{point}\d+([eE][-+]?\d+)?$"))
        may_be_group = flags(pc.match_substring_regex(text, _GROUPED.format(group=point, point=group)))
        return int((has_point & ~may_be_group).sum())

    points, commas = votes(".", ","), votes(",", ".")
    if points == commas:
        return in_doubt if flags(pc.match_substring_regex(text, r"\d,\d")).any() else "."
    return "," if commas > points else "."
