import bz2
import gzip
import io
import lzma
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from tables import CLEAN, CLEAN_ROWS, read_with, rows_of, workbook

from recsys.data.io.write import write_table
from recsys.errors import RecsysError

FRAME = pd.DataFrame(CLEAN_ROWS, columns=["user_id", "item_id", "rating", "timestamp"])


def zipped(**files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FILES = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(**{"export/a.csv": CLEAN, "README.txt": "notes", "__MACOSX/export/._a.csv": "x"}),
    "Parquet": FRAME.to_parquet(),
    "Parquet with an index": FRAME.set_index("user_id").to_parquet(),
    "Parquet with categories and dates": FRAME.astype({"item_id": "category", "timestamp": "M8[s]"}).to_parquet(),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON Lines in gzip": gzip.compress(FRAME.to_json(orient="records", lines=True).encode("utf-8-sig")),
    "a JSON array": FRAME.to_json(orient="records", indent=2),
    "workbook": workbook(
        Notes=[["Read me"]], Data=[["March"], [], [None, *FRAME], *([None, *row] for row in CLEAN_ROWS)]
    ),
}


@pytest.mark.parametrize("form", FILES)
def test_a_format_is_known_by_its_content(read, form):
    assert rows_of(read(FILES[form])[0]) == CLEAN_ROWS


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz", "zip", "Parquet", "JSON Lines", "workbook"])
def test_a_file_that_was_cut_off_is_refused(read, form):
    with pytest.raises(RecsysError, match=r"export it again|not valid JSON"):
        read(FILES[form][:-20])


@pytest.mark.parametrize("frame", [FRAME, FRAME.set_index(["user_id", "item_id"]), pd.DataFrame(CLEAN_ROWS)])
def test_a_dataframe_is_read_and_left_unchanged(frame):
    before = frame.copy()
    assert rows_of(read_with(frame, scale=(0, 5))[0]) == CLEAN_ROWS
    assert frame.equals(before)


def test_json_ids_keep_every_digit_and_may_change_type(read):
    lines = ['{"user": 9007199254740993, "item": 123456789012345678901234}', '{"item": "x", "user": "a", "rating": 2}']
    dataset, _ = read("\n".join([*lines, '{"user": 7.0, "item": "x", "rating": "3", "tags": [1]}']))
    assert rows_of(dataset, "rating") == [
        ("9007199254740993", "123456789012345678901234", None),
        ("a", "x", 2),
        ("7", "x", 3),
    ]


def test_a_workbook_has_numbers_dates_and_rounded_ids(read):
    day = datetime(2024, 1, 2)
    dataset, reading = read(workbook(A=[["User", "Item", "Date"], [17850, 1, day], [1, 2, day], [1.23e18, 1, day]]))
    assert rows_of(dataset, "time") == [("17850", "1", 1704153600), ("1", "2", 1704153600)]
    assert reading.set_aside["row"].tolist() == [4]


def test_two_tables_in_a_workbook_need_a_choice(read):
    content = workbook(Old=[["user", "item"], ["a", "x"]], New=[["user", "item"], ["b", "y"]])
    with pytest.raises(RecsysError, match=r"Set sheet .* Old, New"):
        read(content)
    assert rows_of(read(content, sheet="New")[0], "row") == [("b", "y", 2)]


def test_two_tables_in_a_zip_are_named(read):
    with pytest.raises(RecsysError, match="must hold one table, and holds a, b"):
        read(zipped(a=CLEAN, b=CLEAN))


@pytest.mark.parametrize("ending", ["", "/part-*", "/**/part-?.*"])
def test_parts_in_a_folder_are_one_table(file, tmp_path, ending):
    file(FRAME[:1].to_csv(index=False), "parts/part-0.csv")
    file(FRAME[1:].iloc[:, ::-1].to_parquet(), "parts/part-1.parquet")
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


def test_sqlite_is_read_by_table_or_query_and_never_changed(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        FRAME.to_sql("order", connection, index=False)
    url = f"sqlite:///{tmp_path}/shop.db"
    with pytest.raises(RecsysError):
        read_with(url, query='DELETE FROM "order"')
    assert rows_of(read_with(f"{url}#order")[0]) == CLEAN_ROWS
    assert rows_of(read_with(f"{url}#SELECT * FROM \"order\" WHERE item_id LIKE '%b'")[0]) == CLEAN_ROWS[1:]
    with pytest.raises(RecsysError, match="no database at"):
        read_with(f"sqlite:///{tmp_path}/other.db#events")
    assert not (tmp_path / "other.db").exists()


QUERY = """SELECT * FROM (VALUES
    (9007199254740993::numeric(30, 2), '007', 4.5::numeric, '2023-11-14 23:13:20+01'::timestamptz),
    (9007199254740992, 'a:b%', NULL, '2023-11-14 22:15:00+00'),
    (1, 'c', 2, '2023-11-14 22:15:00+00')) AS t(customer_id, sku, stars, created_at)"""


def test_postgres_keeps_ids_zones_and_nulls(postgres_url, monkeypatch):
    password = postgres_url.split(":")[2].split("@")[0]
    monkeypatch.setenv("SHOP_PASSWORD", password)
    for url in (postgres_url, postgres_url.replace(password, "${SHOP_PASSWORD}").replace("postgresql:", "postgres:")):
        dataset, reading = read_with(url, query=QUERY)
        assert rows_of(dataset) == [
            ("9007199254740993", "007", 4.5, 1700000000),
            ("9007199254740992", "a:b%", None, 1700000100),
            ("1", "c", 2, 1700000100),
        ]
        assert password not in str(reading.facts())


def test_postgres_failures_name_the_cause_and_not_the_password(postgres_url):
    password = postgres_url.split(":")[2].split("@")[0]
    for url, query, cause in [
        (postgres_url.replace(password, password + "x"), QUERY, "authentication failed"),
        (postgres_url, "missing_table", "does not exist"),
        (postgres_url, "CREATE TABLE t (a int)", "read-only|syntax error"),
        (postgres_url, None, "Set query"),
    ]:
        with pytest.raises(RecsysError, match=cause) as failure:
            read_with(url, query=query)
        assert password not in str(failure.value)


def test_s3_holds_files_folders_and_globs(s3_bucket):
    write_table([FRAME[:1]], f"{s3_bucket}/reading/log/0.csv.gz", "test")
    assert read_with(f"{s3_bucket}/reading/log")[1].rows_read == 1
    write_table([FRAME[1:]], f"{s3_bucket}/reading/log/1.parquet", "test")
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


def test_a_comment_above_json_lines_is_refused_as_bad_json(read):
    with pytest.raises(RecsysError, match="not valid JSON Lines"):
        read('# exported today\n{"user": "a", "item": "x", "rating": 1}\n')


def test_bzip2_is_known_at_any_level(read):
    assert rows_of(read(bz2.compress(CLEAN.encode(), 1))[0]) == CLEAN_ROWS


def test_an_s3_glob_may_match_folders(s3_bucket):
    for day, rows in (("2024-01-31", FRAME[:1]), ("2024-02-01", FRAME[1:2]), ("2024-02-02", FRAME[2:])):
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


def test_a_far_date_in_sparks_old_timestamps_is_set_aside(read):
    times = pa.array([datetime(2024, 1, 2), datetime(2024, 1, 2), datetime(9999, 12, 31)])
    table = pa.table({"user": ["a", "b", "c"], "item": ["x"] * 3, "time": times})
    parquet.write_table(table, buffer := io.BytesIO(), use_deprecated_int96_timestamps=True)
    dataset, reading = read(buffer.getvalue())
    assert dataset.events.time.tolist() == [1704153600] * 2
    assert reading.set_aside["row"].tolist() == [3]


def test_text_in_a_workbook_that_looks_like_an_escape_is_exact(read):
    cells = {"a_x0041_b": "a_x0041_b", "c_x005F_x0042_d": "c_x0042_d", "e_x0001_f": "e\x01f"}
    dataset, _ = read(workbook(A=[["user", "item"], *(["u", stored] for stored in cells)]))
    assert dataset.items.ids.to_pylist() == list(cells.values())
