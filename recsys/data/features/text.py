"""Titles and descriptions as TF-IDF vectors of their words and pairs of adjacent words, in any script."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.kernels.similarity import strongest_entries

MAX_CHARACTERS = 2000  # that are read of one value
MAX_TERMS = 64  # that an item keeps: those with the highest weights
DESCRIPTION_WEIGHT = 0.7  # beside a title's 1
CHUNK = 10_000  # values that are turned into terms at a time
HASHES = 2**22  # terms are hashed to so many columns, so that no vocabulary is held in memory

# Scripts that put no spaces between words. Each character counts as a word, and pairs of them stand in for real words.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*)"


def term_vectors(titles: Sequence[pd.Series], descriptions: Sequence[pd.Series], size: int) -> sparse.csr_array | None:
    """One vector for each item from all its text, such that the product of two rows is about their cosine.

    Args:
        titles: The columns of titles, each indexed by item code and without its missing values.
        descriptions: The other columns of text, likewise.
        size: The number of item codes.

    Returns:
        Item codes by the terms that at least two items have, or None if there is no such term.
    """
    columns = [(values, 1.0) for values in titles] + [(values, DESCRIPTION_WEIGHT) for values in descriptions]
    blocks, squared_lengths = [sparse.csr_array((size, 0))], np.zeros(size, np.float32)
    for values, weight in columns:
        if len(values):
            blocks.append(weight * _tfidf(values, size))
            squared_lengths[values.index] += weight**2
    vectors = sparse.hstack(blocks, format="csr", dtype=np.float32)
    vectors.data /= np.sqrt(np.repeat(squared_lengths, np.diff(vectors.indptr)))
    return strongest_entries(vectors, MAX_TERMS).sorted_indices() if vectors.nnz else None


def _tfidf(values: pd.Series, size: int) -> sparse.csr_array:
    """One column's vectors. They are scaled to length 1 before the terms that match no other item are left out."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    hasher = HashingVectorizer(
        token_pattern=r"\S+", ngram_range=(1, 2), n_features=HASHES, alternate_sign=False, norm=None, dtype=np.float32
    )
    chunks = [hasher.transform(_words(values.iloc[start : start + CHUNK])) for start in range(0, len(values), CHUNK)]
    vectors = TfidfTransformer(sublinear_tf=True).fit_transform(sparse.vstack(chunks, format="csr"))
    shared = np.flatnonzero(np.bincount(vectors.indices) > 1)
    entries = vectors[:, shared].tocoo()
    return sparse.csr_array((entries.data, (values.index[entries.row], entries.col)), (size, len(shared)))


def _words(values: pd.Series) -> list[str]:
    """Each value's words, with spaces between them and no punctuation."""
    text = pa.array(values.str[:MAX_CHARACTERS].str.normalize("NFKC"))
    text = pc.replace_substring_regex(text, r"[^\p{L}\p{M}\p{N}]+", " ")
    return pc.replace_substring_regex(text, _UNSPACED, r" \1 ").to_pylist()
