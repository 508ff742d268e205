import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.kernels.similarity import ranked
from recsys.members.neighbors import Neighbors


def slow_mean(weights, deviations, method):
    used = [(w, d) for w, d in zip(weights, deviations, strict=True) if w and d]
    used = sorted(used, key=lambda neighbor: -abs(neighbor[0]))[: method.k]
    if len(used) < method.min_k:
        return np.nan
    return sum(w * d for w, d in used) / (method.damping + sum(abs(w) for w, _ in used))


METHODS = st.builds(Neighbors, k=st.integers(1, 20), min_k=st.integers(1, 4), damping=st.sampled_from([0, 0.5]))


@given(METHODS, st.integers(0, 100))
def test_the_strongest_neighbours_that_have_a_deviation_are_averaged(method, seed):
    rng = np.random.default_rng(seed)
    weights, deviations = (rng.normal(size=(n, 15)) * (rng.random((n, 15)) < 0.5) for n in (8, 5))
    target, row = rng.integers(0, [[8], [5]], (2, 9000), dtype=np.int32)
    neighbors = ranked(np.tile(np.arange(15), (8, 1)), weights, 15)
    found = method.mean_deviations(neighbors, sparse.csr_array(deviations), target, row)
    expected = np.array([[slow_mean(w, d, method) for d in deviations] for w in weights])
    np.testing.assert_allclose(found, expected[target, row], atol=1e-5)
