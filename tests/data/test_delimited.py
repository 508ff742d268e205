import pytest
from tables import CLEAN, CLEAN_ROWS, rows_of

from recsys.data.requests import read_pairs
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError

HEADER, BODY = CLEAN.split("\n", 1)


def quoted(text, delimiter):
    return "".join(delimiter.join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in text.splitlines())


@pytest.mark.parametrize("delimiter", [",", "\t", ";", "|", " ", "::", ", ", "   "])
@pytest.mark.parametrize("text", [CLEAN, BODY], ids=["header", "no header"])
def test_the_delimiter_is_found(read, text, delimiter):
    assert rows_of(read(text.replace(",", delimiter))[0]) == CLEAN_ROWS


FORMS = {
    "quotes": quoted(CLEAN, ","),
    "quotes after a space": quoted(CLEAN, ", "),
    "quotes, tabs and no header": quoted(BODY, "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "BOM": "\ufeff" + CLEAN,
    "BOM and no header": "\ufeff" + BODY,
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
    "title": "Ratings of March, by user\n\n" + CLEAN,
    "title and no header": "Ratings\n" + BODY,
    "comments and no header": "# four words right here\n" + BODY.replace(",", " "),
    "export details": "User,ann\nExported,2024-01-01\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header repeated": CLEAN.replace("u2,", HEADER + "\nu2,"),
    "decimal commas": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "decimal commas and no header": BODY.replace(",", ";")
    .replace(".", ",")
    .replace(";2;", ";2,0;")
    .replace(";5;", ";5,0;"),
    "commas between thousands and no header": BODY.replace(",", ";").replace("1700000", "1,700,000,"),
    "points between thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1700000", "1.700.000."),
    "header where there is usually none": "UserID::MovieID::Rating::Timestamp\n" + BODY.replace(",", "::"),
    "typed header": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n" + BODY.replace(",", "\t"),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_reads_as_a_clean_one(read, form):
    dataset, reading = read(FORMS[form])
    assert rows_of(dataset) == CLEAN_ROWS
    assert (reading.rows_read, reading.dropped) == (3, {})


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-8", "Zoë 東京"),
        ("utf-16", "Zoë 東京"),
        ("utf-16-le", "Zoë"),
        ("utf-16-be", "Иван"),
        ("cp1252", "Crème brûlée"),
        ("cp1252", "José Muñoz"),
        ("cp1252", "£5 off"),
    ],
)
def test_the_encoding_is_found(read, encoding, name):
    assert read(CLEAN.replace(",b,", f",{name},").encode(encoding))[0].items.ids.to_pylist() == ["007", name]


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "Война и мир"), ("cp1250", "Zażółć gęślą jaźń"), ("cp932", "千と千尋の神隠し")]
)
def test_another_code_page_is_asked_for_and_then_applies_to_files_that_are_not_in_utf_8(read, file, encoding, name):
    text = CLEAN.replace(",b,", f",{name},")
    with pytest.raises(RecsysError, match=r"name its code page under \[input\]"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding=encoding)[0].items.ids.to_pylist() == ["007", name]
    for content in (text.encode(encoding), text.encode()):
        assert read_pairs(file(content), InputSettings(encoding=encoding))["item_id"][1] == name


def test_the_run_says_when_it_assumes_the_western_code_page(read, caplog):
    caplog.set_level("INFO", "recsys")
    read(CLEAN.replace(",b,", ",café,").encode("cp1252"))
    assert "read as Western text" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["Amélie à Paris", "Zoë", "20°"])
def test_an_accent_after_a_megabyte_is_read(read, encoding, name):
    text = "user,item\n" + f"{'u' * 200},plain\n" * 6000 + f"u,{name}\n"
    assert read(text.encode(encoding))[0].items.ids.to_pylist() == [name, "plain"]


def test_the_config_sets_what_cannot_be_detected(read):
    dataset, _ = read("a~b\nuser~Čapek\n".encode("cp852"), delimiter="~", encoding="cp852", header=False)
    assert rows_of(dataset, "row") == [("a", "b", 1), ("user", "Čapek", 2)]


def test_a_wrong_encoding_in_the_config_is_named(read):
    with pytest.raises(RecsysError, match="not all in utf-8"):
        read("user,item\na,é\n".encode("cp1252"), encoding="utf-8")


def test_quoted_fields_hold_delimiters_quotes_and_lines(read):
    dataset, _ = read('user,item,review\n"a,b","say ""hi""","one\ntwo"\nc,d,\n')
    assert rows_of(dataset, "row") == [("a,b", 'say "hi"', 2), ("c", "d", 3)]


@pytest.mark.parametrize("later", ["fine", 'a "b" c'])
def test_a_stray_quote_never_swallows_rows(read, later):
    text = f'user,item,review\na,x,"Great\nb,y,good\nc,z,{later}\n'
    with pytest.raises(RecsysError, match=r"quote in line 2 .* quoted = false"):
        read(text)
    assert len(read(text, quoted=False)[0].events) == 3


def test_rows_are_numbered_as_in_the_file(read):
    dataset, reading = read("Title\n\nuser,item,rating\na,x,1\n\nb,y\nc,z,2\nd,w,3,4\ne,v,5\n")
    assert dataset.events.row.tolist() == [4, 7, 9]
    assert reading.set_aside[["row", "values"]].to_numpy().tolist() == [[6, "b,y"], [8, "d,w,3,4"]]
    assert (reading.rows_read, reading.dropped) == (5, {"wrong number of fields": 2})


def test_unknown_names_in_a_header_are_not_read_as_a_rating(read):
    text = "who::what::how much\n1::2::3\n4::5::1\n"
    with pytest.raises(RecsysError, match=r"no user column.*who, what, how much.*\[input.columns\]"):
        read(text)
    dataset, _ = read(text, columns={"user": "who", "item": "What", "rating": 3})
    assert rows_of(dataset, "rating") == [("1", "2", 3), ("4", "5", 1)]


def test_a_first_row_whose_values_are_usual_names_is_data(read):
    assert rows_of(read("customer,book,5\nann,movie,3\n")[0], "rating") == [
        ("customer", "book", 5),
        ("ann", "movie", 3),
    ]


def test_double_colons_inside_ids_are_not_the_delimiter(read):
    assert rows_of(read("u::1,i::2,5\nu::3,i::4,1\n")[0], "rating") == [("u::1", "i::2", 5), ("u::3", "i::4", 1)]


def test_of_two_even_delimiters_the_one_that_gives_more_fields_wins(read):
    assert rows_of(read("a,x|y,5\nb,y|z,1\n")[0], "rating") == [("a", "x|y", 5), ("b", "y|z", 1)]


@pytest.mark.parametrize(("text", "words"), [("", "is empty"), ("\n \n", "is empty"), (HEADER, "it has no rows")])
def test_a_file_with_no_rows_says_so(read, text, words):
    with pytest.raises(RecsysError, match=words):
        read(text)


@pytest.mark.parametrize("user", ["Müller", "Łukasz", "東京太郎"])
@pytest.mark.parametrize("settings", [{}, {"encoding": "cp1252"}])
def test_a_western_byte_in_a_utf_8_file_changes_no_id(read, caplog, user, settings):
    content = f"user,item,note\n{user},x,\n".encode() + "Zoë,y,\n".encode("cp1252")
    assert rows_of(read(content, **settings)[0], "row") == [(user, "x", 2), ("Zoë", "y", 3)]
    assert "line 3" in caplog.text


def test_a_utf_8_file_with_a_line_in_another_code_page_names_the_line(read):
    with pytest.raises(RecsysError, match="line 3 is in another encoding"):
        read("user,item\nВладимир,x\n".encode() + "Ян,y\n".encode("cp1251"), encoding="cp1251")
