import bz2
import gzip
import io
import lzma
import zipfile
from datetime import datetime

import pyarrow as pa
import pytest
from pyarrow import parquet
from tables import CLEAN, CLEAN_FRAME, CLEAN_ROWS, rows_of, workbook

from recsys.errors import RecsysError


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
    "Parquet": CLEAN_FRAME.to_parquet(),
    "Parquet with an index": CLEAN_FRAME.set_index("user_id").to_parquet(),
    "Parquet with categories and dates": CLEAN_FRAME.astype({"item_id": "category", "timestamp": "M8[s]"}).to_parquet(),
    "JSON Lines": CLEAN_FRAME.to_json(orient="records", lines=True),
    "JSON Lines in gzip": gzip.compress(CLEAN_FRAME.to_json(orient="records", lines=True).encode("utf-8-sig")),
    "a JSON array": CLEAN_FRAME.to_json(orient="records", indent=2),
    "workbook": workbook(
        Notes=[["Read me"]], Data=[["March"], [], [None, *CLEAN_FRAME], *([None, *row] for row in CLEAN_ROWS)]
    ),
}


@pytest.mark.parametrize("form", FILES)
def test_a_format_is_known_by_its_content(read, form):
    assert rows_of(read(FILES[form])[0]) == CLEAN_ROWS


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz", "zip", "Parquet", "JSON Lines", "workbook"])
def test_a_file_that_was_cut_off_is_refused(read, form):
    with pytest.raises(RecsysError, match=r"export it again|not valid JSON"):
        read(FILES[form][:-20])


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


def test_a_comment_above_json_lines_is_refused_as_bad_json(read):
    with pytest.raises(RecsysError, match="not valid JSON Lines"):
        read('# exported today\n{"user": "a", "item": "x", "rating": 1}\n')


def test_bzip2_is_known_at_any_level(read):
    assert rows_of(read(bz2.compress(CLEAN.encode(), 1))[0]) == CLEAN_ROWS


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
