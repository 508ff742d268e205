import csv
import gzip
import io
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import CLEAN, read_with, rows_of

from recsys.data.requests import read_answers, read_history, read_ids, read_pairs
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError

NAMES = [
    ["user_id", "item_id", "rating", "timestamp"],
    ["CustomerID", "StockCode", "Stars", "InvoiceDate"],
    ["User", "movieId", "RATING", "time"],
]

ids = st.one_of(
    st.sampled_from(["007", "NA", "null", "None", "9007199254740993", "12345678901234567890123"]),
    st.integers(0, 99).map(str),
    st.text("abcé東Я ,;|'\"", min_size=1, max_size=6).filter(lambda text: text == text.strip()),
)
tables = st.lists(
    st.tuples(ids, ids, st.none() | st.integers(-4, 20).map(lambda n: n / 2), st.integers(10**9, 17 * 10**8)),
    max_size=8,
).map(lambda rows: [("u", "i", 1, 1_700_000_000), ("v", "j", 2.5, 1_700_000_001), *rows])

TIMES = [
    lambda seconds: seconds,
    lambda seconds: seconds * 1000,
    lambda seconds: seconds * 10**6,
    lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%Y-%m-%d %H:%M:%S"),
    lambda seconds: pd.to_datetime(seconds + 7200, unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
    lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%d/%m/%Y %H:%M:%S"),
    lambda seconds: pd.to_datetime(seconds, unit="s").dt.strftime("%m/%d/%Y %I:%M:%S %p"),
]


@contextmanager
def saved(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "table")).write_bytes(content)
        yield path


def as_text(frame, draw):
    delimiter = draw(st.sampled_from(",\t;| "))
    text = frame.to_csv(
        index=False,
        sep=delimiter,
        decimal=draw(st.sampled_from(".,")),
        quoting=csv.QUOTE_ALL if delimiter == " " else draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=draw(st.sampled_from(["\n", "\r\n", "\n\n"])),
    )
    title = draw(st.sampled_from(["", "Monthly export\n\n"]))
    return (title + text).encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))


def as_workbook(frame, draw):
    frame.to_excel(buffer := io.BytesIO(), index=False)
    return buffer.getvalue()


WRITERS = [
    as_text,
    as_text,
    lambda frame, draw: gzip.compress(as_text(frame, draw)),
    lambda frame, draw: frame.to_parquet(),
    lambda frame, draw: frame.to_json(orient="records", lines=True, force_ascii=draw(st.booleans())).encode(),
    as_workbook,
]


@pytest.mark.slow
@settings(max_examples=80)
@given(tables, st.data())
def test_one_table_reads_the_same_in_every_form(rows, data):
    def pick(options):
        return data.draw(st.sampled_from(options))

    names = pick(NAMES)
    frame = pd.DataFrame(rows, columns=names).assign(remark="a, b")
    frame[names[3]] = pick(TIMES[:2] + TIMES[3:] if (write := pick(WRITERS)) is as_workbook else TIMES)(frame[names[3]])
    with saved(write(frame[data.draw(st.permutations(list(frame)))], data.draw)) as path:
        dataset, reading = read_with(path)
    assert rows_of(dataset) == rows
    assert reading.dropped == {}
    assert dataset.fingerprint == read_with(pd.DataFrame(rows))[0].fingerprint


_FRAME = pd.read_csv(io.StringIO(CLEAN))
SEEDS = [
    CLEAN.encode(),
    CLEAN.encode("utf-16"),
    gzip.compress(CLEAN.encode(), mtime=0),
    _FRAME.to_parquet(),
    _FRAME.to_json(orient="records", lines=True).encode(),
    as_workbook(_FRAME, None),
]
WORDS = "user item rating date time qty event title id u1 b 1 2.5 -3 1e400 nan view refund 1/2/2020 2020-01-01 é [ { }"
tokens = st.sampled_from([*WORDS.split(), *',,,,\n\n\n;|\t "\r\0', "::", "\ufeff"])
cells = st.sampled_from([*WORDS.split(), "", "u1", "b", "a|b", "[]", "00501", "9" * 400])
headers = st.lists(st.sampled_from(WORDS.split()[2:9]), min_size=2, max_size=2).map(
    lambda more: ["user", "item", *more]
)


@st.composite
def damaged(draw):
    content = bytearray(draw(st.sampled_from(SEEDS)))
    at = draw(st.integers(0, len(content)))
    content[at : at + draw(st.integers(0, 8))] = draw(st.binary(max_size=8))
    return bytes(content)


anything = st.one_of(
    st.binary(),
    damaged(),
    st.lists(tokens, max_size=40).map(lambda words: "".join(words).encode()),
    st.tuples(headers, st.lists(st.lists(cells, min_size=4, max_size=4), max_size=5)).map(
        lambda table: "\n".join(map(",".join, [table[0], *table[1]])).encode()
    ),
)


@settings(max_examples=80, deadline=20_000)
@given(anything)
def test_any_bytes_give_a_table_or_a_clear_error(content):
    with saved(content) as path:
        with suppress(RecsysError):
            events = read_with(path)[0].events
            assert len(events) > 0
            assert np.isfinite([events.time, events.weight, np.nan_to_num(events.rating, posinf=np.inf)]).all()
        with suppress(RecsysError):
            assert np.isfinite(read_with(_FRAME, path, items={"min_match": 0})[0].item_features.data).all()
        for read in (read_pairs, read_history, partial(read_ids, need="item_id"), read_answers):
            with suppress(RecsysError):
                assert "item_id" in read(path, InputSettings())
