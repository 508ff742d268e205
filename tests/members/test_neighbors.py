from dataclasses import replace

import numpy as np
import pytest
from peer import differ, ours, surprises
from planted import SEED, planted, training_of
from surprise import KNNWithMeans

from recsys.members.contract import Fitting
from recsys.members.neighbors import Neighbors
from recsys.testing import dataset_of

TRAINING = training_of(planted(users=30, items=20, each=12))
GROUPLENS = {"based": "user", "similarity": "pearson", "centring": "means", "shrinkage": 0, "damping": 0}
_ = np.nan
# Over items 0 to 2, user 0 correlates 1 with user 1, −1 with user 2 and ½ with user 3. User 4 is constant.
# The users' means are 3, 3.5, 3.25, 2.5 and 4, so on item 3 the others deviate by 1.5, 0.75, −1.5 and 0.
TABLE = np.array([[1, 3, 5, _, _], [2, 3, 4, 5, _], [5, 3, 1, 4, _], [2, 4, 3, 1, _], [4, 4, 4, 4, 4]])
RATED = np.nonzero(~np.isnan(TABLE))
WORKED = training_of(dataset_of(*RATED, TABLE[RATED]))


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, 3 + (1.5 - 0.5 * 1.5) / 1.5),
        ({"negative": True}, 3 + (1.5 - 0.75 - 0.5 * 1.5) / 2.5),
        ({"threshold": 0.6}, 3 + 1.5),
        ({"keep": 2}, 3 + 1.5),
        ({"keep": None, "negative": True, "threshold": 0.6}, 3 + (1.5 - 0.75) / 2),
        ({"k": 1}, 3 + 1.5),
        ({"min_k": 3}, 3),
        ({"min_overlap": 4}, 3),
        ({"damping": 0.5}, 3 + (1.5 - 0.5 * 1.5) / 2),
        ({"damping": 0.5, "shrinkage": 2}, 3 + (0.5 * 1.5 - 0.25 * 1.5) / 1.25),
    ],
    ids=str,
)
def test_grouplens_by_hand(change, expected, folded):
    assert ours(Neighbors(**GROUPLENS | change), WORKED, folded)[0, 3] == pytest.approx(expected)


def test_constrained_pearson_by_hand():
    """About the midpoint, user 0 is (−2, 0, 2), user 1 is (−1, 0, 1) and user 3 is (−1, 1, 0); only user 3 moves."""
    table = TABLE.copy()
    table[3, :3] = 3, 4, 5  # (0, 1, 2): a cosine of 4 / √40, although Pearson is 1; the mean is now 3.25
    training, weight = training_of(dataset_of(*RATED, table[RATED])), 4 / 40**0.5
    found = ours(Neighbors(**GROUPLENS | {"similarity": "constrained"}), training)[0, 3]
    assert found == pytest.approx(3 + (1.5 - 2.25 * weight) / (1 + weight))


@pytest.mark.parametrize("based", ["user", "item"])
def test_where_no_neighbour_rated_the_item_the_user_gets_their_own_mean(based):
    np.testing.assert_allclose(ours(Neighbors(**GROUPLENS | {"based": based}), WORKED)[:4, 4], [3, 3.5, 3.25, 2.5])


@pytest.mark.parametrize("based", ["user", "item"])
@pytest.mark.parametrize("similarity", ["cosine", "pearson"])
def test_with_nothing_pruned_it_equals_surprise(based, similarity):
    peer = KNNWithMeans(sim_options={"name": similarity, "user_based": based == "user"}, verbose=False)
    method = Neighbors(**GROUPLENS | {"based": based, "similarity": similarity}, keep=None, min_overlap=1, k=40)
    expected, found = surprises(peer, TRAINING), ours(method, TRAINING)
    has_neighbors = np.array([[peer.predict(u, i).details["actual_k"] > 0 for i in range(20)] for u in range(30)])
    assert has_neighbors.mean() > 0.9
    np.testing.assert_allclose(found[has_neighbors], expected[has_neighbors], atol=1e-4)


@pytest.mark.parametrize("based", ["user", "item"])
@pytest.mark.parametrize("rated", [False, True])
def test_lists_add_up_the_cosines_of_liked_events(based, rated):
    training, method = training_of(planted(users=30, items=20, each=8, rated=rated)), Neighbors(based=based)
    likes = training.history.matrix(~(training.history.rating < 4)).toarray()
    vectors = likes if based == "user" else likes.T
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)
    expected = vectors @ vectors.T @ likes if based == "user" else likes @ vectors @ vectors.T
    query = training.query(np.arange(training.n_users))
    query = replace(query, trained=np.where(np.arange(len(query)) % 3, query.trained, -1))
    np.testing.assert_allclose(method.score(method.fit(training, Fitting(SEED)), query), expected, atol=1e-5)


def test_the_state_grows_no_faster_than_the_users():
    """Four times the users take about 4 times the bytes, where a table of all pairs would take 16."""
    method = Neighbors(based="user", keep=10)
    states = (method.fit(training_of(planted(users=users)), Fitting(SEED)) for users in (100, 400))
    small, large = (sum(array.nbytes for array in state.values()) for state in states)
    assert large < 5 * small


@pytest.mark.parametrize(
    "change",
    [
        *({"similarity": name} for name in ("cosine", "pearson", "constrained")),
        *({"centring": name} for name in ("none", "means", "zscore")),
        *({"based": "user"}, {"k": 2}, {"min_k": 6}, {"damping": 0}, {"min_overlap": 10}, {"shrinkage": 0}),
        *({"negative": True}, {"keep": 3}, {"threshold": 0.05}),
    ],
    ids=str,
)
def test_every_setting_matters(change):
    assert differ(Neighbors(), change, TRAINING)
