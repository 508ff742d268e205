"""What we do to the home's own MLflow database directly, since MLflow's client cannot or is too slow."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from recsys.system.home import folder, home, make_private, tracking_uri

PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
OUR_EXPERIMENTS = """
    SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = 'mlflow.experimentKind' AND artifact_location LIKE 'file://%'
"""
STORED = "SELECT storage_location FROM model_versions WHERE current_stage != 'Deleted_Internal'"
VERSION = """
    SELECT name, version, run_id, storage_location, creation_time FROM model_versions
    WHERE name = :name AND current_stage != 'Deleted_Internal' AND storage_location LIKE 'file://%' AND version IN (
        SELECT :reference UNION SELECT version FROM registered_model_aliases WHERE name = :name AND alias = :reference
    )
"""


def database() -> Path:
    return home() / "mlflow.db"


def is_embedded() -> bool:
    """Whether MLflow's store is the home's own database. `MLFLOW_TRACKING_URI` may name that one too."""
    scheme, _, path = tracking_uri().partition(":///")
    return scheme == "sqlite" and Path(unquote(path)).resolve() == database().resolve()


def is_empty() -> bool:
    """Whether the embedded store is yet to be made. Commands that only read then need not make it."""
    return is_embedded() and not database().exists() and not _misplaced_database()


def local_path(uri: str) -> Path | None:
    """The path that an artifact's URI stands for, or None if the artifact is not on this machine."""
    if uri.startswith("file://"):
        return Path(unquote(uri.removeprefix("file://")))
    return Path(uri) if uri.startswith("/") else None


def follow_home() -> None:
    """Point the database at this home's artifacts, wherever it was written.

    MLflow stores absolute paths, so a home that was moved would lose its models, and a copy would write and delete
    in the original. The former place is read from the database itself, which is all that a backup may hold.
    """
    if not database().exists() and (misplaced := _misplaced_database()):
        copy_database(misplaced, database())
    if not database().exists():
        return
    make_private(database())
    here = f"{folder('artifacts').as_uri()}/"
    with closing(open_database(database())) as connection, connection:
        for before in _artifact_roots(connection) - {here}:
            _fetch_missing_models(connection, before)
            for table, column in PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1) "
                    f"WHERE instr({column}, :before) = 1",
                    {"before": before, "here": here},
                )


def move_experiment(experiment: str, location: str) -> None:
    """Choose where an experiment's future runs keep their files."""
    with closing(open_database(database())) as connection, connection:
        update = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
        connection.execute(update, (location, int(experiment)))


def look_up(name: str, reference: str) -> tuple[str, int, str, str, int] | None:
    """A version's row, by number or alias. Loading MLflow's store for it would take longer than most scoring does."""
    if not is_embedded() or not database().exists():
        return None
    follow_home()
    with closing(open_database(database())) as connection:
        asked = {"name": name, "reference": int(reference) if reference.isdecimal() else reference}
        return connection.execute(VERSION, asked).fetchone()


def copy_database(source: Path, destination: Path) -> None:
    """Replace a SQLite database's content with another's, in one transaction."""
    destination.touch(0o600)
    with closing(open_database(source)) as reading, closing(open_database(destination)) as writing:
        reading.backup(writing)


def _artifact_roots(connection: sqlite3.Connection) -> set[str]:
    """The `artifacts` folder of each home that this database names, as a URI that ends in a slash."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'").fetchone():
        return set()  # MLflow is yet to make its tables
    parents = {location.rpartition("/")[0] for (location,) in connection.execute(OUR_EXPERIMENTS)}
    return {f"{parent}/" for parent in parents if parent.endswith("/artifacts")}


def _fetch_missing_models(connection: sqlite3.Connection, before: str) -> None:
    """Copy in the versions that are only at the former place, so that following the home loses none."""
    for (location,) in connection.execute(STORED).fetchall():
        if location and location.startswith(before) and (there := local_path(location)):
            here = folder("artifacts") / unquote(location.removeprefix(before))
            if not here.exists() and there.exists():
                draft = shutil.copytree(there, here.with_name(f".{here.name}"), dirs_exist_ok=True)
                draft.rename(here)


def _misplaced_database() -> Path | None:
    """Release 0.1 did not escape the home's path, so the database of a home under `p%41c` lies under `pAc`."""
    misplaced = Path(unquote(str(database()).partition("?")[0]))
    if not misplaced.is_file() or not (home() / "location").exists():  # only that release wrote this file
        return None
    with closing(open_database(misplaced)) as connection:
        return misplaced if f"{(home() / 'artifacts').as_uri()}/" in _artifact_roots(connection) else None


def open_database(path: Path) -> sqlite3.Connection:
    """Connect to a SQLite file that exists, whatever characters its path holds."""
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30)
