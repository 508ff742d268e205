from dataclasses import replace

import numpy as np
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from planted import SEED, ask, planted, training_of
from scipy import sparse
from threadpoolctl import threadpool_limits

from recsys.kernels.selection import Eligible
from recsys.members.als import Als
from recsys.members.contract import Fitting

TRAINING = training_of(planted(rated=False, timed=False))
QUERY = TRAINING.query(np.arange(200))
METHOD = Als(factors=8, confidence=3)
PENALTY = METHOD.regularization * (5000 / (200 * 80) ** 0.5) ** 0.5
CONFIDENCES = sparse.csr_matrix(TRAINING.history.matrix() * 4)


@pytest.fixture(scope="module")
def state():
    return METHOD.fit(TRAINING, Fitting(SEED))


@pytest.fixture(scope="module")
def peer():
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(8, PENALTY, iterations=METHOD.iterations, random_state=SEED, num_threads=1)
    model.fit(CONFIDENCES.T.tocsr(), show_progress=False)
    model.user_factors, model.item_factors = model.item_factors, model.user_factors
    return model


def test_lists_and_scores_equal_implicits(state, peer):
    items, scores = peer.recommend(np.arange(200), CONFIDENCES[:200], 5)
    unseen = Eligible.anything(200, TRAINING.n_items)._replace(barred=QUERY.history.matrix())
    best = METHOD.signals(state, QUERY)["score"].top(5, unseen)
    np.testing.assert_allclose(best.score, scores, atol=1e-4)
    assert (best.item == items).mean() > 0.99
    np.testing.assert_allclose(np.take_along_axis(METHOD.score(state, QUERY), items, 1), scores, atol=1e-4)


def test_folding_in_equals_implicits(state, peer):
    expected = peer.recalculate_user(np.arange(200), CONFIDENCES[:200]) @ peer.item_factors.T
    new = replace(QUERY, trained=np.full(200, -1, np.int32))
    np.testing.assert_allclose(METHOD.score(state, new), expected, atol=1e-4)


def test_pairs_get_the_scores_of_lists(state):
    users, items = [7, 2, 7, 0], [5, 9, 1, 5]
    found = METHOD.predict(state, *ask(TRAINING, users, items))
    np.testing.assert_allclose(found, METHOD.score(state, QUERY)[users, items], atol=1e-6)


def test_an_index_is_built_only_where_it_gains_or_is_asked_for(state):
    indexed = Als(factors=8, approximate=True).fit(TRAINING, Fitting(SEED))
    assert METHOD.requirements(state) == []
    assert METHOD.requirements(indexed) == ["faiss-cpu"]
    best = METHOD.signals(indexed, QUERY)["score"].top(3, Eligible.anything(200, TRAINING.n_items))
    assert (best.item[:, 0] == METHOD.score(indexed, QUERY).argmax(axis=1)).mean() > 0.95
