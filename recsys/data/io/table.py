"""A table as it was found, whatever its source, before any column has a meaning."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.core.columns import Column, as_column, as_text, flags, is_text
from recsys.data.schema import contents
from recsys.data.schema.names import (
    USUAL_NAMES,
    candidates,
    is_date_part,
    key,
    may_be_rating,
    may_be_time,
    order_name,
    suggests_duration,
    suggests_rating,
)
from recsys.data.settings import Layout
from recsys.errors import RecsysError

MB = 2**20

MAX_LINE = 4 * MB
MAX_FIELD = 1 * MB
MAX_COLUMNS = 4096
MAX_CELLS = 50_000_000  # in a sheet, which is loaded as one rectangle
MAX_UNPACKED = 32 * 1024 * MB
MAX_RATIO = 200  # of unpacked to packed size; tables come to between 3 and 30
ALWAYS_UNPACKED = 64 * MB


def check_columns(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise RecsysError(
            f"{name} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep the columns you need; events take a row each, not a matrix of users by items."
        )


def check_unpacked(unpacked: int, packed: int, name: str) -> None:
    limit = min(MAX_UNPACKED, max(ALWAYS_UNPACKED, MAX_RATIO * packed))
    if unpacked > limit:
        raise RecsysError(
            f"{name} unpacks to more than {limit // MB:,} MB, the limit for an archive of its size. "
            "If you trust it, unpack it yourself and name the unpacked file."
        )


FIRST_ROWS = 200  # that show a table's layout


class EmptyFileError(RecsysError):
    """A file holds nothing, not even a header."""


@dataclass(frozen=True)
class Request:
    """What a caller knows of a table, and wants from it."""

    layout: Layout = field(default_factory=Layout)
    names: Collection[str] = ()  # names from the config, which mark a header as the usual ones do
    every_column: bool = False  # else a long column that has no role, such as a review's text, is never loaded
    needed: Collection[str] = ()  # if any are named, the parts of a folder may differ in their other columns
    earlier: Layout = field(default_factory=Layout)  # the encoding and sheet that the source had last time

    def knows(self, name: str) -> bool:
        return key(name) in USUAL_NAMES or key(name) in map(key, self.names)

    def wanted(self, names: Sequence[str], first_values: Callable[[str], Column], headed: bool = True) -> list[str]:
        """The columns to load: those with a known name, and those whose `first_values` could fill an empty role."""
        known = {name for name in names if self.knows(name)}
        if (
            self.every_column
            or not headed
            or not (candidates("item", names) or self.names or candidates("title", names))
        ):
            return list(names)
        empty = {role for role in ("time", "rating", "watch_time") if not candidates(role, names)}
        if not candidates("time", [name for name in names if key(name) != "time"]):
            empty.add("time")  # it may be only the time of day
        known.add(order_name(names) or "")
        return [name for name in names if name in known or _may_fill(empty, name, first_values(name))]


def _may_fill(roles: Collection[str], name: str, values: Column) -> bool:
    """Whether a column could have one of the roles. It errs towards yes: the whole column is judged later."""
    if pa.types.is_duration(values.type) or suggests_duration(name):
        return "watch_time" in roles
    if "time" in roles and may_be_time(name) and (is_date_part(name) or contents.holds_times(values)):
        return True
    if "rating" in roles and may_be_rating(name) and (numbers := contents.numbers(values)) is not None:
        return suggests_rating(name) or contents.on_scale(numbers, 0.5, 5)
    return False


class MalformedRow(NamedTuple):
    """A line of text with the wrong number of fields."""

    part: str
    row: int
    text: str


@dataclass(frozen=True)
class Table:
    name: str  # safe to show
    form: str  # in words
    names: list[str]  # of all columns, loaded or not
    columns: dict[str, Column]
    rows: Array  # int32: each row's number in its file, as a spreadsheet would show it
    headed: bool = True
    malformed: Sequence[MalformedRow] = ()
    parts: Sequence[tuple[str, int]] = ()  # where there are several: each one's name, and the rows up to its end
    found: Layout = field(default_factory=Layout)  # the encoding and sheet that it was read with

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            if is_text(column) and (pc.max(pc.binary_length(column)).as_py() or 0) > MAX_FIELD:
                index = int(flags(pc.greater(pc.binary_length(column), MAX_FIELD)).argmax())
                raise RecsysError(
                    f"In {self.place(index)}, {name} is longer than {MAX_FIELD // MB} MB, the limit for a field. "
                    "Shorten it, or look there for a quote that is never closed."
                )

    @classmethod
    def of(cls, name: str, form: str, names: list[str], columns: dict[str, Column], headed: bool = True) -> Self:
        """With rows numbered from 1."""
        count = len(next(iter(columns.values()), ()))
        return cls(name, form, names, columns, np.arange(1, count + 1, dtype=np.int32), headed)

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, index: int) -> str:
        return next((name for name, end in self.parts if index < end), self.name)

    def place(self, index: int) -> str:
        return f"row {self.rows[index]} of {self.part(index)}"

    def without_filler(self) -> Self:
        """Without empty rows, and without the header where joining files has repeated it."""
        empty = self._rows_where(lambda _, column: pc.or_(pc.equal(column, ""), pc.ascii_is_space(column)))
        filler = empty | self._rows_where(lambda name, column: pc.equal(column, name)) if self.headed else empty
        if not filler.any():
            return self
        kept = pa.array(~filler)
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[~filler])

    def _rows_where(self, test: Callable[[str, Column], Column]) -> Array:
        """The rows in which every column passes. Nearly always the first column settles it."""
        found = np.ones(len(self), bool)
        for name, column in self.columns.items():
            if found.any():
                found &= flags(test(name, column))
        return found


def column_names(header: Sequence[object], table: str) -> list[str]:
    """A distinct name for each column. One that has none is called by its position."""
    check_columns(len(header), table)
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()) or f"column{position}"
        while name in names:
            name += f" ({position})"
        names[name] = None
    return list(names)


def from_frame(frame: pd.DataFrame, request: Request) -> Table:
    name, headed = "the DataFrame", list(frame.columns) != list(range(frame.shape[1]))
    if headed and (levels := [level for level in frame.index.names if level is not None and level not in frame]):
        frame = frame.reset_index(levels)
    names = column_names(list(frame.columns) if headed else [""] * frame.shape[1], name)
    wanted = request.wanted(names, lambda one: as_column(frame.iloc[:FIRST_ROWS, names.index(one)]), headed)
    columns = {one: as_column(frame.iloc[:, names.index(one)]) for one in wanted}
    return Table.of(name, "DataFrame", names, columns, headed)


def joined(parts: Sequence[Table], name: str, request: Request) -> Table:
    """The parts of a folder as one table. The columns that matter may differ in order and type, but not in name."""

    def matters(column: str) -> bool:
        if request.needed:
            return key(column) in map(key, request.needed)
        return request.every_column or not first.headed or request.knows(column)

    first = parts[0]
    shared = [column for column in first.columns if all(column in part.columns for part in parts)]
    for part in parts:
        if not shared or set(filter(matters, part.columns)) != set(filter(matters, first.columns)):
            raise RecsysError(
                f"{name} holds different tables: {first.name} has {listed(first.names)}, and {part.name} has "
                f"{listed(part.names)}. Name one file, or a glob such as part-*.csv."
            )
    ends = np.cumsum([len(part) for part in parts]).tolist()
    return Table(
        name,
        f"{len(parts)} parts: {first.form}",
        first.names,
        {one: chained([part.columns[one] for part in parts]) for one in shared},
        np.concatenate([part.rows for part in parts]),
        first.headed,
        [misfit for part in parts for misfit in part.malformed],
        [(part.name, end) for part, end in zip(parts, ends, strict=True)],
        first.found,
    )


def chained(columns: Sequence[Column]) -> pa.ChunkedArray:
    """Columns one after another. If their types differ, they become text."""
    types = {column.type for column in columns} - {pa.null()}
    if len(types) == 1:
        columns = [column.cast(*types) for column in columns]
    else:
        types, columns = {pa.string()}, [as_text(column) for column in columns]
    return pa.chunked_array([chunk for column in columns for chunk in getattr(column, "chunks", [column])], *types)


def listed(values: Sequence[object], most: int = 12) -> str:
    """Some values for a message, short and with no control characters."""
    shown = [repr(str(value)[:60])[1:-1] for value in values[:most]]
    return ", ".join(shown) + (f" and {len(values) - most:,} more" if len(values) > most else "")
