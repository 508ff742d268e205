from pathlib import Path

import pandas as pd
import pytest
from tables import CLEAN, CLEAN_FRAME, CLEAN_ROWS, read_with, rows_of

from recsys.data.io.sources import is_read_from
from recsys.data.io.write import write_table
from recsys.errors import RecsysError


@pytest.mark.parametrize(
    "frame", [CLEAN_FRAME, CLEAN_FRAME.set_index(["user_id", "item_id"]), pd.DataFrame(CLEAN_ROWS)]
)
def test_a_dataframe_is_read_and_left_unchanged(frame):
    before = frame.copy()
    assert rows_of(read_with(frame, scale=(0, 5))[0]) == CLEAN_ROWS
    assert frame.equals(before)


@pytest.mark.parametrize("ending", ["", "/part-*", "/**/part-?.*"])
def test_parts_in_a_folder_are_one_table(file, tmp_path, ending):
    file(CLEAN_FRAME[:1].to_csv(index=False), "parts/part-0.csv")
    file(CLEAN_FRAME[1:].iloc[:, ::-1].to_parquet(), "parts/part-1.parquet")
    file("", "parts/part-2.csv")
    for extra in ("_SUCCESS", ".part-0.crc", "README.md", "_temporary/part-9.csv"):
        file("x", f"parts/{extra}")
    assert rows_of(read_with(f"{tmp_path}/parts{ending}")[0]) == CLEAN_ROWS


def test_a_partition_folder_is_a_column_and_a_bad_row_names_its_part(file, tmp_path):
    file("user,item,rating\na,x,1\n", "log/date=2024-01-01/a.csv")
    file("user,item,rating\nb,y,2\nc,z,abc\n", "log/date=2024-01-02/a.csv")
    dataset, reading = read_with(tmp_path / "log")
    assert rows_of(dataset) == [("a", "x", 1, 1704067200), ("b", "y", 2, 1704153600)]
    assert reading.set_aside[["row", "file"]].to_numpy().tolist() == [[3, "date=2024-01-02/a.csv"]]


def test_different_tables_in_a_folder_are_not_joined(file, tmp_path):
    file(CLEAN, "set/ratings.csv")
    file("item_id,title\n1,Heat\n", "set/movies.csv")
    with pytest.raises(RecsysError, match=r"different tables: movies.csv .* ratings.csv"):
        read_with(tmp_path / "set")


@pytest.mark.parametrize("name", ["nothing.csv", "nothing/*.csv"])
def test_a_missing_path_is_named(tmp_path, name):
    with pytest.raises(RecsysError, match=r"no data at .*nothing"):
        read_with(tmp_path / name)


def test_s3_holds_files_folders_and_globs(s3_bucket):
    write_table([CLEAN_FRAME[:1]], f"{s3_bucket}/reading/log/0.csv.gz", "test")
    assert read_with(f"{s3_bucket}/reading/log")[1].rows_read == 1
    write_table([CLEAN_FRAME[1:]], f"{s3_bucket}/reading/log/1.parquet", "test")
    assert rows_of(read_with(f"{s3_bucket}/reading/log/")[0]) == CLEAN_ROWS
    assert rows_of(read_with(f"{s3_bucket}/reading/*/*.parquet")[0]) == CLEAN_ROWS[1:]
    assert rows_of(read_with(f"{s3_bucket}/reading/log/1.parquet")[0]) == CLEAN_ROWS[1:]
    with pytest.raises(RecsysError, match="no data at"):
        read_with(f"{s3_bucket}/reading/nothing.csv")


def test_s3_failures_name_the_remedy_and_not_the_secret(s3_bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    for url in (f"{s3_bucket}/reading/log/1.parquet", s3_bucket.replace("//", "//key:hunter2@") + "/a.csv"):
        with pytest.raises(RecsysError, match="AWS") as failure:
            read_with(url)
        assert "hunter2" not in str(failure.value)


def test_an_s3_glob_may_match_folders(s3_bucket):
    for day, rows in (
        ("2024-01-31", CLEAN_FRAME[:1]),
        ("2024-02-01", CLEAN_FRAME[1:2]),
        ("2024-02-02", CLEAN_FRAME[2:]),
    ):
        write_table([rows], f"{s3_bucket}/days/day={day}/hour=0/part.parquet", "test")
    assert rows_of(read_with(f"{s3_bucket}/days/day=2024-02-*")[0]) == CLEAN_ROWS[1:]


LEFTOVERS = ["1.csv.bak", "1.bak.csv", "1.csv~", "1 - Copy.csv", "~$1.xlsx", "2.csv.part", "2.csv.crdownload", "2.tmp"]


@pytest.mark.parametrize("name", LEFTOVERS)
def test_a_backup_or_an_unfinished_file_is_skipped_and_named(file, tmp_path, name):
    file(CLEAN, "log/1.csv")
    leftover = file(CLEAN.replace("u1", "old"), f"log/{name}")
    dataset, reading = read_with(tmp_path / "log")
    assert rows_of(dataset) == CLEAN_ROWS
    assert f"skipped as backups or unfinished: {name}" in reading.facts()["Source"]
    assert "old" in read_with(leftover)[0].users.ids.to_pylist()


@pytest.mark.parametrize(
    ("name", "ending"), [("0.part", ""), ("a.csv.bak", "/*.bak"), ("old.csv", ""), ("a.part.csv", "")]
)
def test_parts_that_are_only_named_like_leftovers_are_read(file, tmp_path, name, ending):
    file(CLEAN, f"log/{name}")
    assert rows_of(read_with(f"{tmp_path}/log{ending}")[0]) == CLEAN_ROWS


def test_hives_default_partition_is_a_missing_value(file, tmp_path):
    missing = "__HIVE_DEFAULT_PARTITION__"
    for folder in ("user=a/event=buy", f"user=b/event={missing}", f"user={missing}/event=buy"):
        file("item\nx\n", f"log/{folder}/0.csv")
    dataset, reading = read_with(tmp_path / "log")
    assert rows_of(dataset, "weight") == [("a", "x", 4), ("b", "x", 1)]
    assert reading.dropped == {"no user id": 1}


@pytest.fixture
def linked_files(tmp_path, monkeypatch):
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
@pytest.mark.usefixtures("linked_files")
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
@pytest.mark.usefixtures("linked_files")
def test_what_a_source_does_not_read_may_be_written(destination, source):
    assert not is_read_from(destination, source)
