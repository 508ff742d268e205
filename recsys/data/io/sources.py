"""Any source as one table: a file, a folder or glob of parts, S3, a database or a DataFrame."""

import glob
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from fsspec.utils import glob_translate

from recsys.data.io.formats import is_leftover, is_table, read_file
from recsys.data.io.storage import object_store
from recsys.data.io.table import Request, Table, from_frame, joined, listed
from recsys.errors import RecsysError
from recsys.system.secrets import expand, redact

_DATABASE_FILE = re.compile(r"(?:sqlite|duckdb)[^:]*:///([^?#]*)")


def is_read_from(destination: str, source: str) -> bool:
    """Whether a destination is one of a source's files, or would become one.

    Args:
        destination: A path or an s3:// URL, which need not exist.
        source: A file, a folder, a glob, an s3:// URL or a database's URL.
    """
    target = expand(destination)
    try:
        location = expand(source).removeprefix("file://")
    except RecsysError:  # it needs a variable that only the retrain is given
        return False
    if database := _DATABASE_FILE.match(location):
        location = database[1] if Path(database[1]).is_file() else unquote(database[1])
    if "://" in location or "://" in target:
        return location.startswith("s3://") and _covers(*_split(PurePosixPath(location)), PurePosixPath(target))
    path, file = Path(location).expanduser(), Path(target).expanduser()
    root, pattern = (path, "") if path.exists() else _split(path)
    spellings = file.resolve(), file.parent.resolve() / file.name  # a link in the folder is read as well
    return any(_covers(Path(root).resolve(), pattern, one) for one in spellings) or _is_linked(
        Path(root), pattern, file
    )


def _split(path: PurePath) -> tuple[PurePath, str]:
    """The part of a path before its first wildcard, and the rest."""
    root = next(part for part in (path, *path.parents) if not set(str(part)) & set("*?["))
    return root, "/".join(path.relative_to(root).parts)


def _covers(root: PurePath, pattern: str, file: PurePath) -> bool:
    """By name alone. A folder that matches is read with all that is in it."""
    if not file.is_relative_to(root) or not is_table(relative := file.relative_to(root)):
        return False
    names = [str(part) for part in (relative, *relative.parents[:-1])]
    return not pattern or any(re.match(glob_translate(pattern), name) for name in names)


def _is_linked(root: Path, pattern: str, file: Path) -> bool:
    """Whether the source reaches the file, or a folder that it is in, through a symbolic or hard link."""
    matches = [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)] if pattern else [root]  # noqa: PTH207
    if any(_covers(match.resolve(), "", file.resolve()) for match in matches if is_table(match.relative_to(root))):
        return True
    parts = (part for match in matches for part in (match, *match.rglob("*")) if is_table(part.relative_to(root)))
    return file.exists() and any(part.is_file() and part.samefile(file) for part in parts)


Source: TypeAlias = str | Path | pd.DataFrame

_NOT_DATABASES = ("s3", "http", "https", "ftp", "sftp", "gs", "gcs", "az", "abfs", "hdfs")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

logger = logging.getLogger(__name__)


def read_table(source: Source, request: Request) -> Table:
    if isinstance(source, pd.DataFrame):
        return from_frame(source, request)
    if not isinstance(source, str | Path):
        raise RecsysError(f"Cannot read a {type(source).__name__}. Give a path, a URL or a pandas DataFrame.")
    name, location = redact(str(source)), expand(str(source)).removeprefix("file://")
    if "://" in location and location.split("://")[0] not in _NOT_DATABASES:
        from recsys.data.io.sql import read_sql

        return read_sql(str(source), request)
    skipped: list[str] = []
    files = _remote_files(location, skipped) if "://" in location else _local_files(location, skipped)
    parts = [_read_part(path, relative, name, request) for path, relative in files]
    note = f"skipped as backups or unfinished: {listed(skipped)}" if skipped else ""
    if not parts:
        found = f" ({note})" if note else ""
        raise RecsysError(f"There is no data at {name}{found}. Check the path, and that the export has finished.")
    table = parts[0] if len(parts) == 1 else joined(parts, name, request)
    if note:
        logger.warning("In %s, %s", name, note)
        return replace(table, form=f"{table.form}; {note}")
    return table


def _read_part(path: Path, relative: PurePath | None, source: str, request: Request) -> Table:
    """A folder named KEY=VALUE is a column, as Hive and Spark write them."""
    table = read_file(path, source if relative is None else str(relative), request)
    keys = dict(folder.split("=", 1) for folder in (relative.parts[:-1] if relative else ()) if "=" in folder)
    added = {
        name: pa.repeat(pa.scalar(None if value == _HIVE_NULL else unquote(value), pa.string()), len(table))
        for name, value in keys.items()
        if name not in table.names
    }
    return replace(table, names=[*table.names, *added], columns=table.columns | added) if added else table


def _local_files(location: str, skipped: list[str]) -> Iterator[tuple[Path, PurePath | None]]:
    path = Path(location).expanduser()
    if path.is_file():
        yield path, None
    elif path.is_fifo():  # a pipe can be read only once
        with tempfile.NamedTemporaryFile(prefix="recsys-") as copy, path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield Path(copy.name), None
    else:
        root = path if path.is_dir() else Path(_fixed_part(path))
        matches = [root] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = {file for match in matches for file in (match, *match.rglob("*")) if file.is_file()}
        for relative in _parts([file.relative_to(root) for file in found if file.stat().st_size], path, skipped):
            yield root / relative, relative


def _remote_files(url: str, skipped: list[str]) -> Iterator[tuple[Path, PurePath | None]]:
    """Each part is downloaded, read and deleted in turn."""
    with object_store(url) as store, tempfile.TemporaryDirectory(prefix="recsys-") as scratch:
        path, copy = PurePosixPath(url.removeprefix("s3://")), Path(scratch, "part")
        root = _fixed_part(path)
        found = store.find(str(path), detail=True) if root == path else store.glob(str(path), detail=True)
        if root != path:  # the files in the folders that match
            found |= store.glob(f"{path}/**", detail=True)
        sizes = {key: info["size"] for key, info in found.items() if info["type"] == "file"}
        if str(path) in sizes:
            store.get_file(str(path), str(copy))
            yield copy, None
            return
        for relative in _parts([PurePosixPath(key).relative_to(root) for key in sizes if sizes[key]], path, skipped):
            store.get_file(str(root / relative), str(copy))
            yield copy, relative


def _parts(files: list[PurePath], pattern: PurePath, skipped: list[str]) -> list[PurePath]:
    """The files that are data, in order of name. The names of backups and unfinished files are added to `skipped`."""
    tables = sorted(filter(is_table, files))
    # A glob such as *.bak asks for them, and Dask calls its parts 0.part, 1.part and so on.
    asked_for = pattern != _fixed_part(pattern) and is_leftover(pattern)
    if asked_for or all(re.fullmatch(r"\d+\.part", file.name) for file in tables):
        return tables
    skipped += [str(file) for file in tables if is_leftover(file)]
    return [file for file in tables if not is_leftover(file)]


def _fixed_part(pattern: PurePath) -> PurePath:
    return next(path for path in (pattern, *pattern.parents) if not set(str(path)) & set("*?["))
