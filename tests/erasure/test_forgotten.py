import json
import shutil

import pyarrow as pa
import pytest

from recsys.erasure.forgotten import FILE, Forgotten, hashed_ids
from recsys.errors import RecsysError

IDS = pa.array(["ann@example.org", "7", "007", "Müller", None])


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSYS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def held(forgotten):
    return IDS.filter(forgotten.holds(IDS)).to_pylist()


def test_the_list_knows_its_users_without_holding_their_ids(home):
    assert held(Forgotten.load()) == []
    assert not home.exists()
    Forgotten.add(IDS[:2])
    Forgotten.add(IDS[3:4])
    assert held(Forgotten.load()) == ["ann@example.org", "7", "Müller"]
    assert "ann@" not in (home / FILE).read_text()


def test_a_list_that_was_written_earlier_still_matches(home):
    home.mkdir()
    (home / FILE).write_text(json.dumps({"0123456789abcdef": ["6bcf92f2cd61f5a7"]}))
    assert held(Forgotten.load()) == ["Müller"]


@pytest.mark.parametrize("lost", [FILE, f"artifacts/{FILE}"])
def test_either_copy_is_enough(home, lost):
    Forgotten.add(IDS[:1])
    (home / lost).unlink()
    assert held(Forgotten.load()) == ["ann@example.org"]


def test_restoring_a_backup_of_the_models_forgets_nobody_less(home):
    Forgotten.add(IDS[:1])
    backup = (home / "artifacts" / FILE).read_text()
    shutil.rmtree(home)
    Forgotten.add(IDS[1:2])
    (home / "artifacts" / FILE).write_text(backup)
    assert held(Forgotten.load()) == ["ann@example.org", "7"]


def test_a_damaged_list_is_an_error(home):
    Forgotten.add(IDS[:1])
    (home / FILE).write_text("{")
    with pytest.raises(RecsysError, match="is damaged"):
        Forgotten.load()


def test_hashed_exclusions_match_as_the_reader_would_and_forget_nobody():
    stored = hashed_ids([" 7.0", "ann@example.org"])
    assert "ann@" not in str(stored)
    assert hashed_ids(stored) == stored
    assert held(Forgotten.load().including([*stored, "007"])) == ["ann@example.org", "7"]
    assert held(Forgotten.load()) == []


def test_hashed_exclusions_mean_nothing_in_another_home(home):
    stored = hashed_ids(["7"])
    shutil.rmtree(home)
    assert hashed_ids(["7"])[0][-16:] != stored[0][-16:]
    with pytest.raises(RecsysError, match="lacks their key"):
        Forgotten.load().including(stored)
