"""Faults, made with real signals, disks and servers."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime
from functools import partial
from threading import Event

import pandas as pd
import psutil
import pytest
from prefect import get_client
from prefect.client.schemas.filters import TaskRunFilter
from prefect.settings import temporary_settings
from projects import EVENTS, fitting
from servers import eventually, free_ports

from recsys.config import Config
from recsys.errors import RecsysError
from recsys.scoring import Scorer
from recsys.tracking.client import client

MEMBERS = ["--members", "baseline,svd,popular"]


class Tasks:
    """The task runs on the Prefect server, from the moment when this is made."""

    def __init__(self, prefect):
        self.prefect, self.since = prefect, datetime.now(UTC)

    def named(self, prefix):
        runs = self.prefect.read_task_runs(task_run_filter=TaskRunFilter(start_time={"after_": self.since}))
        return [run for run in runs if run.name.startswith(prefix)]

    def wait_for(self, prefix, process=None, ended=False):
        """Wait until such a task has started, or has `ended`."""
        eventually(lambda: any(run.end_time or not ended for run in self.named(prefix)), process=process, every=0.15)

    def first_fit(self, member):
        """The state of the member's first task to end, once all of its tasks have."""
        runs = self.named(f"fit {member} ")
        if runs and all(run.state.is_final() for run in runs):
            return min(runs, key=lambda run: run.end_time).state
        return None


@pytest.fixture
def prefect(shared_home):
    with temporary_settings(shared_home[1]), get_client(sync_client=True) as client:
        yield client


def until_yesterday(events):
    return events.assign(timestamp=events.timestamp + int(time.time() - events.timestamp.max()) - 86_400)


def test_members_that_fail_hang_or_are_killed_are_reported_and_the_rest_go_on(project, prefect):
    project.configure(
        """
        resources.timeout_minutes = 0.25
        member.diverging = { method = "svd", learning_rate = 50 }
        member.hanging = { method = "svd", epochs = 1_000_000 }
        member.killed = { method = "svd", epochs = 1_000_000 }
        """
    )
    members = ["diverging", "hanging", "killed", "baseline"]
    tasks, finished = Tasks(prefect), Event()

    def kill_fits():
        """Once `hanging` has timed out on one fold, it need not do so on each of the others."""
        timed_out = any(run.state.is_failed() for run in tasks.named("fit hanging "))
        for name in ("killed", "hanging") if timed_out else ("killed",):
            if child := fitting(name):
                child.kill()
        return finished.is_set()

    with ThreadPoolExecutor() as background:
        background.submit(eventually, kill_fits, every=0.5)
        try:
            summary = project.retrain(members=members)
        finally:
            finished.set()
    errors = {run.info.run_name: run.data.tags["error"] for run in project.runs("member") if "error" in run.data.tags}
    assert set(errors) == {"diverging", "hanging", "killed"}
    for name, words in {"diverging": "diverged", "hanging": "hung", "killed": "SIGKILL"}.items():
        assert words in errors[name]
    assert (summary.outcome, len(summary.notes)) == ("promoted", 3)

    states = {name: eventually(partial(tasks.first_fit, name)) for name in members}
    assert {name for name, state in states.items() if state.is_failed()} == set(errors)
    assert states["baseline"].is_completed()
    assert "Traceback" in states["diverging"].message
    assert 'svd.py", line' in states["hanging"].message
    (baseline,) = [run for run in project.runs("member") if run.info.run_name == "baseline"]
    logged = client().get_metric_history(baseline.info.run_id, "fit_seconds")[0].timestamp
    assert "rmse" in baseline.data.metrics
    assert logged < client().get_metric_history(baseline.info.run_id, "rmse")[0].timestamp


def test_a_retrain_killed_at_any_stage_leaves_the_champion_whole_and_its_work_is_reused(retrained, prefect):
    """While the test holds the registry's lock, no retrain can end before its signal comes."""
    retrained.export(EVENTS[:6200])
    for task, number in (("fit ", signal.SIGKILL), ("stack", signal.SIGINT), ("package", signal.SIGTERM)):
        tasks = Tasks(prefect)
        with retrained.start("retrain", "events.csv", *MEMBERS) as process, retrained.registry.lock():
            tasks.wait_for(task, process, ended=task == "fit ")
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(number)
            _, complaint = process.communicate(timeout=60)
        assert process.returncode != 0
        assert "Traceback" not in complaint
        assert psutil.wait_procs(children, 30)[1] == []
        assert retrained.aliases == {"champion": 1}
        assert retrained.run("recommend").exit_code == 0

    tasks = Tasks(prefect)
    with retrained.start("retrain", "events.csv", *MEMBERS) as process, retrained.registry.lock():
        tasks.wait_for("gate", process)
        process.kill()
        _, progress = process.communicate(timeout=60)
    assert ("took" in progress, tasks.named("fit ")) == (False, [])
    assert "was killed" in retrained.run("status", "--check").output
    assert retrained.retrain(members=MEMBERS[1].split(",")).outcome == "promoted"
    assert {run.info.status for run in retrained.runs("retrain")} == {"FINISHED", "KILLED"}
    assert not any((retrained.home / "scratch").glob("*"))


def test_a_retrain_that_finds_the_champion_moved_is_judged_again(retrained, prefect, caplog):
    better = retrained.retrain(members=["svd", "ease", "popular"], accept_change=True).version
    retrained.registry.promote(1)
    retrained.export(EVENTS[:6200])
    tasks = Tasks(prefect)
    with ThreadPoolExecutor() as background, retrained.registry.lock():
        retrain = background.submit(copy_context().run, retrained.retrain)
        tasks.wait_for("gate")
        retrained.registry.promote(better)
    assert "judged again" in caplog.text
    assert (retrain.result().outcome, retrained.aliases) == ("refused", {"champion": better, "challenger": 3})


def test_scoring_sees_one_version_through_a_promotion(retrained):
    scorer = Scorer(Config.load())
    users = scorer.user_ids(None)
    before = pd.concat(scorer.recommend(users))
    retrained.retrain(members=["ease"], accept_change=True)
    assert pd.concat(scorer.recommend(users)).equals(before)
    assert not pd.concat(Scorer(Config.load()).recommend(users)).equals(before)


def test_a_copied_home_keeps_to_itself_and_a_damaged_champion_is_replaced(retrained, retrained_home):
    files = retrained.registry.require().folder()
    assert files.is_relative_to(retrained.home)
    shutil.rmtree(files / "data")
    assert retrained.retrain().outcome == "promoted"
    shutil.rmtree(retrained.registry.require().folder())
    with pytest.raises(RecsysError, match=r"version 2 are missing.*--accept-change"):
        retrained.retrain()
    assert retrained.retrain(accept_change=True).version == 3
    assert len(list(retrained_home.glob("artifacts/**/model.json"))) == 1


def test_a_champion_that_cannot_be_compared_with_is_named_and_can_be_replaced(retrained):
    file = retrained.registry.require().folder() / "lineage.json"
    lineage = json.loads(file.read_text())
    lineage["plan"]["methods"]["baseline"]["retired_setting"] = 1
    file.write_text(json.dumps(lineage))
    with pytest.raises(RecsysError, match=r"can no longer be fitted.*--accept-change"):
        retrained.retrain(split="random")
    file.write_text("{")
    with pytest.raises(RecsysError, match=r"lineage\.json of version 1.*damaged.*--accept-change"):
        retrained.retrain()
    assert retrained.retrain(split="random", accept_change=True).version == 2


def test_a_full_disk_is_named_and_the_champion_stays(retrained, tmp_path_factory):
    small = tmp_path_factory.mktemp("small")
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", small]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        retrained.configure(f"resources.store = '{small}'")
        with pytest.raises(RecsysError, match="disk is full"):
            retrained.retrain(retrained.export(EVENTS[:6200]))
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
    assert retrained.aliases == {"champion": 1}


def test_an_mlflow_server_that_is_down_is_named(project, monkeypatch):
    address = f"http://127.0.0.1:{free_ports(1)[0]}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    with pytest.raises(RecsysError, match=f"MLflow at {address} failed"):
        project.retrain()


def test_a_dead_export_is_reported_by_a_scheduled_run_and_fails_the_status_check(project):
    project.export(until_yesterday(EVENTS[:6000]))
    project.retrain(scheduled=True)
    assert project.run("status", "--check").exit_code == 0
    project.configure("checks.max_event_age_days = 0.5")
    assert project.retrain(scheduled=True).outcome == "unchanged"
    assert "newest event" in project.runs("retrain")[0].data.tags["stale"]
    assert project.run("status", "--check").exit_code == 1


def test_an_old_champion_is_no_problem_once_the_run_that_told_of_it_has_replaced_it(project):
    events = until_yesterday(EVENTS[:6100])
    project.retrain(project.export(events[:6000]))
    project.configure("checks.max_champion_age_days = 1e-9")
    project.retrain(project.export(events), scheduled=True)
    assert "The champion is" in project.runs("retrain")[0].data.tags["stale"]
    project.configure("")
    assert json.loads(project.run("status", "--json").stdout)["problems"] == []
