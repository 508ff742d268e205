import os
import time

from servers import eventually

from recsys.system.home import sqlite_url
from recsys.tracking import runs
from recsys.tracking.client import client
from recsys.tracking.registry import Registry
from recsys.tracking.runs import past_runs, retrain_run

REGISTRY = Registry("recsys")


def test_any_script_may_name_a_kind_of_event(enter):
    enter("shop")
    tables = {"hindi": {"खरीद": 4}, "thai": {"ซื้อ": 4}, "tamil": {"வாங்கு": 4}, "long": {"a" * 300: 4}}
    with retrain_run("recsys") as run:
        run.log(tables | {"plain": {"add-to-cart": 2}})
    expected = {name: str(kinds) for name, kinds in tables.items()} | {"plain.add-to-cart": "2"}
    assert client().get_run(run.id).data.params == expected


def outcomes():
    return [run.outcome for run in past_runs("recsys", 5)]


def test_a_run_that_died_under_another_host_name_is_not_running(enter):
    enter("shop")
    with retrain_run("recsys") as run:
        tags = {"kind": "retrain", "host": "3f2a9c", "process": str(os.getpid())}
        client().create_run(run.experiment, start_time=1000, tags=tags)
        assert outcomes() == ["running", "interrupted"]


def test_from_another_home_a_run_is_alive_while_its_heart_beats(enter, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_url(enter("server") / "mlflow.db"))
    monkeypatch.setattr(runs, "HEARTBEAT_SECONDS", 0.05)
    enter("worker")
    with retrain_run("recsys") as run:
        enter("laptop")
        eventually(lambda: runs.HEARTBEAT in client().get_run(run.id).data.tags)
        long_ago = {"kind": "retrain", runs.HEARTBEAT: str(time.time() - 3600)}
        just_now = {"kind": "retrain", runs.HEARTBEAT: str(time.time())}
        for start, tags in ((2000, long_ago), (1000, just_now)):
            client().create_run(run.experiment, start_time=start, tags=tags)
        assert outcomes() == ["running", "interrupted", "running"]
        enter("worker")
