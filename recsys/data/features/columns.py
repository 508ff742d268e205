"""A feature column as a bounded number of float32 columns, each between -1 and 1, with 0 for a missing value."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from recsys.data.features.types import TRUE, split_lists
from recsys.data.io.numerals import parse_numbers
from recsys.data.io.times import parse_times
from recsys.data.settings import FeatureType, Layout

MAX_VALUES = 64  # columns for one category, list or text
MAX_TITLE_WORDS = 24
MAX_FEATURES = 512

_YEAR = r"\((1[89]\d\d|20\d\d)\)\s*$"
_WORD = r"[^\W\d_]{3,}"
_FILLER = "the and for with from that this are was were has have his her its their who but not you all into les der"


class Encoded(NamedTuple):
    matrix: sparse.csr_array
    labels: pd.Series | None = None  # what `where` filters by; a list's row appears once for each element


def encode(values: pd.Series, kind: FeatureType, size: int, layout: Layout) -> Encoded:
    """`values` is text with no missing ones, indexed by the matrix's rows."""
    match kind:
        case "category":
            return Encoded(_indicators(values, size), values)
        case "postcode":  # few people share a whole one, but neighbours share its start
            return Encoded(_indicators(pd.concat([values.str[:1], values.str[:2] + "*", values + "="]), size), values)
        case "list":
            elements = split_lists(values)
            return Encoded(_indicators(elements, size), elements)
        case "flag":
            return Encoded(_column(values.str.lower().isin(TRUE).astype(float), size), values)
        case "number":
            return Encoded(_ranks(parse_numbers(pa.array(values), layout.decimal).values, values.index, size), values)
        case "date":
            return Encoded(_ranks(parse_times(pa.array(values), layout.day_first).values, values.index, size), values)
        case "title":
            years = title_years(values)
            parts = [_ranks(years.to_numpy(float), years.index, size), _words(values, size, MAX_TITLE_WORDS)]
            return Encoded(sparse.hstack(parts, format="csr"))
        case "text":
            return Encoded(_words(values, size, MAX_VALUES))
    return Encoded(no_features(size))


def title_years(titles: pd.Series) -> pd.Series:
    """The year that ends a title such as `Heat (1995)`, if most titles have one."""
    years = titles.str.extract(_YEAR, expand=False).dropna()
    return years if len(years) > len(titles) / 2 else years[:0]


def no_features(size: int) -> sparse.csr_array:
    return sparse.csr_array((size, 0), dtype=np.float32)


def side_by_side(blocks: list[sparse.csr_array], size: int) -> sparse.csr_array:
    """Past the limit, the columns that the fewest rows use are left out."""
    matrix = sparse.hstack([no_features(size), *blocks], format="csr", dtype=np.float32)
    used = np.bincount(matrix.indices, minlength=matrix.shape[1])
    matrix = matrix[:, np.sort(np.argsort(-used, kind="stable")[:MAX_FEATURES])].sorted_indices()
    return sparse.csr_array(
        (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape
    )


def _column(values: pd.Series, size: int) -> sparse.csr_array:
    values = values[values.notna() & (values != 0)]
    if values.empty:
        return no_features(size)
    return sparse.csr_array((values.to_numpy(np.float32), (values.index, np.zeros(len(values), int))), (size, 1))


def _ranks(numbers: np.ndarray, index: pd.Index, size: int) -> sparse.csr_array:
    """Ranks, so that neither the unit nor an outlier matters. The median is 0, as a missing value is."""
    ranks = pd.Series(numbers, index).rank()
    return _column((2 * ranks - 1) / max(ranks.count(), 1) - 1, size)


def _indicators(labels: pd.Series, size: int, most: int = MAX_VALUES) -> sparse.csr_array:
    """A column for each of the commonest labels. One that a single row has could teach nothing about another."""
    entries = pd.DataFrame({"row": labels.index, "label": labels.str.lower().array}).drop_duplicates()
    counts = entries["label"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    chosen = counts.index[counts > 1][:most]
    columns = chosen.get_indexer(entries["label"])
    rows, columns = entries["row"].to_numpy()[columns >= 0], columns[columns >= 0]
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (size, len(chosen)))


def _words(values: pd.Series, size: int, most: int) -> sparse.csr_array:
    """The commonest words that tell rows apart, with each row scaled to length 1."""
    words = values.str[:2000].str.lower().str.findall(_WORD).map(set).explode().dropna().astype("str")
    words = words[~words.isin(_FILLER.split()) & (words.map(words.value_counts()) <= max(2, len(values) / 2))]
    matrix = _indicators(words, size, most)
    lengths = np.diff(matrix.indptr)
    matrix.data /= np.sqrt(np.repeat(lengths, lengths))
    return matrix
