import json
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from planted import SEED, training_of
from shop import USERS, model_of, shop, shop_data

from recsys.blending.fitted import FittedMembers
from recsys.config import CheckSettings
from recsys.data.read import read_dataset
from recsys.data.schema.ids import excluding
from recsys.data.synthetic import generate
from recsys.erasure.models import OWN_FOLDER, erase_from_model, profile_without_users
from recsys.model import folder as stored
from recsys.model.recommender import Recommender
from recsys.tracking.client import LocalFiles
from recsys.tracking.packaging import unpack
from recsys.validation.checks import validate
from recsys.validation.profile import profile

GONE = ["u0", "u333", "u699"]
OTHERS = ["u1", "u334", "u698", "unknown"]
MLMODEL = f"flavors:\n  python_function:\n    code: code\n    data: {OWN_FOLDER}\n"


def packaged(folder):
    (folder / "MLmodel").write_text(MLMODEL)
    return folder


@pytest.fixture
def every_method(tmp_path):
    """A model of the first format, with every method, and blends that have trees."""
    shutil.unpack_archive(Path(__file__).parents[1] / "model/formats/1.tar.xz", tmp_path / "data", filter="data")
    (tmp_path / "data/model").rename(tmp_path / OWN_FOLDER)
    return packaged(tmp_path)


def answers(model, users):
    pairs = pd.DataFrame([(user, f"i{n}") for user in users for n in range(0, 48, 5)], columns=["user_id", "item_id"])
    return [frame.drop(columns="user_id") for frame in (model.predict(pairs), model.recommend(users, k=3))]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(one, other, atol=1e-4)


def test_erased_users_are_answered_as_unknown_ones_and_the_others_as_before(every_method):
    before = unpack(every_method)
    expected = answers(before, OTHERS), answers(before, ["a", "b", "c"])
    assert erase_from_model(LocalFiles(every_method), excluding(GONE), every_method)
    after = unpack(every_method)
    assert_same(answers(after, OTHERS), expected[0])
    assert_same(answers(after, GONE), expected[1])
    assert set(before.everyone()) - set(after.everyone()) == set(GONE)
    assert_same(answers(before, OTHERS), expected[0])  # a process that had loaded it goes on
    assert not erase_from_model(LocalFiles(every_method), excluding(GONE), every_method)


@pytest.fixture
def todays_format(tmp_path):
    shop().save(tmp_path / OWN_FOLDER)
    return tmp_path


@pytest.mark.parametrize("model", ["every_method", "todays_format"])
def test_no_array_keeps_a_row_for_an_erased_user_and_the_format_stays(model, request):
    folder = request.getfixturevalue(model)
    own = folder / OWN_FOLDER
    before, history = json.loads((own / "model.json").read_text()), unpack(folder).fitted.training.history
    erase_from_model(LocalFiles(folder), excluding(["u7", "u133", "u199"]), folder)
    after = json.loads((own / "model.json").read_text())
    assert after | {"files": list(after["files"])} == before | {"files": list(before["files"])}
    sizes = {history.n_users, history.n_users + 1, len(history)}
    assert [path for path in own.rglob("*.npy") if sizes & set(np.load(path).shape)] == []
    assert b"u133" not in (own / "users.arrow").read_bytes()


def test_a_model_whose_every_user_is_erased_still_answers(every_method):
    expected = answers(unpack(every_method), ["a"])
    erase_from_model(LocalFiles(every_method), lambda ids: np.ones(len(ids), bool), every_method)
    assert_same(answers(unpack(every_method), ["u1"]), expected)
    assert unpack(every_method).recommend().empty


def test_dislikes_go_with_their_user(tmp_path):
    dataset = shop_data(rated=False)
    events = dataset.events
    disliked = np.arange(len(events)) % 25 == 0  # one of each user's events
    dataset = replace(dataset, events=replace(events, weight=np.where(disliked, -1, events.weight).astype(np.float32)))
    model_of(dataset, []).save(tmp_path / OWN_FOLDER)
    before = unpack(tmp_path).recommend(USERS[1:], k=80)
    erase_from_model(LocalFiles(tmp_path), excluding(USERS[:1]), tmp_path)
    after = unpack(tmp_path)
    assert after.fitted.training.rejected.nnz == disliked.sum() - 1
    assert len(after.recommend(USERS[:1], k=90)) == len(after.recommend(["unknown"], k=90))
    pd.testing.assert_frame_equal(after.recommend(USERS[1:], k=80), before, atol=1e-4)


class Killed(BaseException):
    pass


class KilledFiles(LocalFiles):
    """A folder whose writer is killed before its n-th change. Of the arrays, only one counts as a change."""

    def __init__(self, root, changes):
        super().__init__(root)
        self.changes = iter(range(changes, -1, -1))

    def put(self, name, file):
        if name.endswith("history.item.npy") or not name.endswith(".npy"):
            self.change()
        super().put(name, file)

    def delete(self, name=""):
        self.change()
        super().delete(name)

    def change(self):
        if not next(self.changes):
            raise Killed


@pytest.fixture
def small(tmp_path):
    model_of(shop_data(rated=False), []).save(tmp_path / "original" / OWN_FOLDER)
    return packaged(tmp_path / "original")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_kill_at_any_point_leaves_a_whole_model_and_the_next_try_finishes(small, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    finished, held = shutil.copytree(small, tmp_path / "finished"), []
    erase_from_model(LocalFiles(finished), excluding(["42"]), tmp_path)
    for changes in count():
        folder = shutil.copytree(small, tmp_path / str(changes))
        try:
            erase_from_model(KilledFiles(folder, changes), excluding(["42"]), tmp_path)
            break
        except Killed:
            model = unpack(folder)
        assert model.fitted.training.n_users == model.users.size
        held.append("42" in model.users.ids.to_pylist())
        Recommender._read(folder / (folder / "MLmodel").read_text().split()[-1], trust=False)  # as older code loads it
        erase_from_model(LocalFiles(folder), excluding(["42"]), tmp_path)
        assert contents(folder) == contents(finished)
    assert held == sorted(held, reverse=True)
    assert set(held) == {True, False}


def test_a_load_that_an_erasure_overtakes_gives_the_new_model(small, tmp_path, monkeypatch):
    load_members = stored._load_members

    def overtaken(*arguments):
        monkeypatch.undo()
        erase_from_model(LocalFiles(small), excluding(["42"]), tmp_path)
        return load_members(*arguments)

    monkeypatch.setattr(stored, "_load_members", overtaken)
    model = unpack(small)
    assert "42" not in model.users.ids.to_pylist()
    assert model.fitted.training.n_users == model.users.size


EVENTS = generate(6000, users=200, items=150, seed=SEED).astype({"user_id": str})
BOT = EVENTS.sample(5000, random_state=SEED).assign(user_id="bot", rating=1)  # it repeats each item many times
CASES = {
    "half of the users": (EVENTS, [str(n) for n in range(0, 200, 2)]),
    "the oldest users": (EVENTS, [str(n) for n in range(100)]),
    "users who dislike": (
        EVENTS.drop(columns="rating").assign(event=np.resize(["view", "dislike", "dislike"], len(EVENTS))),
        [str(n) for n in range(0, 200, 2)],
    ),
    "a bot": (pd.concat([EVENTS, BOT]), ["bot"]),
}


def erased_profile(table, users):
    dataset, reading = read_dataset(table)
    catalogue, fitted = SimpleNamespace(items=dataset.items), FittedMembers(training_of(dataset), {})
    model = SimpleNamespace(users=dataset.users, catalogue=catalogue, fitted=fitted)
    before = profile(dataset, reading)
    return before, profile_without_users(before, model, excluding(users)(dataset.users.ids))


@pytest.mark.parametrize("case", CASES)
def test_the_next_retrains_data_passes_the_checks_however_much_was_forgotten(case):
    table, users = CASES[case]
    before, after = erased_profile(table, users)
    tonight = read_dataset(table, forgotten=excluding(users))
    assert validate(*tonight, CheckSettings(), before).drifted
    assert validate(*tonight, CheckSettings(), after).failures == []


def test_the_counts_and_sketches_are_those_of_the_data_without_the_users():
    table, users = CASES["half of the users"]
    (before, after), truth = erased_profile(table, users), profile(*read_dataset(table[~table.user_id.isin(users)]))
    assert (after.events, after.users, after.items.events) == (truth.events, truth.users, truth.items.events)
    assert set(after.pairs.user) == set(before.pairs.user) & set(truth.users.hashes)
    times = table.timestamp[~table.user_id.isin(users)].to_numpy()
    assert after.times.events_since == [np.count_nonzero(times >= mark) for mark in after.times.marks]
