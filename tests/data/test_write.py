import json
import os
import stat

import openpyxl
import pandas as pd
import pytest
from pyarrow import parquet

from recsys.data.io.write import write_table
from recsys.data.requests import read_pairs
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError

IDS = ["007", "NA", "-5", "@a", "+1 (555) 010", 'a,"b"', "two\nlines", "9007199254740993", "=1+1"]
FRAME = pd.DataFrame({"user_id": IDS, "item_id": "x", "score": -1.5})
SUFFIXES = [".csv", ".csv.gz", ".parquet", ".xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ids_come_back_exactly(tmp_path, suffix):
    path = tmp_path / "new" / f"out{suffix}"
    ids = IDS[:-1] if suffix == ".csv" else IDS
    assert write_table([FRAME[:0], FRAME[:2], FRAME[2 : len(ids)]], str(path), "recsys/3") == len(ids)
    assert read_pairs(path, InputSettings())["user_id"].tolist() == ids


def test_a_csv_is_plain_and_its_model_is_recorded_beside_it(tmp_path):
    write_table([FRAME[:1], FRAME[1:2]], str(tmp_path / "out.csv"), "recsys/3")
    assert (tmp_path / "out.csv").read_text() == "user_id,item_id,score\n007,x,-1.5\nNA,x,-1.5\n"
    assert json.loads((tmp_path / "out.csv.model.json").read_text()) == {"model": "recsys/3", "rows": 2}


def test_parquet_records_its_model_and_keeps_the_columns_of_no_rows(tmp_path):
    assert write_table([FRAME[:0]], str(tmp_path / "out.parquet"), "recsys/3") == 0
    schema = parquet.read_schema(tmp_path / "out.parquet")
    assert (schema.names, schema.metadata[b"recsys.model"]) == (list(FRAME), b"recsys/3")


def test_in_a_csv_other_text_than_ids_is_defused(tmp_path):
    titles = ["=1+1", "+A1", " @x", "-5", "Up"]
    write_table([pd.DataFrame({"item_id": "-9qZ", "title": titles})], f"{tmp_path}/a.csv", "m")
    written = pd.read_csv(tmp_path / "a.csv")
    assert written["title"].tolist() == ["'=1+1", "'+A1", "' @x", "-5", "Up"]
    assert set(written["item_id"]) == {"-9qZ"}


@pytest.mark.parametrize("formula", ["=1+1", "@SUM(A1)", '+HYPERLINK("x")', "-2+cmd|x!A0"])
def test_a_csv_never_holds_an_id_that_a_spreadsheet_would_run(tmp_path, formula):
    with pytest.raises(RecsysError, match=r"would run the item_id .* \.xlsx"):
        write_table([FRAME[:1], FRAME[:1].assign(item_id=formula)], f"{tmp_path}/a.csv", "m")
    assert not list(tmp_path.iterdir())


def test_in_a_workbook_ids_are_text_and_never_formulas(tmp_path):
    write_table([FRAME], str(tmp_path / "out.xlsx"), "recsys/3")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert [(cell.value, cell.data_type) for cell in book.active["A"][1:]] == [(one, "s") for one in IDS]
    assert book.properties.description == "recsys/3"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_part_way_leaves_the_old_file_and_nothing_else(tmp_path, suffix):
    def batches():
        yield FRAME[:2]
        raise RuntimeError("scoring failed")

    (path := tmp_path / f"out{suffix}").write_text("yesterday")
    with pytest.raises(RuntimeError, match="scoring failed"):
        write_table(batches(), str(path), "m")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "yesterday")]


@pytest.mark.parametrize(("name", "words"), [("out.txt", r"End it in \.csv"), ("file/out.csv", "Cannot write")])
def test_a_bad_destination_is_explained(tmp_path, name, words):
    (tmp_path / "file").touch()
    with pytest.raises(RecsysError, match=words):
        write_table([FRAME], str(tmp_path / name), "m")


def test_in_a_workbook_an_id_that_looks_like_an_escape_stays_exact(tmp_path):
    ids = ["a_x0041_b", "_x005F_", "_x0041_x0042_", "_x0041\x07", "a_b"]
    write_table([pd.DataFrame({"item_id": ids})], str(tmp_path / "out.xlsx"), "m")
    rows = pd.read_excel(tmp_path / "out.xlsx", engine="calamine")
    assert rows["item_id"].tolist() == ids


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_link_is_written_through_and_the_file_keeps_its_mode(tmp_path, mode):
    (file := tmp_path / "dated" / "monday").parent.mkdir()
    file.write_text("yesterday")
    file.chmod(mode)
    (link := tmp_path / "latest.csv").symlink_to("dated/monday")
    write_table([FRAME[:1]], str(link), "m")
    assert (link.is_symlink(), stat.S_IMODE(file.stat().st_mode)) == (True, mode)
    assert file.read_text() == "user_id,item_id,score\n007,x,-1.5\n"
    assert {path.name for path in tmp_path.rglob("*")} == {"dated", "monday", "latest.csv", "latest.csv.model.json"}


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_an_ordinary_file_is_replaced(tmp_path, make):
    make(tmp_path / "out.csv")
    with pytest.raises(RecsysError, match="not an ordinary file"):
        write_table([FRAME[:1]], str(tmp_path / "out.csv"), "m")
    assert [(path.name, path.is_file()) for path in tmp_path.rglob("*")] == [("out.csv", False)]
