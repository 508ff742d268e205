import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.kernels.selection import Eligible
from recsys.members.signals import Columns, Factored, Shared, Sparse, Table, longest_first

ROWS = 5


def signal_of(kind, n, rng):
    """A signal with many ties, its scores, and a mask of those that it may list."""
    table, everything = rng.integers(-4, 5, (ROWS, n)).astype(np.float32), np.ones((ROWS, n), bool)
    if kind == "table":
        return Table(table), table, everything
    if kind == "shared":
        return Shared(table[0], ROWS), table[[0] * ROWS], everything
    if kind == "sparse":
        return Sparse(sparse.csr_array(table)), table, table != 0
    if kind == "columns":
        items, column = rng.permutation(n)[: n // 2 + 1].astype(np.int32), np.full(n, -1, np.int32)
        column[items] = np.arange(len(items))
        return Columns(table[:, items], items, column), table * (column >= 0), everything & (column >= 0)
    users = rng.integers(-3, 4, (ROWS, 3)).astype(np.float32)
    items = (rng.integers(-3, 4, (n, 3)) * rng.geometric(0.3, (n, 1))).astype(np.float32)
    return Factored(users, items, longest_first(items)), users @ items.T, everything


@pytest.mark.parametrize("kind", ["table", "shared", "sparse", "columns", "factored"])
@given(n=st.sampled_from([1, 7, 70, 900]), k=st.integers(1, 40), seed=st.integers(0, 1000))
def test_the_best_are_those_of_a_full_sort(kind, n, k, seed):
    rng = np.random.default_rng(seed)
    signal, scores, listed = signal_of(kind, n, rng)
    allowed, barred, item_of = rng.random(n) < 0.8, rng.random((ROWS, n)) < 0.2, rng.permutation(n).astype(np.int32)
    precedence = np.argsort(item_of).astype(np.int32)
    best = signal.top(k, Eligible(allowed, sparse.csr_array(barred), precedence, item_of))
    for row in range(ROWS):
        eligible = np.flatnonzero(allowed & ~barred[row] & listed[row])
        expected = sorted(eligible, key=lambda item: (-scores[row, item], -precedence[item]))[:k]
        assert best.item[row, best.filled[row]].tolist() == expected
        np.testing.assert_equal(best.score[row, best.filled[row]], scores[row, expected])
    np.testing.assert_equal(signal.dense(), scores)
    asked = rng.integers(n, size=4, dtype=np.int32)
    np.testing.assert_equal(signal.at(np.array([0, 1, 1, 3, 3, 4]), asked), scores[[0, 2, 2, 4], asked])
