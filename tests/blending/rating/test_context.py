import numpy as np
import pytest
from planted import SEED, ask, dataset_of, fit_members, planted, training_of

from recsys.blending.rating import kin
from recsys.blending.rating.context import context
from recsys.blending.rating.evidence import FOLDS
from recsys.blending.rating.linear import CONSTANT_PENALTY, PENALTY, Sums, cross_fitted
from recsys.blending.rating.questions import Questions, Situation
from recsys.kernels.timeline import Timeline
from recsys.members.bpmf import Bpmf


def test_kin_sums_are_those_of_a_plain_loop():
    events = planted().events
    training = training_of(dataset_of(events.user, events.item, events.rating, 1 + events.time % 200))
    vectors, (query, pairs) = (
        kin.likenesses(fit_members(training, {}), None)[0],
        ask(training, [3, 3, 8], [0, 7, 7], [5, 90, 300]),
    )
    rated = query.history
    values = np.random.default_rng(SEED).standard_normal((len(rated), 8), np.float32)
    found = kin.weighed(vectors, rated, values, pairs, Timeline.of(rated).locate(pairs.row, pairs.time).place)
    for pair in range(len(pairs)):
        own = rated.user == pairs.row[pair]
        s = (vectors[rated.item[own]] @ vectors[pairs.item[pair]]).clip(min=0.01)
        n = (1 + np.abs(rated.time[own] - pairs.time[pair]) / kin.SITTING) ** -1.5
        weights = np.array([s**4, s**12, n * s**2, n * s**6, s * (s == s.max())])
        np.testing.assert_allclose(found[pair], weights @ values[own], atol=1e-4)


@pytest.mark.parametrize("timed", [True, False])
def test_items_of_one_taste_are_alike_by_audience_and_by_factors(timed):
    fitted = fit_members(training_of(planted(timed=timed)), {"bpmf": Bpmf(rank=5, sweeps=20)})
    by_audience, by_factors = kin.likenesses(fitted, "bpmf")
    for vectors in by_audience[:80], by_factors[:80]:
        nearest = (vectors @ vectors.T - np.eye(80)).argmax(axis=1)
        assert np.mean(nearest % 4 == np.arange(80) % 4) > 0.9


def test_situations_are_told_apart_and_each_has_a_finite_context():
    training = training_of(planted())
    times = training.now - np.array([0, 1, 1, 0, 1])
    questions = Questions(fit_members(training, {}), *ask(training, [0, 0, 200, 0, 200], [1, 1, 1, 80, 80], times))
    assert questions.situation.tolist() == list(Situation)
    assert np.isfinite(context(questions, questions.signals([]), questions.biases(), None)).all()


def test_each_fold_is_answered_by_a_ridge_regression_on_the_others():
    rng = np.random.default_rng(SEED)
    signals, truth, fold = rng.normal(size=(200, 3)), rng.normal(size=200), rng.integers(FOLDS, size=200)
    sums, design, prior = Sums.of(signals, truth, fold), np.c_[signals[:, [0, 2]], np.ones(200)], np.array([1, 0, 0])
    expected, root = np.empty(200), np.diag([PENALTY, PENALTY, CONSTANT_PENALTY]) ** 0.5 / 2
    for own in (fold == one for one in range(FOLDS)):
        rows = np.vstack([design[~own], root])
        expected[own] = design[own] @ np.linalg.lstsq(rows, np.r_[truth[~own], root @ prior])[0]
    weights = sums.weights([0, 2], prior, redundancy=0.25)
    np.testing.assert_allclose(cross_fitted(signals, weights, fold), expected)
    np.testing.assert_allclose(sums.error(weights), np.square(expected - truth).sum())
