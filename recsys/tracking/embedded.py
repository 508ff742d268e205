"""Upkeep of the embedded store: the SQLite database that MLflow keeps in the home when there is no server.

MLflow stores absolute paths and has no API that changes one, so `follow_home` and `move_experiment` edit its tables.
Scoring and the registry never read them: they ask MLflow's client.
"""

import atexit
import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from urllib.parse import unquote

from recsys.errors import RecsysError
from recsys.system.home import folder, home, sqlite_url, tracking_uri

log = logging.getLogger(__name__)

PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
EXPERIMENT_LOCATIONS = """
    SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = 'mlflow.experimentKind' AND artifact_location LIKE 'file://%'
"""
VERSION_LOCATIONS = "SELECT storage_location FROM model_versions WHERE current_stage != 'Deleted_Internal'"


def database() -> Path:
    return home() / "mlflow.db"


def is_embedded() -> bool:
    """Whether MLflow's store is the home's own database. `MLFLOW_TRACKING_URI` may name that one too."""
    scheme, _, path = tracking_uri().partition(":///")
    return scheme == "sqlite" and Path(unquote(path)).resolve() == database().resolve()


def is_empty() -> bool:
    """Whether the embedded store is yet to be made. Commands that only read then need not make it."""
    return is_embedded() and not database().exists() and not _misplaced_database()


def is_read_only() -> bool:
    """Whether the embedded store exists, and this account may not change it."""
    is_writable = os.access(home(), os.W_OK) and os.access(database(), os.W_OK)
    return is_embedded() and database().exists() and not is_writable


def database_stamp() -> str | None:
    """Text that differs after any write to the embedded store, or a move of it. None where that cannot be promised.

    The file's header counts transactions, so two writes within one tick of the clock differ too. It does not count
    them in WAL mode, which MLflow never turns on. See https://www.sqlite.org/fileformat.html#file_change_counter.
    Closing the file drops this process's SQLite locks on it, so no other thread may be querying it meanwhile.
    """
    path = database()
    is_in_use = Path(f"{path}-journal").exists() or Path(f"{path}-wal").exists()
    if not is_embedded() or not path.exists() or is_in_use:
        return None
    with path.open("rb") as file:
        header = file.read(100)
    is_in_wal_mode = header[18:19] == b"\x02"
    return None if is_in_wal_mode else f"{path.as_uri()} {path.stat().st_mtime_ns} {header.hex()}"


def local_path(uri: str) -> Path | None:
    """The path that an artifact's URI stands for, or None if the artifact is not on this machine."""
    if uri.startswith("file://"):
        return Path(unquote(uri.removeprefix("file://")))
    return Path(uri) if uri.startswith("/") else None


def follow_home(path: Path) -> None:
    """Point the MLflow database at `path` to this home's artifacts, wherever it was written.

    Otherwise a home that was moved would lose its models, and a copy would write and delete in the original. The former
    place is read from the database itself, which is all that a backup may hold.
    """
    if not path.exists() and (misplaced := _misplaced_database()):
        copy_database(misplaced, path)
    if not path.exists():
        return
    here = f"{(home() / 'artifacts').as_uri()}/"
    with closing(open_database(path)) as connection, connection:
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


def require_current_schema(uri: str) -> None:
    """Back up and migrate the home's database, if an older MLflow wrote it.

    Call this before MLflow connects, because MLflow migrates some older databases in place, with no backup.

    Raises:
        RecsysError: If a newer MLflow wrote the database, or it is older and not the home's own.
    """
    import mlflow

    revision = _outdated_revision(uri)
    if revision is None:
        return
    if not is_embedded():
        raise RecsysError(
            f"The database {uri} has an older schema than MLflow {mlflow.__version__} needs, and others may be using "
            "it. Back it up and run `mlflow db upgrade` on it, or install the MLflow that wrote it."
        )
    backup = folder("backups") / f"mlflow-{revision}.db"
    copy_database(database(), backup)
    with TemporaryDirectory(dir=folder("backups")) as scratch:  # MLflow's migrations are not transactional
        copy_database(_migrated_copy(Path(scratch)), database())
    log.warning("Migrated %s to MLflow %s. The old database is kept as %s", database(), mlflow.__version__, backup)


def readable_copy() -> Path:
    """A copy of a read-only store that MLflow can use: migrated, and pointed at the home. It ends with this process."""
    scratch = mkdtemp()
    atexit.register(shutil.rmtree, scratch)
    copy = _migrated_copy(Path(scratch))
    follow_home(copy)
    copy.chmod(0o400)  # so that a write fails, and is not silently lost
    return copy


def open_database(path: Path) -> sqlite3.Connection:
    """Connect to a SQLite file that exists, whatever characters its path holds."""
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30)


def copy_database(source: Path, destination: Path) -> None:
    """Replace a SQLite database's content with another's, in one transaction."""
    destination.touch(0o600)
    with closing(open_database(source)) as reading, closing(open_database(destination)) as writing:
        reading.backup(writing)


def _artifact_roots(connection: sqlite3.Connection) -> set[str]:
    """The `artifacts` folder of each home that this database names, as a URI that ends in a slash."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'").fetchone():
        return set()  # MLflow is yet to make its tables
    parents = {location.rpartition("/")[0] for (location,) in connection.execute(EXPERIMENT_LOCATIONS)}
    return {f"{parent}/" for parent in parents if parent.endswith("/artifacts")}


def _fetch_missing_models(connection: sqlite3.Connection, before: str) -> None:
    """Copy in the versions that are only at the former place, so that following the home loses none."""
    for (location,) in connection.execute(VERSION_LOCATIONS).fetchall():
        if location and location.startswith(before) and (there := local_path(location)):
            here = home() / "artifacts" / unquote(location.removeprefix(before))
            if not here.exists() and there.exists():
                draft = shutil.copytree(there, here.with_name(f".{here.name}"), dirs_exist_ok=True)
                draft.rename(here)


def _misplaced_database() -> Path | None:
    """Where release 0.1, which did not escape the home's path, put the database: under `pAc` for a home in `p%41c`."""
    misplaced = Path(unquote(str(database()).partition("?")[0]))
    if not misplaced.is_file() or not (home() / "location").exists():  # only that release wrote this file
        return None
    with closing(open_database(misplaced)) as connection:
        return misplaced if f"{(home() / 'artifacts').as_uri()}/" in _artifact_roots(connection) else None


def _outdated_revision(uri: str) -> str | None:
    """The revision of a database's schema, if it is older than the installed MLflow's. A newer one is an error."""
    import mlflow
    import sqlalchemy
    from alembic.migration import MigrationContext
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations  # MLflow has no public way to ask which schemas it knows

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    if engine.name == "sqlite" and not Path(engine.url.database or "").is_file():
        return None
    with engine.connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    migrations = ScriptDirectory(str(Path(db_migrations.__file__).parent))
    if revision in (None, migrations.get_current_head()):
        return None
    if revision not in {migration.revision for migration in migrations.walk_revisions()}:
        raise RecsysError(f"A newer MLflow than this one, {mlflow.__version__}, wrote {uri}. Upgrade MLflow.")
    return revision


def _migrated_copy(scratch: Path) -> Path:
    """A copy of the home's database, at the schema that the installed MLflow needs."""
    import mlflow.db

    copy = scratch / "mlflow.db"
    copy_database(database(), copy)
    if _outdated_revision(sqlite_url(copy)):
        mlflow.db.upgrade.main([sqlite_url(copy)], standalone_mode=False)
    return copy
