import sqlite3
from contextlib import closing

import psycopg
import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from tables import CLEAN_FRAME, CLEAN_ROWS, read_with, rows_of

from recsys.errors import RecsysError

CREATE = "CREATE TABLE clicks (user_id text, item_id text); INSERT INTO clicks VALUES ('a', 'x;'), ('b', 'delete')"
ROWS = [("a", "x;", 1), ("b", "delete", 1)]
WRITES = [
    "DROP TABLE clicks",
    "DELETE FROM clicks RETURNING *",
    "WITH old AS (SELECT 1) DELETE FROM clicks RETURNING *",
    "WITH gone AS (DELETE FROM clicks RETURNING *) SELECT * FROM gone",
    "SELECT * FROM clicks; COMMIT; DROP TABLE clicks",
    "SELECT * INTO copied FROM clicks",
    "PRAGMA user_version = 7",
]


def make_sqlite(path):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(CREATE)
    return path


class OtherDialect(SQLiteDialect_pysqlite):
    """A database that recsys has no way to open read-only."""

    supports_statement_cache = True


registry.register("other", __name__, "OtherDialect")


@pytest.mark.parametrize("backend", ["sqlite", "other"])
@pytest.mark.parametrize("query", [*WRITES, "VACUUM INTO 'copy.db'", "ATTACH 'new.db' AS new"])
def test_a_query_that_writes_is_refused_and_no_file_changes(tmp_path, monkeypatch, backend, query):
    monkeypatch.chdir(tmp_path)
    before = (path := make_sqlite(tmp_path / "shop.db")).read_bytes()
    with pytest.raises(RecsysError, match=r"read-?only|syntax error"):
        read_with(f"{backend}:///{path}#{query}")
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("backend", ["sqlite", "other"])
def test_words_in_strings_and_comments_and_a_closing_semicolon_are_no_writes(tmp_path, backend):
    query = "-- drop none;\nWITH c AS (SELECT * FROM clicks) SELECT * FROM c WHERE item_id IN ('x;', 'delete'); -- end"
    assert rows_of(read_with(f"{backend}:///{make_sqlite(tmp_path / 'shop.db')}", query=query)[0], "weight") == ROWS


def test_postgres_is_never_written_even_by_a_function_or_under_autocommit(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE read_only")
    url = postgres_url.rpartition("/")[0] + "/read_only"
    with psycopg.connect(url) as owner:
        owner.execute(CREATE)
        owner.execute("CREATE FUNCTION purge() RETURNS SETOF clicks AS 'DELETE FROM clicks RETURNING *' LANGUAGE sql")
    for query in (*WRITES, "SELECT * FROM purge()"):
        with pytest.raises(RecsysError, match=r"read-only|must not|not allowed|syntax error"):
            read_with(f"{url}?autocommit=true", query=query)
    assert rows_of(read_with(f"{url}#clicks")[0], "weight") == ROWS


@pytest.mark.parametrize("folder", ["p%41c", "a b", "50%"])
def test_a_sqlite_path_is_taken_as_written(tmp_path, folder):
    (tmp_path / "pAc").mkdir()
    (tmp_path / "pAc" / "shop.db").touch()
    path = make_sqlite(tmp_path / folder / "shop.db")
    assert rows_of(read_with(f"sqlite:///{path}#clicks")[0], "weight") == ROWS


def test_an_interval_is_the_watch_time(postgres_url):
    query = "SELECT * FROM (VALUES ('a', 'x', interval '10 min'), ('b', 'x', '30 s')) AS t(user_id, item_id, spent)"
    assert rows_of(read_with(postgres_url, query=query)[0], "weight") == [("a", "x", 2), ("b", "x", 0.5)]


def test_sqlite_is_read_by_table_or_query_and_never_changed(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        CLEAN_FRAME.to_sql("order", connection, index=False)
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
