"""What a column of a feature file holds, judged by its values and its name."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.data.io.numerals import parse_numbers
from recsys.data.io.times import parse_times
from recsys.data.schema.names import candidates, key
from recsys.data.settings import FeatureType

SAMPLE = 5000
MAX_CODES = 30
MOST = 0.9
TRUE, FALSE = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")

_AMOUNTS = r"(^|\b)(age|year|count|num|number of|price|cost|size|length|duration|pages|weight|rating|score|total)s?\b"
_CODES = r"\b(id|code|type|category|class|group|segment|genre|region|occupation|brand)$"


class Guess(NamedTuple):
    type: FeatureType
    why: str = ""


def words_of(name: str) -> str:
    """A name in lower case, with a space between its words: `avgRating` and `avg_rating` are `avg rating`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


def guess_type(name: str, values: pd.Series, may_be_title: bool) -> Guess:
    """`values` is text, with no missing ones."""
    words = words_of(name)
    if values.empty:
        return Guess("ignore", "empty")
    if may_be_title and (key(name) == "name" or (candidates("title", [name]) and "description" not in words)):
        return Guess("title")
    if values.str.lower().isin(TRUE + FALSE).all() and values.str.lower().isin(TRUE).any():
        return Guess("flag")
    if len(values) > SAMPLE:
        values = values.sample(SAMPLE, random_state=0)
    if re.search(r"\b(zip|zipcode|postcode|postal|plz)\b", words) or _are_zip_codes(words, values):
        return Guess("postcode", "kept as text")
    if values.str.match(r"(https?://|www\.|[^@\s]+@[^@\s]+$)").mean() > MOST:
        return Guess("ignore", "addresses")
    numbers = parse_numbers(pa.array(values)).values
    if np.isfinite(numbers).mean() > 0.8:
        return _guess_numeric(words, values, numbers[np.isfinite(numbers)])
    if _are_dates(values):
        return Guess("date")
    return _guess_textual(words, values, may_be_title)


def split_lists(values: pd.Series) -> pd.Series:
    """An entry for each element, under its row's index. Lists may be `a|b`, `a;b`, `a, b` or `["a", "b"]`."""
    if values.str.match(r"\[.*\]$").mean() > MOST:
        elements = values.str.findall(r'"[^"]*"|\'[^\']*\'|[^\[\],\s][^\[\],]*').explode().dropna().astype("str")
        elements = elements.str.strip("\"' ")
    else:
        separator = next((one for one in "|;" if values.str.contains(one, regex=False).mean() > 0.02), ",")
        elements = values.str.split(separator, regex=False).explode().astype("str").str.strip()
    return elements[elements != ""]


def _are_zip_codes(words: str, values: pd.Series) -> bool:
    """Five digits, and either a leading zero or the nine-digit form somewhere, which no amount has."""
    shaped = values.str.fullmatch(r"\d{5}(-\d{4})?").mean() > MOST
    return bool(shaped and values.str.match(r"0\d{4}|\d{5}-").any() and not re.search(_CODES, words))


def _guess_numeric(words: str, values: pd.Series, numbers: np.ndarray) -> Guess:
    levels = np.unique(numbers)
    if re.search(r"\b(date|time|timestamp)\b| at$", words) and levels[0] > 1e7:
        return Guess("date")
    if (levels != levels.round()).any() or re.search(_AMOUNTS, words):
        return Guess("number")
    if re.search(_CODES, words) or values.str.match(r"0\d").any():
        return (
            Guess("ignore", "identifiers")
            if _are_unique(values)
            else Guess("category", "whole numbers, taken as codes")
        )
    numbered = levels[0] in (0, 1) and levels[-1] < min(MAX_CODES, 1.25 * len(levels))
    if numbered and len(numbers) >= 2 * len(levels):
        return Guess("category", "small whole numbers, taken as codes")
    return Guess("number", "whole numbers, taken as amounts")


def _are_dates(values: pd.Series) -> bool:
    if values.str.contains(r"\d[-/. ]\w+[-/., ]+\d|[a-z] \d\d?,? \d{4}").mean() <= 0.8:
        return False
    return any(np.isfinite(parse_times(pa.array(values), order).values).mean() > 0.8 for order in (True, False))


def _guess_textual(words: str, values: pd.Series, may_be_title: bool) -> Guess:
    elements = split_lists(values)
    short = (elements.str.count(" ") < 3).mean() > MOST
    barred = values.str.contains(r"\w\|\w|^\[.*\]$").mean() > 0.1
    if barred or (short and len(elements) > 1.05 * len(values) and elements.nunique() <= 0.6 * len(elements)):
        return Guess("list")
    length = values.str.count(" ").mean() + 1
    varied = values.nunique() > 0.5 * len(values)
    if length > 10 or (varied and re.search(r"description|summary|overview|plot|text|bio", words)):
        return Guess("text")
    if may_be_title and re.fullmatch(r"column\d+", words) and values.nunique() > 0.8 * len(values):
        return Guess("title")
    if length > 3 and varied:
        return Guess("text")
    return Guess("ignore", "a different value in nearly every row") if _are_unique(values) else Guess("category")


def _are_unique(values: pd.Series) -> bool:
    return len(values) >= 20 and values.nunique() > 0.95 * len(values)
