"""Faults, made with real signals, disks and servers."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from projects import EVENTS, fitting
from servers import eventually, free_ports

from recsys.config import Config
from recsys.errors import RecsysError
from recsys.scoring import Scorer
from recsys.tracking.client import client

MEMBERS = ["--members", "baseline,svd,popular"]


def read_until(process, words):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if words in line:
            return "".join(lines)
    raise AssertionError(f"The run ended before {words!r}:\n{''.join(lines)}")


def fit_states(flow_run, last):
    """The state of each member's Prefect task, once that of the `last` to end has reached the server."""
    with get_client(sync_client=True) as prefect:
        tasks = prefect.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run]}))
    states = {task.name.split()[1]: task.state for task in tasks if task.name.startswith("fit ")}
    return states if last in states and all(state.is_final() for state in states.values()) else None


def until_yesterday(events):
    return events.assign(timestamp=events.timestamp + int(time.time() - events.timestamp.max()) - 86_400)


def test_members_that_fail_hang_or_are_killed_are_reported_and_the_rest_go_on(project):
    project.configure(
        """
        resources.timeout_minutes = 0.25
        member.diverging = { method = "svd", learning_rate = 50 }
        member.hanging = { method = "svd", epochs = 1_000_000 }
        member.killed = { method = "svd", epochs = 1_000_000 }
        """
    )
    with ThreadPoolExecutor() as background:
        background.submit(lambda: eventually(lambda: fitting("killed")).kill())
        summary = project.retrain(members=["diverging", "hanging", "killed", "baseline"])
    errors = {run.info.run_name: run.data.tags["error"] for run in project.runs("member") if "error" in run.data.tags}
    assert set(errors) == {"diverging", "hanging", "killed"}
    for name, words in {"diverging": "diverged", "hanging": "hung", "killed": "SIGKILL"}.items():
        assert words in errors[name]
    assert (summary.outcome, len(summary.notes)) == ("promoted", 3)

    states = eventually(lambda: fit_states(project.runs("retrain")[0].data.tags["prefect_run"], "hanging"))
    assert {name for name, state in states.items() if state.is_failed()} == set(errors)
    assert states["baseline"].is_completed()
    assert "Traceback" in states["diverging"].message
    assert 'svd.py", line' in states["hanging"].message
    (baseline,) = [run for run in project.runs("member") if run.info.run_name == "baseline"]
    logged = client().get_metric_history(baseline.info.run_id, "fit_seconds")[0].timestamp
    assert "rmse" in baseline.data.metrics
    assert logged < client().get_metric_history(baseline.info.run_id, "rmse")[0].timestamp


def test_a_retrain_killed_at_any_stage_leaves_the_champion_whole_and_its_work_is_reused(project):
    project.retrain()
    project.export(EVENTS[:6200])
    for stage, how in (("[1/", signal.SIGKILL), ("Stacking", signal.SIGINT), ("Packaging", signal.SIGTERM)):
        with project.start("retrain", "events.csv", *MEMBERS) as process, project.registry.lock():
            read_until(process, stage)
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(how)
            _, complaint = process.communicate(timeout=60)
        assert process.returncode != 0
        assert "Traceback" not in complaint
        assert psutil.wait_procs(children, 30)[1] == []
        assert project.aliases == {"champion": 1}
        assert project.run("recommend").exit_code == 0

    with project.registry.lock(), project.start("retrain", "events.csv", *MEMBERS) as process:
        progress = read_until(process, "Judging")
        process.kill()
    assert "took" not in progress
    assert "was killed" in project.run("status", "--check").output
    assert project.retrain(members=MEMBERS[1].split(",")).outcome == "promoted"
    assert {run.info.status for run in project.runs("retrain")} == {"FINISHED", "KILLED"}
    assert not any((project.home / "scratch").glob("*"))


def test_a_retrain_that_finds_the_champion_moved_is_judged_again(project):
    project.retrain(members=["svd", "ease", "popular"])
    project.retrain(accept_change=True)
    project.export(EVENTS[:6200])
    with project.registry.lock():
        process = project.start("retrain", "events.csv", "--members", "baseline,popular")
        read_until(process, "Judging")
        project.registry.promote(1)
    assert "judged again" in process.communicate(timeout=120)[1]
    assert (process.returncode, project.aliases) == (0, {"champion": 1, "challenger": 3})


def test_scoring_sees_one_version_through_a_promotion(project):
    project.retrain()
    scorer = Scorer(Config.load())
    users = scorer.user_ids(None)
    before = pd.concat(scorer.recommend(users))
    project.retrain(members=["ease"], accept_change=True)
    assert pd.concat(scorer.recommend(users)).equals(before)
    assert not pd.concat(Scorer(Config.load()).recommend(users)).equals(before)


def test_a_copied_home_keeps_to_itself_and_a_damaged_champion_is_replaced(project, monkeypatch):
    project.retrain()
    shutil.copytree(project.home, copy := project.folder / "copy")
    monkeypatch.setenv("RECSYS_HOME", str(copy))
    files = project.registry.require().folder()
    assert files.is_relative_to(copy)
    shutil.rmtree(files / "data")
    assert project.retrain().outcome == "promoted"
    shutil.rmtree(project.registry.require().folder())
    with pytest.raises(RecsysError, match=r"version 2 are missing.*--accept-change"):
        project.retrain()
    assert project.retrain(accept_change=True).version == 3
    assert len(list(project.home.glob("artifacts/**/model.json"))) == 1


def test_a_champion_that_cannot_be_compared_with_is_named_and_can_be_replaced(project):
    project.retrain(members=["baseline"])
    file = project.registry.require().folder() / "lineage.json"
    lineage = json.loads(file.read_text())
    lineage["plan"]["methods"]["baseline"]["retired_setting"] = 1
    file.write_text(json.dumps(lineage))
    with pytest.raises(RecsysError, match=r"this release lacks.*--accept-change"):
        project.retrain(members=["baseline"], split="random")
    file.write_text("{")
    with pytest.raises(RecsysError, match=r"lineage\.json of version 1.*damaged.*--accept-change"):
        project.retrain(members=["baseline"])
    assert project.retrain(members=["baseline"], split="random", accept_change=True).version == 2


def test_a_full_disk_is_named_and_the_champion_stays(project, tmp_path_factory):
    small = tmp_path_factory.mktemp("small")
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", small]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        project.retrain()
        project.configure(f"resources.store = '{small}'")
        with pytest.raises(RecsysError, match="disk is full"):
            project.retrain(project.export(EVENTS[:6200]))
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
    assert project.aliases == {"champion": 1}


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
