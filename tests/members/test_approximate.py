import numpy as np
import pytest
from planted import SEED
from scipy import sparse

from recsys.kernels.selection import Eligible
from recsys.members.signals import Factored, Indexed, build_index, longest_first

USERS, ITEMS = 100, 10_000
ANYTHING = Eligible.anything(USERS, ITEMS)


def factored(users, items):
    return Factored(users.astype(np.float32), items.astype(np.float32), longest_first(items))


@pytest.fixture(scope="module")
def indexed():
    """Asked about other users than it was built for."""
    rng = np.random.default_rng(SEED)
    centres = rng.normal(size=(40, 16))
    fitted, asked, items = (
        centres[rng.integers(40, size=n)] + rng.normal(0, 0.5, (n, 16)) for n in (300, USERS, ITEMS)
    )
    return Indexed(**vars(factored(asked, items)), index=build_index(factored(fitted, items), always=True, seed=SEED))


def recall(indexed, k, eligible):
    scores = np.where(eligible.allowed & ~eligible.barred.toarray(), indexed.dense(), -np.inf)
    best = indexed.top(k, eligible)
    assert best.filled.all()
    np.testing.assert_allclose(best.score, np.take_along_axis(scores, best.item, 1), atol=1e-4)
    return np.mean(best.score >= np.sort(scores)[:, -k, None] - 1e-4)


def test_a_few_cells_give_a_high_recall(indexed):
    assert indexed.index["probes"] <= 32
    assert recall(indexed, 10, ANYTHING) >= 0.95


def test_long_lists_and_narrow_limits_are_served_exactly(indexed):
    assert recall(indexed, 1000, ANYTHING) == 1
    assert recall(indexed, 10, ANYTHING._replace(allowed=np.arange(ITEMS) % 100 == 0)) == 1


def test_a_user_who_has_seen_all_that_the_index_finds_is_served_exactly(indexed):
    scores = indexed.dense()
    seen = sparse.csr_array(scores >= np.sort(scores)[:, -2000, None])
    assert recall(indexed, 10, ANYTHING._replace(barred=seen)) == 1


def test_no_index_is_built_where_exact_search_can_skip_a_long_tail():
    rng = np.random.default_rng(SEED)
    items = rng.normal(size=(100_000, 8)) * rng.lognormal(0, 1, (100_000, 1))
    assert build_index(factored(rng.normal(size=(50, 8)), items), always=False, seed=SEED) == {}
