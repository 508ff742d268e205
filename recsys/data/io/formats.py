"""One file of any format as a table. The first bytes tell the format, so a wrong suffix does no harm."""

import bz2
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from recsys.core.columns import Column
from recsys.data.io.delimited import read_delimited
from recsys.data.io.table import (
    FIRST_ROWS,
    MAX_LINE,
    MAX_UNPACKED,
    MB,
    Request,
    Table,
    check_unpacked,
    column_names,
    listed,
)
from recsys.data.io.text import as_utf8
from recsys.data.io.workbook import read_workbook
from recsys.data.io.write import RECORD_SUFFIX
from recsys.errors import RecsysError

_PACKED: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_PACKED |= {b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)}
_ZIP, _PARQUET, _OLD_WORKBOOK = b"PK\x03\x04", b"PAR1\x15", b"\xd0\xcf\x11\xe0"
# With comments above it, so that the JSON parser is the one to refuse them.
_JSON = re.compile(rb'(\xef\xbb\xbf)?((#|//|```).*\n)*\s*(\[\s*)?\{\s*"')
_LEFTOVER = re.compile(
    r"(?i)\.(bak|bkp|backup|old|orig|save|swp|tmp|temp|lock)\d*($|[-_.])|~$|^~\$|^#.*#$|( -)? copy( \(?\d+\)?)?\.\w+$"
    r"|\.(part|partial|filepart|crdownload|download|incomplete|inprogress|_COPYING_)$"
)
_NO_EXTENSIONS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def is_table(path: PurePath) -> bool:
    """Whether a file in a folder or an archive may be data, and not a marker, a checksum or a note."""
    hidden = any(part.startswith((".", "_")) for part in path.parts)
    note = path.name.lower().startswith(("readme", "license", "licence"))
    return not (hidden or note or path.name.endswith((RECORD_SUFFIX, ".crc", ".md5", ".sha256", ".md")))


def is_leftover(path: PurePath) -> bool:
    """Whether a file is named like a backup, a copy or an unfinished download, whose rows must not be read."""
    return bool(_LEFTOVER.search(path.name))


def read_file(path: Path, name: str, request: Request, packed: bool = False) -> Table:
    with tempfile.TemporaryDirectory(prefix="recsys-") as folder, _damage_explained(name):
        scratch, start = Path(folder), _start(path)
        if start.startswith(_OLD_WORKBOOK) or (start.startswith(_ZIP) and _is_workbook(path)):
            return read_workbook(path, name, request)
        if start.startswith((_ZIP, *_PACKED)):
            if packed:
                raise RecsysError(f"{name} is an archive inside an archive. Unpack it, and name the table itself.")
            with _unpacked(path, name, start) as source:
                _copy(source, scratch / "unpacked", path.stat().st_size, name)
            return read_file(scratch / "unpacked", name, request, packed=True)
        if start.startswith(_PARQUET):
            return _read_parquet(path, name, request)
        text = as_utf8(path, name, scratch, request.layout.encoding, request.earlier.encoding)
        if _JSON.match(_start(text.path)):
            return _read_json(text.path, name, request, scratch)
        return read_delimited(text, name, request, scratch)


@contextmanager
def _damage_explained(name: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise RecsysError(f"There is no permission to read {name}. Check its owner and mode.") from None
    except (
        OSError,
        EOFError,
        UnicodeError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        pa.ArrowException,
    ) as error:
        raise RecsysError(
            f"Cannot read {name}: {listed([error])}. If it is damaged or still being written, export it again."
        ) from None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (NotImplementedError, ValueError) as error:
        raise zipfile.BadZipFile(error) from None


def _is_workbook(path: Path) -> bool:
    with _open_zip(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


@contextmanager
def _unpacked(path: Path, name: str, start: bytes) -> Iterator[IO[bytes]]:
    if not start.startswith(_ZIP):
        with next(opener for magic, opener in _PACKED.items() if start.startswith(magic))(path) as stream:
            yield stream
        return
    with _open_zip(path) as archive:
        tables = [one for one in archive.namelist() if not one.endswith("/") and is_table(PurePath(one))]
        tables = [one for one in tables if not is_leftover(PurePath(one))] or tables
        if len(tables) != 1:
            raise RecsysError(
                f"{name} must hold one table, and holds {listed(tables) or 'none'}. Unpack it, and name the table."
            )
        check_unpacked(archive.getinfo(tables[0]).file_size, path.stat().st_size, name)
        try:
            member = archive.open(tables[0])
        except (RuntimeError, ValueError) as error:  # a password, or a method of compression that Python lacks
            raise zipfile.BadZipFile(error) from None
        with member:
            yield member


def _copy(source: IO[bytes], path: Path, packed: int, name: str) -> None:
    with path.open("wb") as target:
        while block := source.read(MB):
            check_unpacked(target.tell() + len(block), packed, name)
            target.write(block)


def _read_parquet(path: Path, name: str, request: Request) -> Table:
    from pyarrow import parquet

    # In nanoseconds, the default, a date after 2262 would overflow into one that looks real.
    with parquet.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        check_unpacked(8 * file.metadata.num_rows, MAX_UNPACKED, name)
        stored = [one for one in file.schema_arrow.names if not one.startswith("__index_level_")]
        names = dict(zip(column_names(stored, name), stored, strict=True))

        def first_values(column: str) -> Column:
            batch = next(file.iter_batches(FIRST_ROWS, columns=[names[column]]), None)
            return pa.nulls(0) if batch is None else batch.column(0)

        wanted = request.wanted(list(names), first_values)
        table = file.read([names[one] for one in wanted])
    table.validate(full=True)
    if len(set(table.column_names)) < table.num_columns:
        raise RecsysError(f"{name} has two columns of one name. Rename one.")
    return Table.of(name, "Parquet", list(names), {one: table[names[one]] for one in wanted})


def _read_json(path: Path, name: str, request: Request, scratch: Path) -> Table:
    """Every value is read as text, since a reader that infers types would round long ids."""
    import duckdb

    # DuckDB takes no byte-order mark, and reads a path as a glob.
    with path.open("rb") as source:
        source.seek(3 if _start(path).startswith(b"\xef\xbb\xbf") else 0)
        _copy(source, copy := scratch / "json", path.stat().st_size, name)
    options = f"maximum_object_size = {4 * MAX_LINE}, format = 'auto'"
    try:
        with duckdb.connect(config=_NO_EXTENSIONS) as database:
            query = f"""DESCRIBE FROM read_json(?, {options}, records = true, sample_size = -1, maximum_depth = 1,
                map_inference_threshold = -1, field_appearance_threshold = 0)"""
            keys = [row[0] for row in database.execute(query, [str(copy)]).fetchall()]
            names = dict(zip(column_names(keys, name), keys, strict=True))

            def read(columns: Iterable[str], limit: str = "") -> pa.Table:
                query = f"FROM read_json(?, {options}, records = true, columns = ?) {limit}"
                types = {names[one]: "VARCHAR" for one in columns}
                return database.sql(query, params=[str(copy), types]).to_arrow_table().rename_columns(list(columns))

            wanted = request.wanted(list(names), read(names, f"LIMIT {FIRST_ROWS}").column)
            table = read(wanted)
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].replace(str(copy), name).strip(". ")
        raise RecsysError(f"{name} is not valid JSON Lines ({reason}). Write one object to a line.") from None
    return Table.of(name, "JSON", list(names), dict(zip(wanted, table.columns, strict=True)))
