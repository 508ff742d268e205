"""Whether writing a file would change what a source holds."""

import glob
import re
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from fsspec.utils import glob_translate

from recsys.data.formats import is_table
from recsys.data.secrets import expand
from recsys.errors import RecsysError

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
