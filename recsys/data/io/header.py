"""Where a table starts among the first rows of a text file or a sheet, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from recsys.data.io.table import Request
from recsys.data.schema.names import ID_NAMES, key

MAX_PREAMBLE = 30

Row = Sequence[str]


class Start(NamedTuple):
    row: int  # from 0: the header, or the first row of data
    headed: bool


def find_start(rows: Sequence[Row], request: Request) -> Start:
    if request.layout.header is not False and (header := named_header(rows, request)) is not None:
        return Start(header, True)
    shapes = Counter((len(row), min(_filled(row), 2)) for row in rows if _filled(row))
    width, cells = max(shapes, key=lambda shape: (shapes[shape], shape), default=(0, 0))
    full = (n for n, row in enumerate(rows) if len(row) >= width and _filled(row) >= max(cells, 1))
    start = next((n for n in full if rows[n][0].partition(" ")[0] != "#"), 0)
    below = [row for row in rows[start + 1 :] if _filled(row)]
    headed = request.layout.header
    return Start(start, bool(rows) and _unlike_data(rows[start], below) if headed is None else headed)


def named_header(rows: Sequence[Row], request: Request) -> int | None:
    """The row with the most known names, if there is one above the data."""
    last = next((row for row in reversed(rows) if _filled(row)), ())
    best, most = None, 0
    for number, row in enumerate(rows[:MAX_PREAMBLE]):
        known = {key(cell) for cell in row if len(cell) < 80 and request.knows(cell)}
        names_an_id = bool(known & (ID_NAMES | set(map(key, request.names))))
        if any(map(_is_number, row)):
            if number == 0 and key(row[0]).endswith("id") and names_an_id:
                return 0  # numbered features, such as an embedding's
            if _pattern(row) == _pattern(last):
                break
        elif len(known) > most and (len(known) > 1 or (names_an_id and _tops_its_columns(rows, number))):
            best, most = number, len(known)
    return best


def _tops_its_columns(rows: Sequence[Row], number: int) -> bool:
    """One known name may be a mere value, such as `customer`. A header is as wide as its table, and unlike it."""
    row = rows[number]
    below = [other for other in rows[number + 1 :] if _filled(other) and other != row]
    above = rows[number - 1] if number else ()
    follows_data = _filled(above) >= _filled(row) and not re.match(r"# |```|sep=", above[0])
    fits = not below or any(len(other) == len(row) for other in below)
    recurs = any(cell.strip() and cell == value for other in below for cell, value in zip(row, other, strict=False))
    return fits and not follows_data and not recurs


def _unlike_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row of unknown words stands over columns of numbers or codes."""
    if not below or any(map(_is_number, row)):
        return False
    columns = [[other[n] for other in below if n < len(other) and other[n].strip()] for n in range(len(row))]
    columns = [column for cell, column in zip(row, columns, strict=True) if column and cell.strip()]
    if any(map(_has_digit, row)):
        return sum(sum(map(_is_number, column)) >= 0.9 * len(column) for column in columns) >= 2
    return len(row) > 1 and any(sum(map(_has_digit, column)) >= 0.9 * len(column) for column in columns)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _pattern(row: Row) -> list[bool]:
    return [_is_number(cell) for cell in row]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?", cell.strip()))


def _has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))
