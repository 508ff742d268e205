import gzip
import io
import zipfile

import openpyxl
import pytest

from recsys.data.io.delimited import MAX_LINE
from recsys.data.io.formats import ALWAYS_UNPACKED
from recsys.data.io.table import MAX_COLUMNS, MAX_FIELD
from recsys.errors import RecsysError


def test_a_line_past_the_limit_is_refused(read):
    with pytest.raises(RecsysError, match="line longer than 4 MB"):
        read("user,item\na,x\nb," + "x" * MAX_LINE)


def test_a_field_may_reach_the_limit_and_no_more(read):
    assert len(read(f"user,item,title\na,x,{'t' * MAX_FIELD}\n")[0].titles[0].as_py()) == MAX_FIELD
    with pytest.raises(RecsysError, match=r"row 2 .* title is longer than 1 MB"):
        read(f"user,item,title\na,x,{'t' * MAX_FIELD}t\n")


def test_columns_may_reach_the_limit_and_no_more(read):
    def table(width):
        return "user,item,rating,timestamp" + "".join(f",c{n}" for n in range(width - 4)) + "\n" + ",".join("1" * width)

    assert len(read(table(MAX_COLUMNS))[0].events) == 1
    with pytest.raises(RecsysError, match="4,097 columns, and the limit is 4,096"):
        read(table(MAX_COLUMNS + 1))


def test_an_archive_that_unpacks_out_of_all_proportion_is_refused(read):
    content = b"a,x\n" * (ALWAYS_UNPACKED // 4 + 1)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.csv", content)
    for packed in (buffer.getvalue(), gzip.compress(content[: 2**20]) * 65):
        with pytest.raises(RecsysError, match="unpacks to more than 64 MB"):
            read(packed)


def test_an_archive_in_an_archive_is_refused(read):
    with pytest.raises(RecsysError, match="archive inside an archive"):
        read(gzip.compress(gzip.compress(b"a,x\n")))


def test_a_stray_cell_in_a_far_corner_is_refused_before_the_sheet_is_loaded(read):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ100000"] = "user", "oops"
    book.save(buffer := io.BytesIO())
    with pytest.raises(RecsysError, match="100,000 rows by 702 columns"):
        read(buffer.getvalue())


def test_control_characters_in_the_data_never_reach_a_message(read):
    with pytest.raises(RecsysError) as failure:
        read("user,\x1b[31mred\na,x\n")
    assert r"\x1b[31mred" in str(failure.value)
