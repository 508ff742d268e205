"""For methods whose settings are all plain numbers and switches, a big change to any of them shows in the answers."""

import numpy as np
import pytest
from planted import SEED, ask, planted, training_of

from recsys.members import build, method_class
from recsys.members.contract import Fitting, Ranker

TRAINING = training_of(planted(users=120, items=24, each=12))
OTHER_VALUES = {
    "bayesnet": {"candidates": 1, "depth": 1, "penalty": 0, "shrinkage": 5, "generosity": False},
    "classifier": {"rank": 2, "hidden": 4, "epochs": 1, "learning_rate": 0.1, "regularization": 5, "examples": 100},
    "clusters": {"classes": 2, "runs": 1, "iterations": 1, "smoothing": 1, "tempering": 1},
    "content": {"rank": 1, "bias_penalty": 99, "shrinkage": 0.001, "match_penalty": 999, "popularity_penalty": 1},
}
STARTS = {"bayesnet": {"penalty": 0.2}, "classifier": {"epochs": 2}}


def answers(name, **settings):
    method = build({"method": name} | STARTS.get(name, {}) | settings)
    state, (query, pairs) = method.fit(TRAINING, Fitting(SEED)), ask(TRAINING, range(96), np.arange(96) % 24)
    scores = method.score(state, query).ravel() if isinstance(method, Ranker) else []
    return np.concatenate([method.predict(state, query, pairs), scores])


@pytest.mark.parametrize("name", OTHER_VALUES)
def test_every_setting_changes_the_answers(name):
    usual = answers(name)
    for key in method_class(name).model_fields:
        assert np.abs(answers(name, **{key: OTHER_VALUES[name][key]}) - usual).max() > 0.005, key
