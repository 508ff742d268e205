"""A sheet of an Excel workbook."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recsys.core.columns import spell
from recsys.data.io.header import find_start, named_header
from recsys.data.io.table import (
    FIRST_ROWS,
    MAX_CELLS,
    EmptyFileError,
    Request,
    Table,
    check_unpacked,
    column_names,
    listed,
)
from recsys.data.settings import Layout
from recsys.errors import RecsysError

MAX_EXACT = 1e15  # a spreadsheet keeps 15 digits of a number

Cells = list[list[Any]]


def read_workbook(path: Path, name: str, request: Request) -> Table:
    sheet, cells = _choose(_sheets(path, name, request.layout.sheet), name, request)
    sample = _sample(cells)
    start, headed = find_start(sample, request)
    body = cells[start + headed :]
    used = [n for n, cell in enumerate(sample[start]) if cell or any(row[n] != "" for row in body)]
    names = column_names([sample[start][n] if headed else "" for n in used], name)
    places = dict(zip(names, used, strict=True))
    wanted = request.wanted(names, lambda one: _column(body[:FIRST_ROWS], places[one]), headed)
    columns = {one: _column(body, places[one]) for one in wanted}
    rows = np.arange(len(cells) - len(body) + 1, len(cells) + 1, dtype=np.int32)
    return Table(
        name, f"workbook, sheet {sheet}", names, columns, rows, headed, found=Layout(sheet=sheet)
    ).without_filler()


def _sheets(path: Path, name: str, only: str | None) -> dict[str, Cells]:
    from python_calamine import CalamineError, CalamineWorkbook

    content = None
    if zipfile.is_zipfile(path):
        _check_size(path, name)
        content = _with_text_protected(path)
    try:
        with content or path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if only is not None and only not in book.sheet_names:
                raise RecsysError(f"{name} has no sheet {only!r}. Set sheet to one of: {listed(book.sheet_names)}.")
            chosen = book.sheet_names if only is None else [only]
            sheets = {one: book.get_sheet_by_name(one, load_merged_cells=False) for one in chosen}
            return {one: sheet.to_python(skip_empty_area=False) for one, sheet in sheets.items()}
    except CalamineError as error:
        raise RecsysError(f"Cannot read the workbook {name}: {listed([error])}. Save it again, or as CSV.") from None


def _check_size(path: Path, name: str) -> None:
    """One stray cell in a far corner would make a rectangle larger than memory."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(sum(one.file_size for one in archive.infolist()), path.stat().st_size, name)
        for sheet in (one for one in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", one)):
            content = archive.read(sheet)
            letters = set(re.findall(rb'c r="([A-Z]{1,3})\d', content))
            width = max((sum((code - 64) * 26**n for n, code in enumerate(one[::-1])) for one in letters), default=0)
            height = max(map(int, re.findall(rb'row r="(\d{1,9})"', content)), default=0)
            if width * height > MAX_CELLS:
                raise RecsysError(
                    f"A sheet of {name} spans {height:,} rows by {width:,} columns, and the limit is {MAX_CELLS:,} "
                    "cells. Delete the stray rows and columns, or save the table as CSV."
                )


def _with_text_protected(path: Path) -> io.BytesIO | None:
    """A copy of the workbook in which the like of `_x0041_` stays as written; None if it holds no such text.

    The format writes control characters so, and the reader undoes that for any character. But no program escapes a
    printable one, while several, such as openpyxl, fail to escape text that looks like an escape.
    """

    def protect(found: re.Match[bytes]) -> bytes:
        character = chr(int(found[1], 16))
        return b"_x005F" + found[0] if character.isprintable() and character != "_" else found[0]

    with zipfile.ZipFile(path) as archive:
        changed = {}
        for part in archive.namelist():
            if re.fullmatch(r"xl/(worksheets/[^/]+|sharedStrings)\.xml", part):
                content = archive.read(part)
                if (protected := re.sub(rb"_x([0-9A-Fa-f]{4})_", protect, content)) != content:
                    changed[part] = protected
        if not changed:
            return None
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
            for part in archive.namelist():
                copy.writestr(part, changed.get(part) or archive.read(part))
    buffer.seek(0)
    return buffer


def _choose(sheets: dict[str, Cells], name: str, request: Request) -> tuple[str, Cells]:
    """The sheet that was read last time, or else the one with cells whose header has the most known names."""
    known = {}
    for sheet, cells in sheets.items():
        if any(cell != "" for row in cells for cell in row):
            header = named_header(sample := _sample(cells), request)
            known[sheet] = 0 if header is None else sum(map(request.knows, sample[header]))
    if request.earlier.sheet and known.get(request.earlier.sheet):
        return request.earlier.sheet, sheets[request.earlier.sheet]
    best = [sheet for sheet in known if known[sheet] == max(known.values())]
    if not best:
        raise EmptyFileError(f"{name} is empty. Check the export that wrote it.")
    if len(best) > 1:
        raise RecsysError(f"{name} has several tables. Set sheet under [input] to one of: {listed(best)}.")
    return best[0], sheets[best[0]]


def _column(cells: Cells, place: int) -> pa.Array:
    return pa.array([_text(row[place]) for row in cells], pa.string())


def _sample(cells: Cells) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in cells[:FIRST_ROWS]]


def _text(cell: object) -> str:
    return f"{cell:.14E}" if isinstance(cell, int | float) and abs(cell) >= MAX_EXACT else spell(cell) or ""
