import pytest

from recsys.deployments.definitions import define
from recsys.errors import RecsysError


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
