import sqlite3
from contextlib import closing

import pandas as pd

from recsys.data.io.write import write_table
from recsys.data.read import read_dataset
from recsys.data.schema.interpret import excluding
from recsys.erasure.mentions import Mentions
from recsys.erasure.records import scrub_database, scrub_log, scrub_set_aside

ANN = "ann@example.org"


def mentions(*ids):
    return Mentions(excluding(list(ids)), ids)


def test_only_the_users_own_rows_leave_the_file_of_rows_set_aside(tmp_path):
    rows = [f"u{n},{n},3" for n in range(20)] + ["7,1,bad", "8,7,bad", "7.0,2,bad", "7,1,2,3", "9,1,2,3"]
    (tmp_path / "events.csv").write_text("\n".join(["user_id,item_id,rating", *rows]))
    write_table([read_dataset(tmp_path / "events.csv")[1].set_aside], str(path := tmp_path / "aside.csv"), "aside")
    assert scrub_set_aside(path, mentions("7")) == 3
    assert pd.read_csv(path)["values"].tolist() == ["user_id=8, item_id=7, rating=bad", "9,1,2,3"]
    assert scrub_set_aside(path, mentions("8", "9")) == 2
    assert scrub_set_aside(path, mentions("8", "9")) == 0


def test_a_database_in_use_loses_the_id_from_its_rows_free_pages_and_log(tmp_path, monkeypatch):
    monkeypatch.setenv("RECSYS_HOME", str(tmp_path / "home"))
    with closing(sqlite3.connect(tmp_path / "any.db", isolation_level=None)) as server:
        server.executescript("PRAGMA journal_mode=WAL; PRAGMA secure_delete=OFF; CREATE TABLE params (key, value)")
        rows = [("message", f"{ANN} failed"), ("version", "7"), ("input.exclude_users", f"['7', '{ANN}', 'cut sh")]
        server.executemany("INSERT INTO params VALUES (?, ?)", [*rows, ("deleted", f"{ANN} " * 2000)])
        server.execute("DELETE FROM params WHERE key = 'deleted'")
        assert scrub_database(tmp_path / "any.db", mentions(ANN, "7")) == 2
        assert [path.name for path in tmp_path.glob("any.db*") if ANN.encode() in path.read_bytes()] == []
        values = dict(server.execute("SELECT * FROM params"))
    assert (values["message"], values["version"]) == ("[forgotten] failed", "7")
    assert values["input.exclude_users"].count("hashed:") == 2


def test_a_server_goes_on_appending_to_a_log_that_was_scrubbed(tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as server:
        server.write(b"\xff\r\nof " + ANN.encode() + b"\n")
        assert scrub_log(tmp_path / "log", mentions(ANN)) == 1
        server.write(b"next\n")
    assert (tmp_path / "log").read_bytes() == b"\xff\r\nof [forgotten]\nnext\n"
