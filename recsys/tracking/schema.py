"""Keeping MLflow's database at the schema that the installed MLflow needs."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.db
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow.store import db_migrations

from recsys.errors import RecsysError
from recsys.system.home import folder, sqlite_url
from recsys.tracking.embedded import copy_database, database, is_embedded

log = logging.getLogger(__name__)


def require_current_schema(uri: str) -> None:
    """Back up and migrate the home's database, if an older MLflow wrote it.

    Call this before MLflow connects, because MLflow migrates some older databases in place, with no backup.

    Raises:
        RecsysError: A newer MLflow wrote the database, or it is older and not the home's own.
    """
    migrations = ScriptDirectory(str(Path(db_migrations.__file__).parent))
    revision = _revision(uri)
    if revision in (None, migrations.get_current_head()):
        return
    if revision not in {migration.revision for migration in migrations.walk_revisions()}:
        raise RecsysError(f"A newer MLflow than this one, {mlflow.__version__}, wrote {uri}. Upgrade MLflow.")
    if not is_embedded():
        raise RecsysError(
            f"The database {uri} has an older schema than MLflow {mlflow.__version__} needs, and others may be using "
            "it. Back it up and run `mlflow db upgrade` on it, or install the MLflow that wrote it."
        )
    backup = folder("backups") / f"mlflow-{revision}.db"
    copy_database(database(), backup)
    _migrate()
    log.warning("Migrated %s to MLflow %s. The old database is kept as %s", database(), mlflow.__version__, backup)


def _revision(uri: str) -> str | None:
    """None for a database without MLflow's tables."""
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    if engine.name == "sqlite" and not Path(engine.url.database or "").is_file():
        return None
    with engine.connect() as connection:
        return MigrationContext.configure(connection).get_current_revision()


def _migrate() -> None:
    """MLflow's migrations are not transactional, so they run on a copy, which then replaces the database."""
    with TemporaryDirectory(dir=folder("backups")) as scratch:
        draft = Path(scratch, "mlflow.db")
        copy_database(database(), draft)
        mlflow.db.upgrade.main([sqlite_url(draft)], standalone_mode=False)
        copy_database(draft, database())
