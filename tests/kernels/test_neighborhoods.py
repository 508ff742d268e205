import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.kernels.neighborhoods import Vote, weighted_deviations
from recsys.kernels.similarity import ranked


def slow_vote(weights, deviations, vote):
    voters = [(w, d) for w, d in zip(weights, deviations, strict=True) if w and d]
    voters = sorted(voters, key=lambda voter: -abs(voter[0]))[: vote.k]
    if len(voters) < vote.min_k:
        return np.nan
    return sum(w * d for w, d in voters) / (vote.damping + sum(abs(w) for w, _ in voters))


@given(st.builds(Vote, st.integers(1, 20), st.integers(1, 4), st.sampled_from([0, 0.5])), st.integers(0, 100))
def test_the_strongest_neighbours_that_have_a_deviation_vote(vote, seed):
    rng = np.random.default_rng(seed)
    weights, deviations = (rng.normal(size=(n, 15)) * (rng.random((n, 15)) < 0.5) for n in (8, 5))
    subject, context = rng.integers(0, [[8], [5]], (2, 9000), dtype=np.int32)
    neighbors = ranked(np.tile(np.arange(15), (8, 1)), weights, 15)
    found = weighted_deviations(neighbors, sparse.csr_array(deviations), subject, context, vote)
    expected = np.array([[slow_vote(w, d, vote) for d in deviations] for w in weights])
    np.testing.assert_allclose(found, expected[subject, context], atol=1e-5)
