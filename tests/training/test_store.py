import os
import shutil
import time

import pytest

from recsys.training.store import COMPLETE, Store, entry_key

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


def test_trimming_drops_drafts_and_the_least_recently_used_and_nothing_of_the_users(tmp_path):
    store = Store(str(tmp_path))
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
