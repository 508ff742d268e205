import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.kernels import similarity
from recsys.kernels.similarity import COSINE, MSD, PEARSON, PRODUCT, Measure, strongest


def matrix_of(table):
    """NaN marks a missing entry; 0 is a value."""
    table = np.array(table, np.float32)
    places = np.nonzero(~np.isnan(table))
    return sparse.csr_array((table[places], places), table.shape)


def slow_similarity(a, b, measure):
    shared = ~np.isnan(a + b)
    a, b, n = a[shared], b[shared], shared.sum()
    if n < measure.min_overlap:
        return 0
    if measure.formula == PEARSON:
        a, b = a - a.mean(), b - b.mean()
    cosine = a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or np.inf)
    value = {PRODUCT: a @ b, COSINE: cosine, PEARSON: cosine, MSD: 1 / (1 + np.mean((a - b) ** 2))}[measure.formula]
    return value * (n - 1) / (n - 1 + measure.shrinkage) if measure.shrinkage else value


MEASURES = st.builds(
    Measure,
    st.sampled_from([PRODUCT, COSINE, PEARSON, MSD]),
    st.integers(1, 4),
    st.sampled_from([0, 7]),
    st.sampled_from([1e-6, 0.2137]),
    st.booleans(),
)


@given(MEASURES, st.integers(1, 25), st.integers(0, 100))
def test_each_row_keeps_its_strongest_similarities_in_order(measure, keep, seed):
    rng = np.random.default_rng(seed)
    left, right = (np.where(rng.random((n, 12)) < 0.6, rng.integers(-2, 4, (n, 12)), np.nan) for n in (6, 20))
    found = strongest(matrix_of(left), matrix_of(right.T), measure, keep)
    for row, a in enumerate(left):
        every = np.array([slow_similarity(a, b, measure) for b in right])
        strengths = np.abs(every) if measure.signed else every
        own = slice(*found.indptr[row : row + 2])
        best = np.sort(strengths[strengths > measure.threshold])[::-1][:keep]
        np.testing.assert_allclose(np.abs(found.data[own]), best, rtol=1e-5)
        np.testing.assert_allclose(found.data[own], every[found.indices[own]], rtol=1e-5)


def test_of_equal_similarities_the_lowest_columns_are_kept():
    right = sparse.csr_array(([1.0, 1, 2, 1, 1], [4, 3, 2, 1, 0], [0, 5]))
    assert strongest(matrix_of([[1]]), right, Measure(), 3).indices.tolist() == [2, 0, 1]


@pytest.mark.parametrize("constant", [0, 0.1, 3.7, 1e6 + 0.3])
def test_a_constant_row_correlates_with_nothing(constant):
    right = np.column_stack([np.arange(37) ** 2 / 7, np.full(37, 0.3)])
    assert strongest(matrix_of([[constant] * 37]), matrix_of(right), Measure(PEARSON, signed=True), 2).nnz == 0


def test_rows_that_are_selected_in_several_blocks_make_up_the_product(monkeypatch):
    monkeypatch.setattr(similarity, "BLOCK", 100)
    left, right = (sparse.random_array(shape, density=0.2, format="csr", rng=0) for shape in [(150, 20), (20, 30)])
    np.testing.assert_allclose(strongest(left, right, Measure(), 30).toarray(), (left @ right).toarray(), rtol=1e-5)
