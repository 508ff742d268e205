"""Any source as one table: a file, a folder or glob of parts, S3, a database or a DataFrame."""

import glob
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from fsspec.utils import glob_translate

from recsys.data.io.formats import is_leftover, is_table, read_file
from recsys.data.io.name_hints import key
from recsys.data.io.table import Table, TableRequest, concatenate, from_frame, listed
from recsys.errors import RecsysError
from recsys.system.secrets import expand, redact, scrub

Source: TypeAlias = str | Path | pd.DataFrame
AnyPath = TypeVar("AnyPath", bound=PurePath)

_STORAGE_SCHEMES = ("s3", "http", "https", "ftp", "sftp", "gs", "gcs", "az", "abfs", "hdfs")  # others are databases
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

logger = logging.getLogger(__name__)


def read_table(source: Source, request: TableRequest) -> Table:
    """Read a source as one table, whose columns have no roles yet.

    Args:
        source: A DataFrame, a file, a folder, a glob, an s3:// URL or a database's URL. `${NAME}` is filled in.
        request: What the caller knows about the table, and which columns it needs.

    Raises:
        RecsysError: The source is missing, unreadable or past a limit, or its parts are different tables.
    """
    if isinstance(source, pd.DataFrame):
        return from_frame(source, request)
    if not isinstance(source, str | Path):
        raise RecsysError(f"Cannot read a {type(source).__name__}. Give a path, a URL or a pandas DataFrame.")
    name = redact(str(source))
    location = expand(str(source)).removeprefix("file://")
    if "://" not in location:
        return _read_local(Path(location).expanduser(), name, request)
    if location.split("://")[0] in _STORAGE_SCHEMES:
        return _read_remote(location, name, request)
    from recsys.data.io.sql import read_sql

    return read_sql(str(source), request)


def _read_local(path: Path, name: str, request: TableRequest) -> Table:
    if path.is_file():
        return read_file(path, name, request)
    if path.is_fifo():  # a pipe can be read only once
        with tempfile.NamedTemporaryFile(prefix="recsys-") as copy, path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            return read_file(Path(copy.name), name, request)
    root, pattern = (path, "") if path.is_dir() else _split_glob(path)
    files = [file.relative_to(root) for file in _files_in(_matches(root, pattern)) if file.stat().st_size]
    return _read_parts(files, pattern, root.joinpath, name, request)


def _read_remote(url: str, name: str, request: TableRequest) -> Table:
    with object_store(url) as store, tempfile.TemporaryDirectory(prefix="recsys-") as scratch:
        path = PurePosixPath(url.removeprefix("s3://"))
        root, pattern = _split_glob(path)

        def download(relative: PurePath) -> Path:
            store.get_file(str(root / relative), f"{scratch}/part")  # each part replaces the last
            return Path(scratch, "part")

        if pattern:  # the files that match, and those in the folders that match
            found = store.glob(str(path), detail=True) | store.glob(f"{path}/**", detail=True)
        else:
            found = store.find(str(path), detail=True)
        sizes = {PurePosixPath(file): info["size"] for file, info in found.items() if info["type"] == "file"}
        if path in sizes:
            return read_file(download(path.relative_to(root)), name, request)
        return _read_parts([file.relative_to(root) for file in sizes if sizes[file]], pattern, download, name, request)


@contextmanager
def object_store(url: str) -> Iterator[Any]:
    """The fsspec file system for an s3:// URL, whose failures become RecsysErrors. AWS's usual settings apply."""
    if not url.startswith("s3://"):
        raise RecsysError(f"Cannot reach {redact(url)}: files must be local, or at an s3:// URL.")
    if re.search("[@:]", url.split("/")[2]):
        raise RecsysError(
            f"{redact(url)} holds credentials. Put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
        )
    try:
        import s3fs
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise RecsysError("s3:// URLs need the package s3fs. Install it, or this project's `team` extra.") from None
    try:
        # A process that lives for weeks must see new parts and new credentials.
        yield s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
    except (OSError, BotoCoreError, ClientError) as error:
        raise RecsysError(
            f"Cannot reach {redact(url)}: {scrub(str(error), url)}. "
            "Check the bucket and key, the AWS credentials, and AWS_ENDPOINT_URL."
        ) from None


def _read_parts(
    files: list[AnyPath], pattern: str, fetch: Callable[[PurePath], Path], name: str, request: TableRequest
) -> Table:
    """Read the data among a folder's or a glob's files, in order of name. `fetch` gives each one's local path."""
    files = sorted(filter(is_table, files))
    # A glob such as *.bak asks for leftovers, and Dask calls its parts 0.part, 1.part and so on.
    keep_all = is_leftover(PurePath(pattern)) or all(re.fullmatch(r"\d+\.part", file.name) for file in files)
    skipped = [] if keep_all else list(filter(is_leftover, files))
    note = f"skipped as backups or unfinished: {listed(skipped)}"
    parts = [_with_partitions(read_file(fetch(one), str(one), request), one) for one in files if one not in skipped]
    if not parts:
        why = f" ({note})" if skipped else ""
        raise RecsysError(f"There is no data at {name}{why}. Check the path, and that the export has finished.")
    table = parts[0] if len(parts) == 1 else _join_parts(parts, name, request)
    if skipped:
        logger.warning("In %s, %s", name, note)
        return replace(table, form=f"{table.form}; {note}")
    return table


def _with_partitions(table: Table, file: PurePath) -> Table:
    """The table with a column for each KEY=VALUE folder in its file's path, as Hive and Spark write them."""
    partitions = dict(folder.split("=", 1) for folder in file.parent.parts if "=" in folder)
    added = {
        name: pa.repeat(pa.scalar(None if value == _HIVE_NULL else unquote(value), pa.string()), len(table))
        for name, value in partitions.items()
        if name not in table.names
    }
    return replace(table, names=[*table.names, *added], columns=table.columns | added) if added else table


def _join_parts(parts: list[Table], name: str, request: TableRequest) -> Table:
    """The parts as one table. The columns that matter may differ in order and type, but not in name."""
    first = parts[0]

    def matters(column: str) -> bool:
        if request.needed:
            return key(column) in map(key, request.needed)
        return request.every_column or not first.headed or request.knows(column)

    shared = [column for column in first.columns if all(column in part.columns for part in parts)]
    for part in parts:
        if not shared or set(filter(matters, part.columns)) != set(filter(matters, first.columns)):
            raise RecsysError(
                f"{name} holds different tables: {first.name} has {listed(first.names)}, and {part.name} has "
                f"{listed(part.names)}. Name one file, or a glob such as part-*.csv."
            )
    ends = np.cumsum([len(part) for part in parts]).tolist()
    return replace(
        first,
        name=name,
        form=f"{len(parts)} parts: {first.form}",
        columns={one: concatenate([part.columns[one] for part in parts]) for one in shared},
        rows=np.concatenate([part.rows for part in parts]),
        malformed=[row for part in parts for row in part.malformed],
        parts=[(part.name, end) for part, end in zip(parts, ends, strict=True)],
    )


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
    if database := re.match(r"(?:sqlite|duckdb)[^:]*:///([^?#]*)", location):
        location = database[1] if Path(database[1]).is_file() else unquote(database[1])
    if "://" in location or "://" in target:
        return location.startswith("s3://") and _covers(*_split_glob(PurePosixPath(location)), PurePosixPath(target))
    path, file = Path(location).expanduser(), Path(target).expanduser()
    root, pattern = (path, "") if path.exists() else _split_glob(path)
    if any(_covers(root.resolve(), pattern, one) for one in (file.resolve(), file.parent.resolve() / file.name)):
        return True
    # The source may also reach the file, or a folder that it is in, through a symbolic or a hard link.
    matches = [match for match in _matches(root, pattern) if is_table(match.relative_to(root))]
    if any(_covers(match.resolve(), "", file.resolve()) for match in matches):
        return True
    return file.exists() and any(is_table(one.relative_to(root)) and one.samefile(file) for one in _files_in(matches))


def _covers(root: PurePath, pattern: str, file: PurePath) -> bool:
    """Whether reading a glob would read a file, going by names alone. A folder that matches is read whole."""
    if not file.is_relative_to(root):
        return False
    relative = file.relative_to(root)
    names = [str(part) for part in (relative, *relative.parents[:-1])]
    return is_table(relative) and (not pattern or any(re.match(glob_translate(pattern), name) for name in names))


def _split_glob(path: AnyPath) -> tuple[AnyPath, str]:
    """The part of a path before its first wildcard, and the rest."""
    root = next(part for part in (path, *path.parents) if not set(str(part)) & set("*?["))
    return root, "/".join(path.relative_to(root).parts)


def _matches(root: Path, pattern: str) -> list[Path]:
    return [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)] if pattern else [root]  # noqa: PTH207


def _files_in(paths: list[Path]) -> set[Path]:
    return {file for path in paths for file in (path, *path.rglob("*")) if file.is_file()}
