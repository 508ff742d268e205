"""Removing users from what is written about retrains: reports, results, logs, rows set aside and databases."""

import ast
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import pandas as pd

from recsys.core.ids import as_ids
from recsys.data.io.write import write_table
from recsys.data.schema.names import candidates
from recsys.data.schema.row_filter import MALFORMED, lines_naming
from recsys.erasure.files import Files
from recsys.erasure.mentions import Mentions
from recsys.errors import RecsysError
from recsys.tracking.client import client
from recsys.tracking.embedded import open_database

TEXT_SUFFIXES = (".html", ".json", ".log", ".md", ".txt")
EXCLUDE_USERS = "input.exclude_users"  # the name of the MLflow parameter

# The columns of MLflow's and Prefect's tables that hold messages. The others hold names, keys and locations.
_FREE_TEXT = {"data", "description", "message", "payload", "related", "resource", "value"}
_PYTHON_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_BETWEEN_CELLS = re.compile(r", (?=[^,=]+=)")


def scrub_documents(files: Files, mentions: Mentions, scratch: Path) -> int:
    """Scrub the reports, results and configs at the top of a folder, and give the number that changed."""
    changed = 0
    for name in files.names():
        if name.endswith(TEXT_SUFFIXES):
            text = files.fetch(name, scratch).read_text("utf-8", "replace")
            if (scrubbed := mentions.scrub(text)) != text:
                files.write(name, scrubbed, scratch)
                changed += 1
    return changed


def scrub_log(path: Path, mentions: Mentions) -> int:
    """Give the number of lines that changed. The file is rewritten in place, as a server may be appending to it."""
    with path.open("r+", encoding="utf-8", errors="surrogateescape", newline="") as log:
        lines = log.read().split("\n")
        scrubbed = list(map(mentions.scrub, lines))
        if scrubbed != lines:
            log.seek(0)
            log.write("\n".join(scrubbed))
            log.truncate()
    return sum(before != after for before, after in zip(lines, scrubbed, strict=True))


def scrub_set_aside(path: Path, mentions: Mentions) -> int:
    """Delete the users' rows from a file of rows that were set aside, and give their number."""
    rows = pd.read_csv(path, dtype="str", keep_default_na=False)
    values, raw = rows["values"], rows["reason"] == MALFORMED
    theirs = values.map(mentions.occur_in).astype(bool)
    theirs[raw] |= lines_naming(values[raw].tolist(), mentions.pick)
    cells = values[~raw].map(_user_cells).explode().astype("str")
    theirs[cells.index[mentions.pick(as_ids(cells))]] = True
    if theirs.any():
        write_table([rows[~theirs].astype({"row": int})], str(path), path.stem)
    return int(theirs.sum())


def scrub_database(path: Path, mentions: Mentions) -> int:
    """Scrub the messages in a SQLite database of MLflow's or Prefect's, and give the number that changed.

    Raises:
        RecsysError: If another program's open transaction keeps the write-ahead log from being emptied.
    """
    changed = 0
    with closing(open_database(path)) as database:
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        ).fetchall()
        for table, column in columns:
            if column in _FREE_TEXT:
                changed += _scrub_column(database, table, column, mentions)
    compact_database(path)
    return changed


def compact_database(path: Path) -> None:
    """Empty a SQLite database's free pages and its write-ahead log, in which what a row once held lingers.

    Raises:
        RecsysError: If another program's open transaction keeps the write-ahead log from being emptied.
    """
    with closing(open_database(path)) as database:
        database.execute("VACUUM")
        busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if busy:
        raise RecsysError("another program is reading it")


def is_database(path: Path) -> bool:
    """Whether a file is a SQLite database, whatever its name."""
    with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:  # a journal may go at any moment
        return file.read(16) == b"SQLite format 3\0"
    return False


def scrub_tags(run_id: str, tags: dict[str, str], mentions: Mentions) -> int:
    """Scrub a run's tags through MLflow's client, and give the number that changed."""
    changes = {key: scrubbed for key, value in tags.items() if (scrubbed := mentions.scrub(value)) != value}
    for key, value in changes.items():
        client().set_tag(run_id, key, value)
    return len(changes)


def parameters_name_a_user(parameters: dict[str, str], mentions: Mentions) -> bool:
    """Whether a run's parameters hold one of the ids in clear."""
    excluded = as_ids(pd.Series(_ids_in_parameter(parameters.get(EXCLUDE_USERS, "")), dtype="str"))
    return bool(mentions.pick(excluded).any()) or any(map(mentions.occur_in, parameters.values()))


def _ids_in_parameter(value: str) -> list[str]:
    """The value of `EXCLUDE_USERS` is a Python list, which may have been cut short."""
    return [ast.literal_eval(quoted) for quoted in _PYTHON_STRING.findall(value)]


def _scrub_column(database: sqlite3.Connection, table: str, column: str, mentions: Mentions) -> int:
    key = "key" if table == "params" else "NULL"
    cells = database.execute(f'SELECT rowid, {key}, "{column}" FROM "{table}" WHERE typeof("{column}") = \'text\'')
    changes = []
    for row, name, text in cells:
        scrubbed = str(mentions.hashed(_ids_in_parameter(text))) if name == EXCLUDE_USERS else mentions.scrub(text)
        if scrubbed != text:
            changes.append((scrubbed, row, text))
    with database:  # a cell that changed meanwhile is left alone
        database.executemany(f'UPDATE "{table}" SET "{column}" = ? WHERE rowid = ? AND "{column}" = ?', changes)
    return len(changes)


def _user_cells(values: str) -> list[str]:
    """From text such as `user_id=7, rating=x`, the user's id. Where no name tells which cell that is, every cell."""
    cells = dict(cell.partition("=")[::2] for cell in _BETWEEN_CELLS.split(values))
    return [cells[name] for name in _user_columns(tuple(cells))]


@cache
def _user_columns(names: tuple[str, ...]) -> Sequence[str]:
    return candidates("user", names) or names
