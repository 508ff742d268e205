"""Bytes into UTF-8, with a bound on the length of a line."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from recsys.data.limits import MAX_LINE, MB
from recsys.errors import RecsysError

# Only one code page: given several, the detector takes French or Spanish for Central European text.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]

logger = logging.getLogger(__name__)


class Text(NamedTuple):
    path: Path  # in UTF-8, with no NUL
    encoding: str  # of the original
    has_quotes: bool


def as_utf8(path: Path, name: str, encoding: str | None, scratch: Path) -> Text:
    """The file itself if it is in UTF-8, or else a recoded copy."""
    has_quotes = False
    for block in line_blocks(path, name):
        if not _is_utf8(block):
            encoding = encoding or _detect(path, name)
            _recode(path, name, encoding, copy := scratch / "recoded")
            return as_utf8(copy, name, None, scratch)._replace(encoding=encoding)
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


def _detect(path: Path, name: str) -> str:
    from charset_normalizer import from_path

    if (match := from_path(path, cp_isolation=ENCODINGS).best()) is None:
        raise RecsysError(
            f"{name} is not text in UTF-8, UTF-16 or the Western code page, nor Parquet or a workbook. "
            'Save it as CSV in UTF-8, or name its code page under [input], as in encoding = "cp1251".'
        )
    if match.encoding == "cp1252":
        logger.info("%s is not in UTF-8, so it is read as Western text. If it is not, set its encoding.", name)
    return match.encoding.replace("_", "-")


def _recode(path: Path, name: str, encoding: str, copy: Path) -> None:
    try:
        with path.open(encoding=encoding, newline="") as source, copy.open("wb") as target:
            while block := source.read(MB):
                target.write(block.replace("\0", "").encode())
    except UnicodeError:
        raise RecsysError(
            f"{name} is not all in {encoding}. Save it as UTF-8, or set encoding under [input]."
        ) from None
