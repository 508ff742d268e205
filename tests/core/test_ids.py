from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys.core.ids import Vocabulary, as_ids
from recsys.errors import RecsysError

KNOWN = Vocabulary(pa.array(["007", "42", "7", "9007199254740992", "9007199254740993", "NA", "名前"]))


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(["42", "7"]),
        pd.Series([" 42", "7.0"]),
        pd.Series([42, 7]),
        pd.Series([42, 7], dtype="uint8"),
        pd.Series([42, 7], dtype="Int64"),
        pd.Series([42.0, 7.0]),
        pd.Series([42, 7], dtype="float32"),
        pd.Series([42, 7], dtype="category"),
        pd.Series(["42", "7"], dtype="category"),
        pd.Series(["42", 7.0], dtype=object),
        pd.Series([42.0, "7"], dtype=object),
        pd.Series([Decimal("42.000"), Decimal(7)]),
    ],
    ids=lambda values: f"{values.dtype}-{values[0]!r}",
)
def test_an_id_is_the_same_in_every_type(values):
    assert KNOWN.encode(values).tolist() == [1, 2]


def test_zeros_long_numbers_and_odd_names_stay_apart():
    values = pd.Series(["007", 9007199254740993, 9007199254740992, "NA", "名前", None, 1.5, "07"], dtype=object)
    assert KNOWN.encode(values).tolist() == [0, 4, 3, 5, 6, 7, 7, 7]


@pytest.mark.parametrize("dtype", ["int64", "float64", "str", "category", object])
def test_many_ids_are_encoded_as_few_are(dtype):
    numbers = np.random.default_rng(0).integers(0, 3000, 20_000)
    vocabulary = Vocabulary(pa.array([str(number) for number in range(2500)]))
    assert np.array_equal(vocabulary.encode(pd.Series(numbers).astype(dtype)), np.minimum(numbers, 2500))


@pytest.mark.parametrize("odd", ["007", "+7", "0x7", "-0", "4294967303"])
def test_one_odd_spelling_among_many_serial_numbers_is_kept(odd):
    values = [*map(str, range(20_000)), odd]
    assert as_ids(pd.Series(values)).to_pylist() == values


@pytest.mark.parametrize("values", [[], [None, None], [np.nan], ["", " "]])
def test_missing_ids_are_null(values):
    assert as_ids(pd.Series(values, dtype=object)).to_pylist() == [None] * len(values)


@pytest.mark.parametrize(("value", "dtype"), [(9007199254740993, "float64"), (16777217, "float32")])
def test_floats_that_have_lost_digits_are_refused(value, dtype):
    with pytest.raises(RecsysError, match="lost their last digits"):
        as_ids(pd.Series([1, value], dtype=dtype))
