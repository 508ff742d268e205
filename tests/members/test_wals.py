import numpy as np
import pytest
from planted import SEED, ask, planted, training_of

from recsys.members.contract import Fitting
from recsys.members.wals import BIAS_SHARE, Wals
from recsys.testing import dataset_of


def predictions(method, dataset):
    training, events = training_of(dataset), dataset.events
    return method.predict(method.fit(training, Fitting(SEED)), *ask(training, events.user, events.item))


def test_the_fit_is_a_stationary_point_of_the_weighted_loss():
    events = planted(users=30, items=16, each=8).events
    weight = np.random.default_rng(SEED).uniform(0.2, 3, len(events))
    training = training_of(dataset_of(events.user, events.item, events.rating, weight=weight))
    method, scale = Wals(rank=3, sweeps=300, penalty=1, growth=0.5, weighted=True), training.scale
    state = method.fit(training, Fitting(SEED))
    pull = weight * (events.rating - method.predict(state, *ask(training, events.user, events.item))) / scale.spread
    for side, own, others, other in (
        ("users", events.user, "items", events.item),
        ("items", events.item, "users", events.user),
    ):
        member = own == np.unique(own)[:, None]
        penalty = member.sum(axis=1) ** 0.5
        gradient = (member * pull) @ state[f"{others}.vectors"][other]
        np.testing.assert_allclose(gradient, penalty[:, None] * state[f"{side}.vectors"][np.unique(own)], atol=2e-3)
        np.testing.assert_allclose(
            member @ pull, BIAS_SHARE * penalty * state[f"{side}.bias"][np.unique(own)], atol=2e-3
        )


@pytest.mark.parametrize("setting", [{"rank": 1}, {"sweeps": 1}, {"penalty": 1}, {"growth": 0}, {"weighted": True}])
def test_each_setting_changes_the_result(setting):
    events = planted().events
    dataset = dataset_of(events.user, events.item, events.rating, weight=1 + events.item % 3)
    assert np.abs(predictions(Wals(**setting), dataset) - predictions(Wals(), dataset)).max() > 0.01
