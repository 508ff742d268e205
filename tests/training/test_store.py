import os
import shutil
import time
from pathlib import Path

import pytest

from recsys.training.store import COMPLETE, Store, code_version, entry_key

A, B, C = map(entry_key, "abc")


def put(store, key, content=b"x" * 1000):
    with store.writing(key) as folder:
        (folder / "file").write_bytes(content)


def test_an_entry_counts_only_once_it_is_complete(tmp_path):
    store = Store(str(tmp_path))
    with pytest.raises(TypeError):
        put(store, A, content=None)
    assert store.find(A) is None
    put(store, A, b"first")
    put(store, A, b"second")
    assert (store.open(A) / "file").read_bytes() == b"first"
    (tmp_path / A / COMPLETE).unlink()
    assert store.find(A) is None
    put(store, A, b"third")
    assert (store.open(A) / "file").read_bytes() == b"third"


def test_trimming_drops_drafts_and_the_least_recently_used_and_nothing_of_the_users(tmp_path_factory):
    store = Store(str(tmp_path := tmp_path_factory.mktemp("a::b [1]")))
    for age, key in enumerate((A, B, C), 1):
        put(store, key)
        os.utime(tmp_path / key / COMPLETE, (age, age))
    for name in ("draft-abandoned", "holiday photos"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text("x")
    store.find(A)
    store.trim(2500, spare_seconds=time.time())
    assert len(list(tmp_path.iterdir())) == 5
    store.trim(2500)
    assert {path.name for path in tmp_path.iterdir()} == {A, C, "holiday photos"}


def test_another_machine_finds_an_entry_through_s3(tmp_path, monkeypatch, s3_bucket):
    monkeypatch.setenv("RECSYS_HOME", str(tmp_path))
    store = Store(f"{s3_bucket}/entries")
    put(store, A, b"shared")
    shutil.rmtree(store.local)
    assert (store.open(A) / "file").read_bytes() == b"shared"
    store.trim(0)
    assert store.find(A) is None


@pytest.fixture
def version_of(tmp_path, monkeypatch):
    """The code version of a library whose one member has this source."""

    def version_of(source):
        Path(tmp_path, "members", "one.py").write_text(source)
        return code_version.__wrapped__()

    (tmp_path / "members").mkdir()
    monkeypatch.setattr("recsys.training.store.PACKAGE", tmp_path)
    return version_of


def test_the_code_version_follows_the_code_and_not_its_comments_docstrings_or_layout(version_of):
    plain = "class One:\n  size = 1\n  def fit(self):\n    return 'a'"
    told = '"Module."\nclass One:\n "Class."\n size = (1)  # why\n "Field."\n\n def fit(self):\n  "Fit."\n  return "a"'
    assert version_of(told) == version_of(plain)
    assert len({version_of(source) for source in (plain, plain.replace("1", "2"), plain.replace("'a'", "'b'"))}) == 3


@pytest.mark.parametrize(("library", "counts"), [("lightgbm", True), ("implicit", True), ("rich", False)])
def test_the_code_version_follows_the_libraries_that_fit(version_of, tmp_path, monkeypatch, library, counts):
    before = version_of("")
    (upgraded := tmp_path / f"{library}-99.dist-info").mkdir()
    (upgraded / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {library}\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert (version_of("") != before) == counts
