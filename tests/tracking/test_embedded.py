"""A home keeps to itself, wherever it is copied, and is private."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config
from shop import shop

from recsys.config import Config
from recsys.errors import RecsysError
from recsys.scoring import Scorer
from recsys.system.home import folder, sqlite_url, tracking_uri
from recsys.tracking.client import client
from recsys.tracking.registry import Registry

REGISTRY = Registry("recsys")


def contents(home):
    return {file: file.read_bytes() for file in home.rglob("*") if file.is_file()}


def models(home):
    return len(list(home.rglob("MLmodel")))


def loaded_by_mlflow(uri):
    mlflow.set_tracking_uri(tracking_uri())
    try:
        with TemporaryDirectory() as scratch:  # MLflow cannot load in place from a path that holds `%41`
            return mlflow.pyfunc.load_model(uri, dst_path=scratch).predict({"user_id": ["u9"]})["item_id"].tolist()
    finally:
        mlflow.set_tracking_uri(None)


@pytest.mark.parametrize(
    ("name", "named_in_the_environment"),
    [("restored", True), ("shop/artifacts/inner", False), ("p%41c #?&é [1]", False)],
)
def test_a_restored_backup_serves_and_prunes_its_own_files(
    enter, add_version, monkeypatch, name, named_in_the_environment
):
    original = enter("shop")
    add_version(), add_version()
    backup = shutil.copytree(original / "artifacts", original.parent / "backup")
    (copy := original.parent / name).mkdir(parents=True)
    backup.rename(copy / "artifacts")
    shutil.copy(original / "mlflow.db", copy)
    before = {file: content for file, content in contents(original).items() if not file.is_relative_to(copy)}
    enter(name)
    if named_in_the_environment:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_url(Path(name, "mlflow.db")))

    assert Scorer(Config()).version.folder().is_relative_to(copy / "artifacts")
    assert loaded_by_mlflow("models:/recsys@champion") == shop().recommend(["u9"])["item_id"].tolist()
    assert add_version().folder().is_relative_to(copy)
    assert (REGISTRY.prune(1), models(copy)) == ([2, 1], 1)
    assert {file: content for file, content in contents(original).items() if not file.is_relative_to(copy)} == before
    assert {path.name for path in original.parent.iterdir()} == {"shop", name.split("/")[0]}


def test_a_version_that_is_only_at_the_former_place_is_copied_in(enter, add_version):
    original = enter("shop")
    add_version()
    shutil.copy(original / "mlflow.db", enter("copy"))
    assert REGISTRY.require().folder().is_relative_to(original.parent / "copy")
    assert (models(original), models(original.parent / "copy")) == (1, 1)


def test_a_database_that_an_unescaped_path_put_in_another_folder_is_brought_home(enter, add_version):
    home, other = enter("p%41c"), Path("pAc")
    add_version()
    other.mkdir()
    (home / "mlflow.db").rename(other / "mlflow.db")
    (home / "location").touch()
    status = subprocess.run([sys.executable, "-m", "recsys.cli", "export", "out"], capture_output=True, text=True)
    assert "Wrote models:/recsys/1" in status.stdout, status.stderr
    assert (home / "mlflow.db").exists()


def test_nothing_is_written_or_deleted_where_others_pointed_the_registry(enter, add_version, packaged):
    home, elsewhere = enter("shop"), shutil.copytree(packaged, Path("elsewhere").absolute())
    client().create_experiment("recsys", elsewhere.as_uri())
    REGISTRY.register(None, elsewhere.as_uri(), "", is_sample=False)
    before = contents(elsewhere)
    assert add_version().folder().is_relative_to(home)
    assert REGISTRY.prune(1) == [1]
    assert contents(elsewhere) == before


def test_a_home_that_others_could_read_is_closed_by_the_next_command(enter, add_version):
    home = enter("shop")
    add_version()
    for path in (paths := [home, home / "artifacts", home / "mlflow.db"]):
        path.chmod(0o755 if path.is_dir() else 0o644)
    assert Scorer(Config()).version.number == 1
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


def test_a_folder_that_is_everyones_stays_open_and_what_we_put_in_it_does_not(enter):
    (home := enter("tmp")).chmod(0o1777)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder("store"), home)] == [0o700, 0o1777]


def revision(database):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("SELECT version_num FROM alembic_version").fetchone()[0]


@pytest.fixture
def older(enter, add_version):
    """A home with one version, whose database is one of MLflow's migrations behind."""
    original = enter("shop")
    add_version()
    home = shutil.copytree(original, original.parent / "older")
    command.downgrade(_get_alembic_config(sqlite_url(home / "mlflow.db")), "-1")
    assert revision(home / "mlflow.db") != revision(original / "mlflow.db")
    return home


def test_an_older_database_is_backed_up_and_migrated(enter, older):
    before, current = revision(older / "mlflow.db"), revision("shop/mlflow.db")
    enter("older")
    assert REGISTRY.aliases() == {"champion": 1}
    (backup,) = (older / "backups").iterdir()
    assert (revision(backup), revision(older / "mlflow.db")) == (before, current)


def test_a_read_only_home_serves_though_it_was_moved_and_is_older(enter, older, monkeypatch):
    before, access = contents(older), os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != older and access(path, mode))  # root ignores modes
    enter("older")
    assert Scorer(Config()).version.folder().is_relative_to(older / "artifacts")
    assert contents(older) == before


def test_a_database_that_is_not_ours_or_is_newer_is_left_alone(enter, older, monkeypatch):
    before = contents(older)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", sqlite_url(older / "mlflow.db"))
        with pytest.raises(RecsysError, match=r"older schema.*mlflow db upgrade"):
            REGISTRY.aliases()
    assert contents(older) == before
    with closing(sqlite3.connect(enter("older") / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(RecsysError, match=r"A newer MLflow.*Upgrade MLflow"):
        REGISTRY.aliases()
