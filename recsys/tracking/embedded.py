"""The two things that we do to the home's own MLflow database directly, since MLflow's client cannot or is too slow."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from recsys.home import home, tracking_uri

PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
VERSION = """
    SELECT name, version, run_id, source, creation_time FROM model_versions
    WHERE name = :name AND current_stage != 'Deleted_Internal' AND version IN (
        SELECT :reference UNION SELECT version FROM registered_model_aliases WHERE name = :name AND alias = :reference
    )
"""


def is_empty() -> bool:
    """Whether the embedded store is yet to be made. Commands that only read then need not make it."""
    return not os.environ.get("MLFLOW_TRACKING_URI") and not _database().exists()


def follow_home() -> None:
    """MLflow keeps absolute paths, so a home that was moved would lose its models, and a copy share the original's."""
    note, here = home() / "location", f"{(home() / 'artifacts').as_uri()}/"
    if (before := note.read_text() if note.exists() else None) == here:
        return
    if before and _database().exists():
        with closing(sqlite3.connect(_database())) as connection, connection:
            for table, column in PATH_COLUMNS:
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
    note.write_text(here)


def look_up(name: str, reference: str) -> tuple[str, int, str, str, int] | None:
    """A version's row, by number or alias. Loading MLflow's store for it would take longer than most scoring does."""
    if tracking_uri() != f"sqlite:///{_database()}" or not _database().exists():
        return None
    follow_home()
    with closing(sqlite3.connect(f"{_database().as_uri()}?mode=rw", uri=True, timeout=30)) as connection:
        asked = {"name": name, "reference": int(reference) if reference.isdecimal() else reference}
        return connection.execute(VERSION, asked).fetchone()


def _database() -> Path:
    return home() / "mlflow.db"
