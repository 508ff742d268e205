"""Delimited text. Arrow parses it, with every field as text, so that no id is ever taken for a number."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from recsys.data.io.header import find_start, named_header
from recsys.data.io.table import FIRST_ROWS, MAX_LINE, MB, EmptyFileError, MalformedRow, Request, Table, column_names
from recsys.data.io.text import Text, line_blocks
from recsys.data.settings import Layout
from recsys.errors import RecsysError

# The earlier wins a tie: beside semicolons, commas are decimal marks.
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "::": "::", "|": "bars", " ": "spaces"}
MAX_MISFITS = 100_000

_UNIT_SEPARATOR = "\x1f"  # stands in for a delimiter of several characters, which Arrow does not take


class Dialect(NamedTuple):
    delimiter: str  # one character
    quoted: bool


def read_delimited(text: Text, name: str, request: Request, scratch: Path) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    head = _head(text.path)
    found = request.layout.delimiter or _find_delimiter(head, request)
    path, delimiter = _simplified(text.path, head, found, scratch)
    # Arrow is quicker where it need not look for quotes.
    dialect = Dialect(delimiter, quoted=text.has_quotes and request.layout.quoted and len(found) == 1)
    sample = _split(_head(path), *dialect)
    start, headed = find_start(sample, request)
    if not sample or not any(map(str.strip, sample[start])):
        raise EmptyFileError(f"{name} is empty. Check the export that wrote it.")
    skipped = start + headed
    width = _width(sample[start], sample[skipped:])
    header = sample[start] if headed else []
    names = column_names(header + [""] * (width - len(header)), name)
    body = [dict(zip(names, row, strict=False)) for row in sample[skipped:]]
    wanted = request.wanted(names, lambda one: pa.array([row.get(one) for row in body], pa.string()), headed)
    if len(sample) > skipped:
        parsed, malformed = _parse(path, name, names, wanted, dialect, skipped)
    else:
        parsed, malformed = pa.table({one: pa.array([], pa.string()) for one in wanted}), []
    last = skipped + len(parsed) + len(malformed)
    if dialect.quoted and last < _count_lines(path, name):
        _check_quotes(path, name, delimiter)
    rows = np.delete(np.arange(skipped + 1, last + 1, dtype=np.int32), [one.row - skipped - 1 for one in malformed])
    form = f"{text.encoding} text, separated by {DELIMITERS.get(found, repr(found))}"
    if start:
        form += f", from row {start + 1}"
    malformed = [one for one in malformed if one.text.strip(f'{delimiter} \t"`\x1a')]
    columns = dict(zip(wanted, parsed.columns, strict=True))
    return Table(
        name, form, names, columns, rows, headed, malformed, found=Layout(encoding=text.encoding)
    ).without_filler()


def _head(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return file.readlines(MB // 4)[: 2 * FIRST_ROWS]


def _split(lines: list[str], delimiter: str, quoted: bool = True) -> list[list[str]]:
    if len(delimiter) > 1:
        return [line.rstrip("\r\n").split(delimiter) for line in lines[:FIRST_ROWS]]
    rows = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    return list(islice(rows, FIRST_ROWS))


def _find_delimiter(head: list[str], request: Request) -> str:
    """The one that gives a header of known names, or else that splits the rows evenly into the most fields."""
    samples = {delimiter: _split(head, delimiter) for delimiter in DELIMITERS}
    for delimiter, rows in samples.items():
        header = named_header(rows, request)
        if header is None or len(rows[header]) == 1:
            continue
        if delimiter != " " or (sum(map(request.knows, rows[header])) > 1 and not request.knows("".join(rows[header]))):
            return delimiter
    lines = [line for line in head if line.strip()]
    if not lines or (request.knows(lines[0]) and not re.search(r"[,;|\t]|::", lines[0])):
        return ","  # a single column, whose values may hold anything
    widths = {delimiter: _even_width(rows) for delimiter, rows in samples.items() if delimiter != " "}
    widest = "\t" if widths["\t"] > 1 else max(widths, key=widths.__getitem__)  # no value holds a tab
    if widths[widest] > 1:
        return widest
    return " " if _even_width([line.split() for line in lines if re.search(r"\d", line)]) > 1 else ","


def _even_width(rows: list[list[str]]) -> int:
    """The number of fields that most rows have, if there is one."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return next((width for width, count in widths.items() if count > 0.7 * widths.total()), 0)


def _simplified(path: Path, head: list[str], delimiter: str, scratch: Path) -> tuple[Path, str]:
    """A file whose delimiter is one character with no padding, copied only if this one's is not."""
    text, mark = "".join(head), delimiter.encode()
    change: Callable[[bytes], bytes]
    if len(delimiter) > 1:
        change, delimiter = methodcaller("replace", mark, _UNIT_SEPARATOR.encode()), _UNIT_SEPARATOR
    elif delimiter == " " and re.search(r"(?m)^ |  | \r?$", text):
        change = partial(re.compile(rb'(?m)("[^"\n]*")|^ +|(?<! ) ++(?=\r?$)|( ) +').sub, rb"\1\2")
    elif delimiter != " " and f'{delimiter} "' in text:  # Arrow sees a quote only as a field's first character
        change = partial(re.compile(rb'("[^"]*")|(%s) +(?=")' % re.escape(mark)).sub, rb"\1\2")
    else:
        return path, delimiter
    with path.open("rb") as source, (copy := scratch / "simplified").open("wb") as target:
        while block := source.read(MB) + source.readline():
            target.write(change(block))
    return copy, delimiter


def _width(first: list[str], body: list[list[str]]) -> int:
    """The first row's number of fields, unless all the rest end in one more delimiter than it does."""
    body = [row for row in body if any(row)]
    return len(first) + (bool(body) and all(len(row) == len(first) + 1 and not row[-1].strip() for row in body))


def _parse(
    path: Path, name: str, names: list[str], wanted: list[str], dialect: Dialect, skipped: int
) -> tuple[pa.Table, list[MalformedRow]]:
    malformed: list[MalformedRow] = []

    def keep(row: arrow_csv.InvalidRow) -> str:
        malformed.append(MalformedRow(name, row.number, row.text.replace(_UNIT_SEPARATOR, "::")))
        return "skip" if len(malformed) <= MAX_MISFITS else "error"

    def parse(careful: bool) -> pa.Table:
        with pa.OSFile(str(path)) as file:
            return arrow_csv.read_csv(
                file,
                arrow_csv.ReadOptions(
                    use_threads=not careful, block_size=MAX_LINE, column_names=names, skip_rows_after_names=skipped
                ),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char='"' if dialect.quoted else False,
                    newlines_in_values=dialect.quoted,
                    ignore_empty_lines=False,
                    invalid_row_handler=keep if careful else None,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )

    # Only a reader on one thread knows the numbers of rows, so that is the second try.
    for careful in (False, True):
        with suppress(pa.ArrowInvalid):
            return parse(careful), malformed
    if len(malformed) > MAX_MISFITS:
        raise RecsysError(
            f"Over {MAX_MISFITS:,} rows of {name}, from row {malformed[0].row}, do not have {len(names)} fields. "
            "Quote the fields that hold the delimiter, or set delimiter under [input]."
        )
    _check_quotes(path, name, dialect.delimiter)
    raise RecsysError(f"{name} has a row longer than {MAX_LINE // MB} MB, the limit. Shorten its fields.")


def _count_lines(path: Path, name: str) -> int:
    return sum(block.count(b"\n") or block.count(b"\r") for block in line_blocks(path, name))


def _check_quotes(path: Path, name: str, delimiter: str) -> None:
    """Arrow lets a stray quote swallow the lines after it. A strict parser tells that from a multi-line field."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader, start = csv.reader(file, delimiter=delimiter, strict=True), 1
        while True:
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error:
                if reader.line_num > start:
                    raise RecsysError(
                        f"A quote in line {start} of {name} is never closed, and would swallow the lines after it. "
                        "Close it, or if quotes are ordinary characters there, set quoted = false under [input]."
                    ) from None
            start = reader.line_num + 1
