"""Bytes into UTF-8, with a bound on the length of a line."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from recsys.data.limits import MAX_LINE, MB
from recsys.errors import RecsysError

# Where several fit equally well, as the Latin code pages often do, the earlier is taken.
ENCODINGS = "utf_8 utf_16 utf_16_le utf_16_be cp1252 cp1251 cp1250 cp932 gb18030 cp949 cp950 cp1253 cp1255 cp1256 cp874"


class Text(NamedTuple):
    path: Path  # in UTF-8, with no NUL
    encoding: str  # of the original
    lines: int


def as_utf8(path: Path, name: str, encoding: str | None, scratch: Path) -> Text:
    """The file itself if it is plain UTF-8, which takes one quick pass to see, or else a recoded copy."""
    lines, sample = 0, b""
    for block in _blocks(path, name):
        lines += _count_lines(block)
        if len(sample) < MB // 16 and not _is_plain(block):
            sample += _telling_part(block)
    if not sample and encoding in (None, "utf-8"):
        return Text(path, "utf-8", lines)
    encoding, copy, lines = encoding or _detect(sample, name), scratch / "recoded", 0
    try:
        with path.open(encoding=encoding, newline="") as source, copy.open("wb") as target:
            while block := (source.read(MB) + source.readline(MAX_LINE)).replace("\0", "").encode():
                lines += _count_lines(block)
                target.write(block)
    except UnicodeError:
        raise RecsysError(
            f"{name} is not all in {encoding}. Save it as UTF-8, or set encoding under [input]."
        ) from None
    return Text(copy, encoding, lines)


def _blocks(path: Path, name: str) -> Iterator[bytes]:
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


def _count_lines(block: bytes) -> int:
    return block.count(b"\n") or block.count(b"\r")


def _is_plain(block: bytes) -> bool:
    return b"\0" not in block and (block.isascii() or len(block.decode(errors="ignore").encode()) == len(block))


def _telling_part(block: bytes) -> bytes:
    """A few accents among a million digits would not decide anything, so the detector sees only their lines."""
    if b"\0" in block:
        return block  # perhaps UTF-16, which cannot be cut into lines of bytes
    return b"".join([line for line in block.splitlines(keepends=True) if not line.isascii()][:500])


def _detect(sample: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    whole = sample + b"\0" * (b"\0" in sample and len(sample) % 2)  # a block ends in the middle of UTF-16's line end
    matches = from_bytes(whole, cp_isolation=ENCODINGS.split())
    if (best := matches.best()) is None:
        raise RecsysError(
            f"{name} is not text in a known encoding, nor Parquet or a workbook. "
            "Export it as CSV in UTF-8, or set encoding under [input]."
        )
    close = [one for one in matches if one.chaos <= best.chaos + 0.01 and one.coherence >= best.coherence - 0.05]
    fitting = {encoding for one in close for encoding in one.could_be_from_charset}
    return next((one for one in ENCODINGS.split() if one in fitting), best.encoding).replace("_", "-")
