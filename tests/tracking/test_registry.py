import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest.mock import patch

import pytest
from mlflow import MlflowClient
from shop import shop

from recsys.config import Config
from recsys.errors import RecsysError
from recsys.scoring import Scorer
from recsys.system.home import sqlite_url, tracking_uri
from recsys.tracking.client import client
from recsys.tracking.registry import INDEX, Registry
from recsys.tracking.runs import retrain_run

REGISTRY = Registry("recsys")


@pytest.mark.parametrize("source", ["models:/recsys/1", "runs:/{run}/model", "{path}"])
def test_files_stay_until_the_last_version_that_uses_them_is_pruned(enter, add_version, source):
    home, first, other = enter("shop"), add_version(), Registry("staging")
    add_version()
    other.register(None, source.format(run=first.run_id, path=first.folder()), "", is_sample=False)
    assert (REGISTRY.prune(1), len(list(home.rglob("MLmodel")))) == ([1], 2)
    assert Scorer(Config(model="staging"), "1").model.recommend(["u9"]).equals(shop().recommend(["u9"]))
    client().copy_model_version("models:/recsys/2", "staging")
    assert (other.prune(1), len(list(home.rglob("MLmodel")))) == ([1], 1)


@pytest.fixture
def indexed(enter, add_version):
    """A home with two versions, of which the second is the champion and the first is pinned."""
    home = enter("shop")
    REGISTRY.alias(add_version(), "pinned")
    add_version()
    REGISTRY.promote(2)
    return home


def resolved_from_the_index(reference="champion"):
    with patch("recsys.tracking.registry.client", side_effect=AssertionError("MLflow was asked")):
        return REGISTRY.resolve(reference)


def test_the_index_gives_what_mlflow_does(indexed):
    REGISTRY.prune(2)
    for reference in ("champion", "pinned", "1", "2"):
        assert resolved_from_the_index(reference) == REGISTRY.require(reference)
    for reference in ("5", "nobody"):
        with pytest.raises(RecsysError, match="has no version"):
            REGISTRY.resolve(reference)


def test_our_own_changes_leave_the_index_current(indexed):
    REGISTRY.promote(1)
    assert resolved_from_the_index().number == 1
    REGISTRY.rollback(lambda version: None)
    assert resolved_from_the_index().number == 2
    with pytest.raises(ZeroDivisionError), retrain_run("another-model"):
        raise ZeroDivisionError
    assert resolved_from_the_index().number == 2


def test_scoring_from_the_index_does_not_import_mlflow(indexed):
    code = "import sys, recsys.scoring as s; print(s.Scorer(s.Config()).version.number, 'mlflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2 False\n"


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_an_alias_that_mlflow_moves_is_followed_though_the_clock_stands_still(indexed, journal_mode):
    database = indexed / "mlflow.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute(f"PRAGMA journal_mode = {journal_mode}")
    for number in (1, 2, 1):
        before = database.stat()
        MlflowClient(tracking_uri(), tracking_uri()).set_registered_model_alias("recsys", "champion", number)
        os.utime(database, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert REGISTRY.resolve().number == number


def test_a_version_that_mlflow_deletes_is_gone(indexed):
    client().delete_model_version("recsys", "1")
    for reference in ("1", "pinned"):
        with pytest.raises(RecsysError, match="has no version"):
            REGISTRY.resolve(reference)


def test_a_copy_of_a_home_does_not_use_the_originals_index(indexed, enter):
    copy = shutil.copytree(indexed, indexed.parent / "copy")
    enter("copy")
    assert REGISTRY.resolve().folder().is_relative_to(copy)
    assert resolved_from_the_index().folder().is_relative_to(copy)


def test_a_server_does_not_use_the_homes_index(indexed, enter, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_url(enter("server") / "mlflow.db"))
    enter("shop")
    with pytest.raises(RecsysError, match="There is no model"):
        REGISTRY.resolve()


@pytest.mark.parametrize("damage", ["", "[]", "{}"])
def test_a_damaged_index_is_written_again(indexed, damage):
    (indexed / "cache" / INDEX).write_text(damage)
    assert REGISTRY.resolve().number == resolved_from_the_index().number == 2
