"""Text files: their encoding, their delimiter and their rows. Every field is read as text, so ids stay exact."""

import codecs
import csv
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from recsys.data.io.table import (
    MB,
    SAMPLE_ROWS,
    EmptyFileError,
    MalformedRow,
    Table,
    TableRequest,
    column_names,
    find_start,
    named_header,
)
from recsys.data.settings import Layout
from recsys.errors import RecsysError

MAX_LINE = 4 * MB
MAX_MALFORMED = 100_000
# The earlier wins a tie: beside semicolons, commas are decimal marks.
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "::": "::", "|": "bars", " ": "spaces"}
WESTERN = "cp1252"

_UNIT_SEPARATOR = "\x1f"  # stands in for a delimiter of several characters, which Arrow does not take

logger = logging.getLogger(__name__)


class TextFile(NamedTuple):
    """A file in UTF-8, with no NUL."""

    path: Path
    name: str  # of the original, for messages
    encoding: str  # of the original
    has_quotes: bool


def as_utf8(path: Path, name: str, request: TableRequest, scratch: Path) -> TextFile:
    """The file itself if it is in UTF-8, or else a recoded copy in the folder `scratch`.

    Raises:
        RecsysError: The encoding is unknown, the file is not all in it, or a line is too long.
    """
    with suppress(UnicodeError):
        marks = {mark for block in _blocks(path, name) for mark in '"\0' if mark in block}
        if "\0" not in marks:  # Latin letters in UTF-16 are valid UTF-8, with a NUL beside each
            return TextFile(path, name, "utf-8", '"' in marks)
    encoding, errors = _choose_codec(path, name, request)
    try:
        with (scratch / "recoded").open("wb") as copy:
            copy.writelines(block.replace("\0", "").encode() for block in _blocks(path, name, encoding, errors))
    except UnicodeError:
        raise RecsysError(
            f"{name} is not all in {encoding}: see line {_first_bad_line(path, encoding)}. "
            "Save it as UTF-8, or set encoding under [input]."
        ) from None
    return as_utf8(scratch / "recoded", name, request, scratch)._replace(encoding=encoding)


def _blocks(path: Path, name: str, encoding: str = "utf-8", errors: str = "strict") -> Iterator[str]:
    """The text of a file, in pieces that end where a line does."""
    with path.open(encoding=encoding, errors=errors, newline="") as file:
        while block := file.read(MB):
            line_start = max(block.rfind("\n"), block.rfind("\r")) + 1
            block += file.readline(MAX_LINE + 1)
            if len(block[line_start:].rstrip("\r\n")) > MAX_LINE:
                raise RecsysError(
                    f"{name} has a line longer than {MAX_LINE // MB} MB, the limit. "
                    "Check that it is a table, with one row to a line."
                )
            yield block


def _choose_codec(path: Path, name: str, request: TableRequest) -> tuple[str, str]:
    """The encoding of a file that is not valid UTF-8, and the handler for its decoding errors.

    charset-normalizer alone takes UTF-8 with one stray byte for another encoding, which would change ids.
    """
    mostly_utf8, has_utf8_letters = _signs_of_utf8(path, name)
    encoding = request.layout.encoding or (WESTERN if mostly_utf8 else _detect_encoding(path, name, request))
    if not (mostly_utf8 or (has_utf8_letters and encoding == WESTERN)):
        return encoding, "strict"
    line = _first_bad_line(path)
    if encoding != WESTERN:
        raise RecsysError(
            f"{name} is not all in utf-8: line {line} is in another encoding. "
            "Correct that line, or save the whole file in one encoding."
        )
    logger.warning("%s is in UTF-8, but for some bytes from line %s on, which are read as Western text.", name, line)
    codecs.register_error("recsys.western", _as_western)
    return "utf-8", "recsys.western"


def _as_western(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode(WESTERN, errors="replace"), error.end


def _signs_of_utf8(path: Path, name: str) -> tuple[bool, bool]:
    """Whether most of the text beyond ASCII is UTF-8, and whether any Latin letter or punctuation plainly is."""
    valid, invalid, latin = 0, 0, False
    for block in _blocks(path, name, errors="surrogateescape"):
        if "\0" in block and block.count("\0") > len(block.encode(errors="replace")) // 100:  # UTF-16
            return False, False
        if not block.isascii():
            text = block.encode(errors="ignore").decode()
            valid += len(text) - len(text.encode("ascii", errors="ignore"))
            invalid += len(block) - len(text)
            latin = latin or bool(re.search("[\x80-\u017f\u2010-\u2026]", text))
    return invalid > 0 and (valid >= invalid if latin else valid > invalid), latin


def _detect_encoding(path: Path, name: str, request: TableRequest) -> str:
    from charset_normalizer import from_path

    # Only one code page: given several, the detector takes French or Spanish for Central European text.
    match = from_path(path, cp_isolation=["utf_8", "utf_16", "utf_16_le", "utf_16_be", WESTERN]).best()
    if match is None and request.earlier.encoding != WESTERN:
        raise RecsysError(
            f"{name} is not text in UTF-8 (see line {_first_bad_line(path)}), UTF-16 or the Western code page, nor "
            "Parquet or a workbook. Save it as CSV in UTF-8, or name its code page under [input], as in "
            'encoding = "cp1251".'
        )
    encoding = WESTERN if match is None else match.encoding.replace("_", "-")
    if encoding == WESTERN:
        logger.info("%s is not in UTF-8, so it is read as Western text. If it is not, set its encoding.", name)
    return encoding


def _first_bad_line(path: Path, encoding: str = "utf-8") -> int:
    with suppress(UnicodeError), path.open(encoding=encoding, errors="replace") as file:
        return next((number for number, line in enumerate(file, 1) if "\N{REPLACEMENT CHARACTER}" in line), 1)
    return 1


def read_delimited(text: TextFile, request: TableRequest, scratch: Path) -> Table:
    """Read delimited text. Rows with the wrong number of fields are kept apart, in the table's `malformed`.

    Raises:
        RecsysError: The file is empty, a quote is never closed, or the rows are past a limit.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))
    written = request.layout.delimiter or _detect_delimiter(_head(text), request)
    text, delimiter = _normalise_delimiter(text, written, scratch)
    quoted = text.has_quotes and request.layout.quoted and len(written) == 1  # Arrow is quicker with no quotes
    sample = _split(_head(text), delimiter, quoted)
    start, headed = find_start(sample, request)
    if not sample or not any(map(str.strip, sample[start])):
        raise EmptyFileError(f"{text.name} is empty. Check the export that wrote it.")
    skipped = start + 1 if headed else start
    names = _names(sample[start] if headed else [""] * len(sample[start]), sample[skipped:], text.name)
    records = [dict(zip(names, row, strict=False)) for row in sample[skipped:]]
    loaded = request.to_load(names, lambda one: pa.array([row.get(one) for row in records], pa.string()), headed)
    if records:
        parsed, malformed = _parse(text, names, loaded, delimiter, quoted, skipped)
    else:
        parsed, malformed = pa.table({one: pa.array([], pa.string()) for one in loaded}), []
    last = skipped + len(parsed) + len(malformed)
    lines = (block.count("\n") or block.count("\r") for block in _blocks(text.path, text.name))
    if quoted and last < sum(lines):  # some row spans several lines
        _check_quotes(text, delimiter)
    rows = np.delete(np.arange(skipped + 1, last + 1, dtype=np.int32), [one.row - skipped - 1 for one in malformed])
    malformed = [one for one in malformed if one.text.strip(f'{delimiter} \t"`\x1a')]  # the others are only filler
    form = f"{text.encoding} text, separated by {DELIMITERS.get(written, repr(written))}"
    if start:
        form += f", from row {start + 1}"
    columns = dict(zip(loaded, parsed.columns, strict=True))
    table = Table(text.name, form, names, columns, rows, headed, malformed, found=Layout(encoding=text.encoding))
    return table.without_filler()


def _head(text: TextFile) -> list[str]:
    with text.path.open(encoding="utf-8-sig", newline="") as file:
        return file.readlines(MB // 4)[: 2 * SAMPLE_ROWS]


def _split(lines: list[str], delimiter: str, quoted: bool = True) -> list[list[str]]:
    if len(delimiter) > 1:
        return [line.rstrip("\r\n").split(delimiter) for line in lines[:SAMPLE_ROWS]]
    rows = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    return list(islice(rows, SAMPLE_ROWS))


def _names(header: list[str], rows: list[list[str]], name: str) -> list[str]:
    """The columns' names, with one more if every row but the header ends in a delimiter."""
    rows = [row for row in rows if any(row)]
    if rows and all(len(row) == len(header) + 1 and not row[-1].strip() for row in rows):
        return column_names([*header, ""], name)
    return column_names(header, name)


def _detect_delimiter(head: list[str], request: TableRequest) -> str:
    """The delimiter that gives a header of known names, or else that splits the rows evenly into the most fields.

    DuckDB's, CleverCSV's and Python's sniffers never find `::`, and miss spaces or split a lone column at them.
    """
    samples = {delimiter: _split(head, delimiter) for delimiter in DELIMITERS}
    for delimiter, rows in samples.items():
        index = named_header(rows, request)
        header = [] if index is None else rows[index]
        if delimiter == " " and (sum(map(request.knows, header)) < 2 or request.knows("".join(header))):
            continue  # the words of one name, such as "customer id"
        if len(header) > 1:
            return delimiter
    lines = [line for line in head if line.strip()]
    if not lines or (request.knows(lines[0]) and not re.search(r"[,;|\t]|::", lines[0])):
        return ","  # a single column, whose values may hold anything
    widths = {delimiter: _usual_width(rows) for delimiter, rows in samples.items() if delimiter != " "}
    widest = "\t" if widths["\t"] > 1 else max(widths, key=widths.__getitem__)  # no value holds a tab
    if widths[widest] > 1:
        return widest
    return " " if _usual_width([line.split() for line in lines if re.search(r"\d", line)]) > 1 else ","


def _usual_width(rows: list[list[str]]) -> int:
    """The number of fields that most rows have, or 0."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return next((width for width, count in widths.items() if count > 0.7 * widths.total()), 0)


def _normalise_delimiter(text: TextFile, delimiter: str, scratch: Path) -> tuple[TextFile, str]:
    """The file, or a copy if need be, with a delimiter that Arrow takes: one character, with no padding."""
    head = "".join(_head(text))
    rewrite: Callable[[bytes], bytes]
    if len(delimiter) > 1:
        rewrite = methodcaller("replace", delimiter.encode(), _UNIT_SEPARATOR.encode())
        delimiter = _UNIT_SEPARATOR
    elif delimiter == " " and re.search(r"(?m)^ |  | \r?$", head):  # aligned columns
        rewrite = partial(re.compile(rb'(?m)("[^"\n]*")|^ +|(?<! ) ++(?=\r?$)|( ) +').sub, rb"\1\2")
    elif delimiter != " " and f'{delimiter} "' in head:  # Arrow sees a quote only as a field's first character
        rewrite = partial(re.compile(rb'("[^"]*")|(%s) +(?=")' % re.escape(delimiter.encode())).sub, rb"\1\2")
    else:
        return text, delimiter
    with text.path.open("rb") as source, (scratch / "normalised").open("wb") as copy:
        while block := source.read(MB) + source.readline():
            copy.write(rewrite(block))
    return text._replace(path=scratch / "normalised"), delimiter


def _parse(
    text: TextFile, names: list[str], loaded: list[str], delimiter: str, quoted: bool, skipped: int
) -> tuple[pa.Table, list[MalformedRow]]:
    malformed: list[MalformedRow] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        malformed.append(MalformedRow(text.name, row.number, row.text.replace(_UNIT_SEPARATOR, "::")))
        return "skip" if len(malformed) <= MAX_MALFORMED else "error"

    read = arrow_csv.ReadOptions(block_size=MAX_LINE, column_names=names, skip_rows_after_names=skipped)
    parse = arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted, ignore_empty_lines=False)
    parse.quote_char = '"' if quoted else False
    types = dict.fromkeys(loaded, pa.string())
    convert = arrow_csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=loaded)
    for _ in range(2):
        with suppress(pa.ArrowInvalid), pa.OSFile(str(text.path)) as file:
            return arrow_csv.read_csv(file, read, parse, convert), malformed
        # Only a reader on one thread knows the numbers of malformed rows, so that is the second try.
        read.use_threads = False
        parse.invalid_row_handler = set_aside
    if len(malformed) > MAX_MALFORMED:
        raise RecsysError(
            f"Over {MAX_MALFORMED:,} rows of {text.name}, from row {malformed[0].row}, do not have {len(names)} "
            "fields. Quote the fields that hold the delimiter, or set delimiter under [input]."
        )
    _check_quotes(text, delimiter)
    raise RecsysError(f"{text.name} has a row longer than {MAX_LINE // MB} MB, the limit. Shorten its fields.")


def _check_quotes(text: TextFile, delimiter: str) -> None:
    """Refuse a stray quote, which Arrow lets swallow lines. A strict parser tells it from a multi-line field."""
    with text.path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, strict=True)
        while True:
            start = reader.line_num + 1
            try:
                if next(reader, None) is None:
                    return
            except csv.Error:
                if reader.line_num > start:
                    raise RecsysError(
                        f"A quote in line {start} of {text.name} is never closed, and would swallow the lines after "
                        "it. Close it, or if quotes are ordinary characters there, set quoted = false under [input]."
                    ) from None
