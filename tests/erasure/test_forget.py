"""`recsys forget`, on a home that the real Prefect and MLflow wrote."""

import base64
import re
import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from dataclasses import replace
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import pytest
from projects import EVENTS, SERVER
from shop import model_of, shop_data

from recsys.core.ids import Vocabulary
from recsys.data.settings import InputSettings
from recsys.erasure import forget as erasure
from recsys.erasure import forgotten as forgotten_module
from recsys.erasure.forget import requested_ids
from recsys.errors import RecsysError
from recsys.tracking.client import client
from recsys.tracking.embedded import copy_database
from recsys.tracking.packaging import unpack
from recsys.tracking.runs import retrain_run

ROWS = EVENTS.assign(user_id=[f"person{n}@example.org" for n in EVENTS.user_id])
USERS = sorted(set(ROWS.user_id[:6000]))
ANN, BOB, CY = USERS[:3]


def traces(folder, *users):
    """The files that hold one of the ids, the hash of it that a profile has, or its text in a pickle."""
    hashes = pd.util.hash_array(pd.Series(users).to_numpy(object)).astype("uint32")
    needles, found = [str(one).encode() for one in (*users, *hashes)], set()
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        with suppress(ValueError):
            content += base64.b64decode(content) if path.parent.name == "storage" else b""
        if any(needle in content for needle in needles):
            found.add(path.name if path.suffix else path.parent.name)
    return found


def users_of(project, reference="champion"):
    return set(unpack(project.registry.require(reference).folder()).everyone())


def lists(project, users):
    return unpack(project.registry.require().folder()).recommend(users).groupby("user_id").item_id.agg(list)


def test_no_trace_of_a_forgotten_user_is_left_in_the_home(project, shared_home, monkeypatch):
    bad_rows = ROWS[ROWS.user_id.isin([ANN, CY])].drop_duplicates("user_id").assign(rating="high")
    project.export(pd.concat([ROWS[:6000], bad_rows]))
    project.export(pd.DataFrame({"user_id": USERS[:50], "age": range(50)}), "users.csv")
    project.configure(f"user_features = 'users.csv'\ninput.exclude_users = ['{BOB}']")
    with patch.object(forgotten_module, "hashed_ids", list):  # as the first release stored them
        project.retrain()
    version = project.registry.require()
    client().copy_model_version(version.uri, "copy")
    for run in ("unregistered", "cut-short"):
        shutil.copytree(version.folder(), project.home / "artifacts/other" / run / "artifacts/model")
    (project.home / "artifacts/other/cut-short/artifacts/model/data/recommender/model.json").unlink()
    examples = re.findall("<h3>User <bdi>(.*?)<", (project.home / "reports/recsys.html").read_text())
    shown = min(set(examples) - {ANN, CY})

    # A retrain with the home's own Prefect server fails, with a message that quotes the first ids.
    project.export(pd.DataFrame({"user_id": [f"x{n}" for n in range(9)], "age": 1}), "wrong.csv")
    (project.home / "prefect").mkdir(exist_ok=True)
    copy_database(shared_home[0] / "prefect/prefect.db", project.home / "prefect/prefect.db")  # it has the tables
    with monkeypatch.context() as environment:
        for name in SERVER:
            environment.delenv(name)
        assert ANN in project.start("retrain", "events.csv", "--user-features", "wrong.csv").communicate()[1]
    (project.home / "backups").mkdir(exist_ok=True)
    shutil.copy(project.home / "mlflow.db", project.home / "backups/mlflow-1.db")
    gone = [ANN, BOB, shown]
    held = {"users.arrow", "lineage.json", "config.json", "report.html", "recsys.html", "recsys.csv", "mlflow.db"}
    assert traces(project.home, *gone) >= held | {"mlflow-1.db", "storage"}
    assert traces(project.home / "prefect", ANN) & {"prefect.db", "prefect.db-wal"}
    before = lists(project, [CY, "unknown"])

    result = project.run(
        "forget", ANN, "--users", project.export(pd.DataFrame({"user_id": [BOB, shown, "x"]}), "u.csv")
    )
    assert result.exit_code == 0, result.output
    assert "Erased 3 users" in result.output
    assert "kept out all the same: x." in result.output
    assert "copy 1, recsys 1" in result.output
    assert traces(project.home, *gone) == set()
    assert not list(project.home.glob("store/*"))
    assert CY in (project.home / "set-aside/recsys.csv").read_text()
    assert lists(project, [CY, ANN]).to_dict() == {CY: before[CY], ANN: before["unknown"]}

    project.configure("")
    assert project.retrain(None).outcome == "promoted"
    assert users_of(project) == users_of(project, 1)
    assert traces(project.home, *gone) == set()
    assert f"Already forgotten: {ANN}" in project.run("forget", ANN).output


def test_excluded_users_are_never_stored_in_clear_and_a_bare_retrain_still_leaves_them_out(project):
    project.export(ROWS[:6000])
    project.configure(f"input.exclude_users = ['{ANN}']")
    project.retrain()
    project.configure("")
    project.export(ROWS[:6200])
    assert project.retrain(None).outcome == "promoted"
    assert users_of(project) == set(ROWS.user_id[:6200]) - {ANN}
    assert traces(project.home, ANN) == set()

    project.configure(f"input.exclude_users = ['{BOB}']")
    project.run("export", "model")
    assert traces(project.folder / "model", ANN, BOB) == set()
    assert set(unpack("model").everyone()) == users_of(project) - {BOB} != users_of(project)

    # The older version's files come back from a backup, after a user was forgotten.
    first = project.registry.require(1).folder()
    backup = shutil.copytree(first, project.folder / "backup")
    project.run("forget", CY)
    shutil.copytree(backup, first, dirs_exist_ok=True)
    project.run("rollback")
    assert project.aliases["champion"] == 1
    assert traces(project.home, CY) == set()


def test_a_retrain_that_is_running_registers_no_forgotten_user_and_finishes_the_erasure(project, monkeypatch):
    from recsys.flows import steps

    project.export(ROWS[:6000])
    gate, outputs = steps.gate, []

    def gate_after_a_request(*arguments):
        request = threading.Thread(target=lambda: outputs.append(project.run("forget", ANN).output))
        request.start()
        request.join()
        return gate(*arguments)

    def report(*arguments):
        assert traces(project.home / "artifacts", ANN) == set()
        return record(*arguments)

    record = steps.report
    monkeypatch.setattr(steps, "gate", gate_after_a_request)
    monkeypatch.setattr(steps, "report", report)
    project.retrain()
    assert "A retrain is running" in outputs[0]
    assert users_of(project) == set(ROWS.user_id[:6000]) - {ANN}
    assert traces(project.home, ANN) == set()
    assert not list(project.home.glob("store/*"))
    assert not erasure.is_erasure_unfinished()


def test_a_short_id_erases_the_user_and_not_the_item_and_a_damaged_version_is_named(project):
    with retrain_run("recsys") as run:
        run.tag(verdict="Version 1 has 8 members.")
        model_of(replace(shop_data(rated=False), items=Vocabulary(pa.array(map(str, range(82))))), []).save(
            project.folder / "model/data/recommender"
        )
        folder = project.registry.register(run.id, run.upload_model(project.folder / "model"), "8", False).folder()
    assert "Erased 1 user " in project.run("forget", "8.0").output
    assert {"8", "08"} & users_of(project, 1) == {"08"}
    assert "8" in unpack(folder).items.ids.to_pylist()
    assert client().get_run(run.id).data.tags["verdict"] == "Version 1 has 8 members."

    (folder / "data/recommender/training/history.item.npy").write_bytes(b"")
    result = project.run("forget", "42")
    assert result.exit_code == 1
    assert "models:/recsys/1: its files are damaged" in result.output
    assert (folder / "data/recommender/model.json").exists()
    client().delete_model_version("recsys", "1")
    assert erasure.is_erasure_unfinished()
    assert project.run("forget", "--again").exit_code == 0
    assert not folder.exists()
    assert not erasure.is_erasure_unfinished()


def test_what_forget_cannot_rewrite_is_named(project):
    with pytest.raises(RecsysError, match="Name the users"):
        project.run("forget")
    with closing(sqlite3.connect(project.home / "own.db")) as own, own:
        own.execute("CREATE TABLE notes AS SELECT ? AS message", [f"of {ANN} "])
    client().create_registered_model("outside")
    client().create_model_version("outside", (project.folder / "elsewhere").as_uri())
    output = project.run("forget", ANN).output
    for phrase in ("own.db", "models:/outside/1", "source data", "exports", "backups", "next retrain"):
        assert phrase in output.partition("Not reached:")[2]


def requested(tmp_path, text, *named):
    (tmp_path / "users.csv").write_text(text)
    return requested_ids(list(named), str(tmp_path / "users.csv"), InputSettings()).to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ann\nbob\n", ["ann", "bob"]),
        ("asked,user_id\n2024-03-01,007\n2024-03-02,7.0\n", ["007", "7"]),
        ("user_id\n12|345\n12|346\n", ["12|345", "12|346"]),
    ],
)
def test_a_file_is_a_list_of_ids_or_a_table(tmp_path, text, expected):
    assert requested(tmp_path, text) == expected


def test_typed_ids_are_normalised_as_those_of_events_are(tmp_path):
    assert requested(tmp_path, "42\n", " 42 ", "42.0", "042", "") == ["42", "042"]


def test_lines_that_may_be_several_fields_are_refused(tmp_path):
    with pytest.raises(RecsysError, match="Nobody was forgotten"):
        requested(tmp_path, "12,345\n13,346\n")
