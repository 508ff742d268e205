from dataclasses import replace

import numpy as np
import pytest
import surprise
from peer import differ, ours, surprises
from planted import SEED, planted, training_of

from recsys.errors import RecsysError
from recsys.members.baseline import BIAS_MODEL
from recsys.members.contract import Fitting
from recsys.members.inputs import Shape
from recsys.members.knn import Knn
from recsys.testing import dataset_of

DATASET = planted(users=30, items=20, each=12)
NOISE = np.random.default_rng(SEED).normal(0, 0.2, len(DATASET.events)).astype(np.float32)
TRAINING = training_of(replace(DATASET, events=replace(DATASET.events, rating=DATASET.events.rating + NOISE)))
UNSEEN = TRAINING.history.matrix().toarray()[:-1, :-1] == 0
SIMILARITIES = ["cosine", "msd", "pearson", "pearson_baseline"]
ALGORITHMS = {"none": "KNNBasic", "means": "KNNWithMeans", "zscore": "KNNWithZScore", "baseline": "KNNBaseline"}


@pytest.mark.parametrize("based", ["user", "item"])
@pytest.mark.parametrize("similarity", SIMILARITIES)
@pytest.mark.parametrize("centring", ALGORITHMS)
def test_batch_scores_equal_surprises_own_whether_fitted_or_folded_in(based, similarity, centring):
    peer = getattr(surprise, ALGORITHMS[centring])(
        k=5,
        min_k=3,
        sim_options={"name": similarity, "user_based": based == "user", "min_support": 4, "shrinkage": 10},
        bsl_options={"n_epochs": BIAS_MODEL.epochs, "reg_u": BIAS_MODEL.user_penalty, "reg_i": BIAS_MODEL.item_penalty},
        verbose=False,
    )
    expected = surprises(peer, TRAINING)
    method = Knn(
        based=based, similarity=similarity, centring=centring, k=5, min_k=3, min_overlap=4, shrinkage=10, damping=0
    )
    np.testing.assert_allclose(ours(method, TRAINING), expected, atol=1e-4)
    np.testing.assert_allclose(ours(method, TRAINING, folded=True)[UNSEEN], expected[UNSEEN], atol=1e-4)


@pytest.mark.parametrize("similarity", SIMILARITIES)
@pytest.mark.parametrize("rating", [0, 0.1, 3])
def test_ratings_that_are_all_alike_are_predicted_as_they_are(similarity, rating):
    training = training_of(dataset_of(*np.indices((7, 7)).reshape(2, -1), np.full(49, rating)))
    np.testing.assert_allclose(ours(Knn(similarity=similarity), training), rating, atol=1e-6)


def test_beyond_the_limit_items_get_the_baseline_and_within_it_they_keep_their_neighbours():
    busiest = np.argsort(-TRAINING.item_sizes, kind="stable")[:8]
    settings = {"sim_options": {"name": "msd", "user_based": False}, "verbose": False}
    among = training_of(replace(DATASET, events=DATASET.events[np.isin(DATASET.events.item, busiest)]))
    limited = ours(Knn(limit=8, similarity="msd", centring="none", damping=0), training_of(DATASET))
    np.testing.assert_allclose(limited[:, busiest], surprises(surprise.KNNBasic(**settings), among)[:, busiest], 1e-5)
    others = np.setdiff1d(np.arange(20), busiest)
    np.testing.assert_allclose(
        ours(Knn(limit=8), TRAINING)[:, others], ours(BIAS_MODEL, TRAINING)[:, others], atol=1e-5
    )


def test_a_matrix_that_cannot_fit_in_memory_is_refused_before_it_is_allocated():
    users = np.arange(1_000_000)
    with pytest.raises(RecsysError, match=r"40,000 GB to compare 1,000,001 users .* limit, or use neighbors"):
        Knn(based="user").fit(training_of(dataset_of(users, users % 3, users % 5)), Fitting(SEED))


def test_too_many_users_step_down_to_items_and_then_to_the_most_rated():
    shape, forms = Shape(20_000_000, 150_000, 30_000, 20_000_000), [Knn(based="user")]
    while form := forms[-1].cheaper(shape):
        forms.append(form)
    assert forms[0].cost(shape).memory > 8 * 150_000**2
    assert [(form.based, form.limit) for form in forms[1:3]] == [("item", None), ("item", 20_000)]
    assert forms[-1].cost(shape).memory < 2e9


@pytest.mark.parametrize(
    "change",
    [
        *({"based": "user"}, {"centring": "zscore"}, {"k": 2}, {"min_k": 6}, {"damping": 0}),
        *({"similarity": "msd"}, {"min_overlap": 10}, {"shrinkage": 0}, {"limit": 5}),
    ],
    ids=str,
)
def test_every_setting_matters(change):
    assert differ(Knn(), change, TRAINING)
