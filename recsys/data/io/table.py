"""A table as it was found in any source, before its columns have roles, and the search for its header."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Indices, Mask
from recsys.core.columns import Column, as_column, as_text, flags, is_text
from recsys.data.io import name_hints, value_hints
from recsys.data.io.name_hints import ID_NAMES, USUAL_NAMES, best_names, key
from recsys.data.settings import Layout
from recsys.errors import RecsysError

MB = 2**20
MAX_FIELD = 1 * MB
MAX_COLUMNS = 4096
MAX_PREAMBLE = 30  # rows above a header
SAMPLE_ROWS = 200  # the first rows, from which a table's layout is detected

Row = Sequence[str]


class EmptyFileError(RecsysError):
    """A file holds nothing, not even a header."""


@dataclass(frozen=True)
class TableRequest:
    """What a caller knows about a table, and which of its columns it needs."""

    layout: Layout = field(default_factory=Layout)
    names: Collection[str] = ()  # column names from the config, which mark a header as the usual ones do
    every_column: bool = False  # if false, a column that can have no role, such as a review's text, is not loaded
    needed: Collection[str] = ()  # if any are named, the parts of a folder may differ in their other columns
    earlier: Layout = field(default_factory=Layout)  # the encoding and sheet that the source had last time

    def knows(self, name: str) -> bool:
        """Whether a column's name is a usual one, or one from the config."""
        return key(name) in USUAL_NAMES or key(name) in map(key, self.names)

    def to_load(self, names: Sequence[str], first_values: Callable[[str], Column], headed: bool = True) -> list[str]:
        """The columns to load: those with a known name, and those whose `first_values` could fill an empty role."""
        names_suffice = headed and (self.names or best_names("item", names) or best_names("title", names))
        if self.every_column or not names_suffice:
            return list(names)
        empty = {role for role in ("time", "rating", "watch_time") if not best_names(role, names)}
        if not best_names("time", [name for name in names if key(name) != "time"]):
            empty.add("time")  # a column called "time" may hold only the time of day
        known = {name_hints.order_name(names), *filter(self.knows, names)}
        return [name for name in names if name in known or _may_fill(empty, name, first_values(name))]


def _may_fill(roles: Collection[str], name: str, values: Column) -> bool:
    """Whether a column could have one of the roles. It errs towards yes: the whole column is judged later."""
    if pa.types.is_duration(values.type) or name_hints.suggests_duration(name):
        return "watch_time" in roles
    may_be_time = "time" in roles and name_hints.may_be_time(name)
    if may_be_time and (name_hints.is_date_part(name) or value_hints.holds_times(values)):
        return True
    if "rating" in roles and name_hints.may_be_rating(name):
        numbers = value_hints.numbers(values)
        return numbers is not None and (name_hints.suggests_rating(name) or value_hints.on_scale(numbers, 0.5, 5))
    return False


class MalformedRow(NamedTuple):
    """A line of text with the wrong number of fields."""

    part: str
    row: int
    text: str


@dataclass(frozen=True)
class Table:
    """The loaded columns of a source, and where each row came from. A field over `MAX_FIELD` is a RecsysError."""

    name: str  # safe to show: it holds no password
    form: str  # the format in words, for messages
    names: list[str]  # of all columns, loaded or not
    columns: dict[str, Column]
    rows: Indices  # each row's number in its file, as a spreadsheet would show it
    headed: bool = True
    malformed: Sequence[MalformedRow] = ()
    parts: Sequence[tuple[str, int]] = ()  # for several files: each one's name, and the count of rows up to its end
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
        """A table whose rows are numbered from 1."""
        count = len(next(iter(columns.values()), ()))
        return cls(name, form, names, columns, np.arange(1, count + 1, dtype=np.int32), headed)

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, index: int) -> str:
        """The name of the file that holds the row at an index."""
        return next((name for name, end in self.parts if index < end), self.name)

    def place(self, index: int) -> str:
        """Where the row at an index lies, in words."""
        return f"row {self.rows[index]} of {self.part(index)}"

    def without_filler(self) -> Self:
        """The table without empty rows, and without copies of its header, as concatenated files have."""
        filler = self._rows_where(lambda _, column: pc.or_(pc.equal(column, ""), pc.ascii_is_space(column)))
        if self.headed:
            filler |= self._rows_where(lambda name, column: pc.equal(column, name))
        if not filler.any():
            return self
        kept = pa.array(~filler)
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[~filler])

    def _rows_where(self, test: Callable[[str, Column], Column]) -> Mask:
        passed = np.ones(len(self), bool)
        for name, column in self.columns.items():
            if passed.any():  # nearly always the first column settles it
                passed &= flags(test(name, column))
        return passed


def from_frame(frame: pd.DataFrame, request: TableRequest) -> Table:
    """A DataFrame as a table. Named index levels are columns, and pandas' default labels count as no header."""
    headed = list(frame.columns) != list(range(frame.shape[1]))
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    if headed and levels:
        frame = frame.reset_index(levels)
    names = column_names(list(frame.columns) if headed else [""] * frame.shape[1], "the DataFrame")
    loaded = request.to_load(names, lambda one: as_column(frame.iloc[:SAMPLE_ROWS, names.index(one)]), headed)
    columns = {one: as_column(frame.iloc[:, names.index(one)]) for one in loaded}
    return Table.of("the DataFrame", "DataFrame", names, columns, headed)


def column_names(header: Sequence[object], table: str) -> list[str]:
    """A distinct name for each cell of a header. A column with none is called by its position, such as `column3`."""
    if len(header) > MAX_COLUMNS:
        raise RecsysError(
            f"{table} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep the columns you need; events take a row each, not a matrix of users by items."
        )
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()) or f"column{position}"
        while name in names:
            name += f" ({position})"
        names[name] = None
    return list(names)


def concatenate(columns: Sequence[Column]) -> pa.ChunkedArray:
    """Columns one after another. If their types differ, they become text."""
    types = {column.type for column in columns} - {pa.null()}
    if len(types) != 1:
        return concatenate([pa.array([], pa.string()), *map(as_text, columns)])
    return pa.concat_tables(pa.table({"": column.cast(*types)}) for column in columns)[0]


def listed(values: Sequence[object], most: int = 12) -> str:
    """The first values for a message, cut short and with no control characters."""
    shown = [repr(str(value)[:60])[1:-1] for value in values[:most]]
    return ", ".join(shown) + (f" and {len(values) - most:,} more" if len(values) > most else "")


def find_start(rows: Sequence[Row], request: TableRequest) -> tuple[int, bool]:
    """The index of a table's first row among those of a text file or a sheet, and whether that row is a header.

    DuckDB's, CleverCSV's and Python's sniffers know no column names, and often take a row of data for a header.
    """
    header = named_header(rows, request)
    if header is not None and request.layout.header is not False:
        return header, True
    # Titles and comments are narrower or emptier than the commonest row.
    shapes = Counter((len(row), min(_filled(row), 2)) for row in rows if _filled(row))
    width, filled = max(shapes, key=lambda shape: (shapes[shape], shape), default=(0, 1))
    full = (n for n, row in enumerate(rows) if len(row) >= width and _filled(row) >= filled)
    start = next((n for n in full if rows[n][0].partition(" ")[0] != "#"), 0)
    if request.layout.header is not None:
        return start, request.layout.header
    below = [row for row in rows[start + 1 :] if _filled(row)]
    return start, bool(below) and _unlike_data(rows[start], below)


def named_header(rows: Sequence[Row], request: TableRequest) -> int | None:
    """The index of the row above the data that has the most known column names, or None."""
    last = next((row for row in reversed(rows) if _filled(row)), ())
    best, most = None, 0
    for index, row in enumerate(rows[:MAX_PREAMBLE]):
        known = {key(cell) for cell in row if len(cell) < 80 and request.knows(cell)}
        names_an_id = bool(known & (ID_NAMES | set(map(key, request.names))))
        if any(map(_is_number, row)):
            if index == 0 and key(row[0]).endswith("id") and names_an_id:
                return 0  # numbered features, such as an embedding's
            if list(map(_is_number, row)) == list(map(_is_number, last)):
                break  # the data has begun
        elif len(known) > most and (len(known) > 1 or (names_an_id and _heads_its_columns(rows, index))):
            best, most = index, len(known)
    return best


def _heads_its_columns(rows: Sequence[Row], index: int) -> bool:
    """Whether a row with one known name, which may be a mere value such as `customer`, is placed like a header."""
    row = rows[index]
    below = [other for other in rows[index + 1 :] if _filled(other) and other != row]
    above = rows[index - 1] if index else ()
    follows_data = _filled(above) >= _filled(row) and not re.match(r"# |```|sep=", above[0])
    fits = not below or any(len(other) == len(row) for other in below)
    recurs = any(cell.strip() and cell == value for other in below for cell, value in zip(row, other, strict=False))
    return fits and not follows_data and not recurs


def _unlike_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row of unknown words stands over columns of numbers or codes."""
    if any(map(_is_number, row)):
        return False
    columns = [[other[n] for other in below if n < len(other) and other[n].strip()] for n in range(len(row))]
    columns = [column for cell, column in zip(row, columns, strict=True) if column and cell.strip()]
    if any(map(_has_digit, row)):
        return sum(sum(map(_is_number, column)) >= 0.9 * len(column) for column in columns) >= 2
    return len(row) > 1 and any(sum(map(_has_digit, column)) >= 0.9 * len(column) for column in columns)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?", cell.strip()))


def _has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))
