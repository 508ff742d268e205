"""The deployments as `recsys up` defines them, and as it registers them on a real Prefect server."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from prefect import get_client
from prefect.exceptions import PrefectHTTPStatusError
from prefect.states import Scheduled

from recsys.deployments.runner import define, tidy
from recsys.errors import RecsysError
from recsys.flows import supervision

NIGHTLY = "schedule.retrain = '0 2 * * *'"


@pytest.fixture
def config(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "other.toml").write_text(f"data = 'postgresql://me:hunter2@db/shop'\n{text}")
        return str(tmp_path / "other.toml")

    monkeypatch.setenv("RECSYS_HOME", str(tmp_path))
    return write


def test_only_scheduled_runs_are_marked_and_no_password_is_shown_or_stored(config):
    path = config("schedule = { retrain = '30 2 29 2 *', timezone = 'Europe/Paris' }")
    (retrain, score), facts = define(path, None, shared=False)
    (nightly,) = retrain.schedules
    assert (nightly.schedule.timezone, nightly.parameters) == ("Europe/Paris", {"scheduled": True})
    assert retrain.parameters == {"config": path}
    assert not score.schedules
    assert facts["Next retrain"].endswith("-02-29 02:30 Europe/Paris")
    assert facts["Data"] == "postgresql://me:***@db/shop"


@pytest.mark.parametrize(("shared", "names"), [(False, ["retrain", "score"]), (True, ["shop", "shop"])])
def test_models_keep_apart_on_a_shared_server(config, shared, names):
    assert [deployment.name for deployment in define(config(""), "shop", shared)[0]] == names


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("retrain = 'nightly'", "no cron expression"),
        ("retrain = '0 2 30 2 *'", "no cron expression"),
        ("score = '0 5 * * *'", "nowhere to go"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused_at_the_start(config, setting, message):
    with pytest.raises(RecsysError, match=message):
        define(config(f"schedule.{setting}"), None, shared=False)


@pytest.fixture
def client(project):
    with get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def start(project):
    """Register the retrain deployment under a name of this test's own, and give its id."""
    model = uuid4().hex

    def start(schedule="", config="recsys.toml"):
        (project.folder / config).write_text(f"data = 'events.csv'\n{schedule}")
        (retrain, _), _ = define(config, model, shared=True)
        tidy(retrain, deployment_id := retrain.apply())
        return deployment_id

    return start


def test_a_schedule_that_is_removed_from_the_config_is_removed_from_the_server(start, client):
    assert len(client.read_deployment_schedules(start(NIGHTLY))) == 1
    assert client.read_deployment_schedules(start()) == []
    assert len(client.read_deployment_schedules(start(NIGHTLY))) == 1


def test_only_the_newest_missed_run_is_kept_and_it_reads_todays_config(start, client, shared_home):
    deployment, now = start(NIGHTLY), datetime.now(UTC)
    *missed, by_hand = (
        client.create_flow_run_from_deployment(deployment, state=Scheduled(scheduled_time=now - timedelta(days))).id
        for days in (3, 1, 2, 4)
    )
    with closing(sqlite3.connect(shared_home[0] / "prefect/prefect.db", timeout=30)) as database, database:
        for run in missed:  # only the scheduler sets this, and only on runs in the future
            database.execute("UPDATE flow_run SET auto_scheduled = 1 WHERE id = ?", (str(run),))
    start(NIGHTLY, "moved.toml")
    runs = [client.read_flow_run(run) for run in (*missed, by_hand)]
    assert [run.state_name for run in runs] == ["Cancelled", "Scheduled", "Cancelled", "Scheduled"]
    assert runs[1].parameters["config"] == "moved.toml"


def test_a_password_in_a_parameter_is_refused_before_it_is_stored(start, client, shared_home):
    deployment, password = start(), uuid4().hex
    for given in ({"data": f"postgresql://me:{password}@db/a"}, {"item_features": f"db://h?password={password}"}):
        with pytest.raises(PrefectHTTPStatusError, match=r"\$\{NAME\} in place of its password") as refusal:
            client.create_flow_run_from_deployment(deployment, parameters=given)
        assert password not in str(refusal.value)
    stored = [*shared_home[0].glob("prefect/prefect.db*"), *shared_home[0].glob("logs/*")]
    assert not [file for file in stored if password.encode() in file.read_bytes()]
    allowed = {"data": "postgresql://me:${PASSWORD}@db/shop", "members": ["svd"], "preset": None}
    assert client.create_flow_run_from_deployment(deployment, parameters=allowed).parameters.items() >= allowed.items()


def test_a_password_that_was_stored_before_is_masked_at_the_next_start(start, client, shared_home, monkeypatch):
    run, password = client.create_flow_run_from_deployment(start()), uuid4().hex
    client.update_flow_run(run.id, parameters={"data": f"postgresql://me:{password}@db/shop", "accept_change": True})
    monkeypatch.setattr(supervision, "home", lambda: shared_home[0])  # the tests' server has a home of its own
    start()
    assert client.read_flow_run(run.id).parameters == {"data": "postgresql://me:***@db/shop", "accept_change": True}
    assert not [file for file in shared_home[0].glob("prefect/prefect.db*") if password.encode() in file.read_bytes()]


def test_a_password_that_a_call_from_python_stored_is_masked(project, client):
    with pytest.raises(RecsysError):
        project.retrain("nosuchdatabase://me:hunter2@db/shop#events")
    run = client.read_flow_run(project.runs("retrain")[0].data.tags["prefect_run"])
    assert run.parameters["data"] == "nosuchdatabase://me:***@db/shop#events"
