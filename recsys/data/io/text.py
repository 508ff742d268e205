"""Bytes into UTF-8, with a bound on the length of a line."""

import codecs
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from recsys.data.io.table import MAX_LINE, MB
from recsys.errors import RecsysError

# Only one code page: given several, the detector takes French or Spanish for Central European text.
WESTERN = "cp1252"
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", WESTERN]

_WESTERN_FALLBACK = "recsys.western"  # the name of a handler for decoding errors
_LATIN_IN_UTF8 = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2\x80[\x90-\xa6]")  # as Western text, the like of Ã¼

logger = logging.getLogger(__name__)


class Text(NamedTuple):
    path: Path  # in UTF-8, with no NUL
    encoding: str  # of the original
    has_quotes: bool


def as_utf8(path: Path, name: str, scratch: Path, encoding: str | None = None, earlier: str | None = None) -> Text:
    """The file itself if it is in UTF-8, or else a recoded copy.

    Args:
        path: The file.
        name: What to call it in messages.
        scratch: A folder for the copy.
        encoding: That of a file that is not in UTF-8; None to detect it.
        earlier: The encoding that the source had last time.

    Raises:
        RecsysError: The encoding is unknown, or the file is not all in it.
    """
    has_quotes = False
    for block in line_blocks(path, name):
        if not _is_utf8(block):
            encoding = _recode(path, name, copy := scratch / "recoded", encoding, earlier)
            return as_utf8(copy, name, scratch)._replace(encoding=encoding)
        has_quotes |= b'"' in block
    return Text(path, "utf-8", has_quotes)


def line_blocks(path: Path, name: str) -> Iterator[bytes]:
    """Pieces of the file that end where a line does."""
    with path.open("rb") as file:
        rest = b""
        while block := file.read(MB):
            first = min((at for end in (b"\n", b"\r") if (at := block.find(end)) >= 0), default=len(block))
            if len(rest) + first > MAX_LINE:
                raise RecsysError(
                    f"{name} has a line longer than {MAX_LINE // MB} MB, the limit. "
                    "Check that it is a table, with one row to a line."
                )
            if end := max(block.rfind(b"\n"), block.rfind(b"\r")) + 1:
                yield rest + block[:end]
                rest = b""
            rest += block[end:]
        yield rest


def _is_utf8(block: bytes) -> bool:
    """Latin letters in UTF-16 would be valid too, with a NUL beside each."""
    return b"\0" not in block and (block.isascii() or block.decode(errors="ignore").encode() == block)


def _recode(path: Path, name: str, copy: Path, encoding: str | None, earlier: str | None) -> str:
    """Write a copy in UTF-8, and return the encoding of the original."""
    mostly_utf8, some_utf8 = _signs_of_utf8(path, name)
    if mostly_utf8 and encoding not in (None, WESTERN):
        raise RecsysError(
            f"{name} is not all in utf-8: line {_first_bad_line(path, 'utf-8')} is in another encoding. "
            "Correct that line, or save the whole file in one encoding."
        )
    encoding = WESTERN if mostly_utf8 else encoding or _detect(path, name, earlier)
    errors = "strict"
    if encoding == WESTERN and (mostly_utf8 or some_utf8):
        line = _first_bad_line(path, "utf-8")
        logger.warning(
            "%s is in UTF-8, but for some bytes from line %s on, which are read as Western text.", name, line
        )
        encoding, errors = "utf-8", _WESTERN_FALLBACK
    try:
        with path.open(encoding=encoding, errors=errors, newline="") as source, copy.open("wb") as target:
            while block := source.read(MB):
                target.write(block.replace("\0", "").encode())
    except UnicodeError:
        raise RecsysError(
            f"{name} is not all in {encoding}: see line {_first_bad_line(path, encoding)}. "
            "Save it as UTF-8, or set encoding under [input]."
        ) from None
    return encoding


def _signs_of_utf8(path: Path, name: str) -> tuple[bool, bool]:
    """Whether more of the text beyond ASCII is in UTF-8 than is not, and whether any Latin letter plainly is."""
    valid, invalid, latin = 0, 0, False
    for block in line_blocks(path, name):
        if block.count(b"\0") > len(block) // 100:  # UTF-16
            return False, False
        if not block.isascii():
            text = block.decode(errors="ignore")
            valid += len(text) - len(text.encode("ascii", errors="ignore"))
            invalid += len(block) - len(text.encode())
            latin = latin or bool(_LATIN_IN_UTF8.search(block))
    return invalid > 0 and (valid >= invalid if latin else valid > invalid), latin


def _detect(path: Path, name: str, earlier: str | None) -> str:
    from charset_normalizer import from_path

    match = from_path(path, cp_isolation=ENCODINGS).best()
    if match is None and earlier != WESTERN:
        raise RecsysError(
            f"{name} is not text in UTF-8 (see line {_first_bad_line(path, 'utf-8')}), UTF-16 or the Western code "
            "page, nor Parquet or a workbook. Save it as CSV in UTF-8, or name its code page under [input], as in "
            'encoding = "cp1251".'
        )
    encoding = WESTERN if match is None else match.encoding.replace("_", "-")
    if encoding == WESTERN:
        logger.info("%s is not in UTF-8, so it is read as Western text. If it is not, set its encoding.", name)
    return encoding


def _first_bad_line(path: Path, encoding: str) -> int:
    with suppress(UnicodeError), path.open(encoding=encoding, errors="replace") as file:
        return next((number for number, line in enumerate(file, 1) if "\N{REPLACEMENT CHARACTER}" in line), 1)
    return 1


def _as_western(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode(WESTERN, errors="replace"), error.end


codecs.register_error(_WESTERN_FALLBACK, _as_western)
