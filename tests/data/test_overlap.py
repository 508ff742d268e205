from pathlib import Path

import pytest

from recsys.data.io.sources import is_read_from


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARTS", "parts")
    for name in ("a.csv", "b.csv", "c.csv", "x[1].csv", "shop.db", "parts/day=1/0.csv", "archive/old.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("user,item")
    links = {"soft.csv": "a.csv", "alias": "parts", "parts/b.csv": "../b.csv", "parts/day=0": "../archive"}
    for link, target in (links | {"db.csv": "shop.db"}).items():
        Path(link).symlink_to(target)
    Path("hard.csv").hardlink_to("a.csv")


@pytest.mark.parametrize(
    ("destination", "source"),
    [
        ("parts/../a.csv", "./a.csv"),
        ("soft.csv", "a.csv"),
        ("a.csv", "soft.csv"),
        ("hard.csv", "a.csv"),
        ("x[1].csv", "x[1].csv"),
        ("not-yet.csv", "not-yet.csv"),
        ("parts/day=1/0.csv", "parts"),
        ("alias/new/lists.csv", "${PARTS}"),
        ("b.csv", "parts"),
        ("lists.csv", "*.csv"),
        ("parts/day=2/lists.parquet", "alias/day=*"),
        ("archive/lists.csv", "parts/day=*"),
        ("parts/day=1/lists.csv", "**/*.csv"),
        ("db.csv", "sqlite:///shop.db#events"),
        ("s3://shop/events/lists.csv", "s3://shop/events/"),
        ("s3://shop/day=3/lists.csv", "s3://shop/day=*"),
    ],
)
def test_a_source_is_found_by_any_path_link_folder_or_glob(destination, source):
    assert is_read_from(destination, source)


@pytest.mark.parametrize(
    ("destination", "source"),
    [
        ("c.csv", "a.csv"),
        ("c.csv", "parts"),
        ("parts-lists.csv", "parts"),
        ("parts/_lists/today.csv", "parts"),
        ("lists.parquet", "*.csv"),
        ("out/lists.csv", "*.csv"),
        ("parts/lists.csv", "parts/day=*"),
        ("s3://shop/events-lists.csv", "s3://shop/events"),
        ("s3://shop/lists.csv", "."),
        ("a.csv", "postgresql://me:${RECSYS_TEST_UNSET}@db/shop#a"),
        ("a.csv", "movielens:100k"),
    ],
)
def test_what_a_source_does_not_read_may_be_written(destination, source):
    assert not is_read_from(destination, source)
