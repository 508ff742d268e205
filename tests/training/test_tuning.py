import numpy as np
import pytest
from planted import SEED, planted

from recsys.config import Recipe, Resources
from recsys.training.fitter import Fitter
from recsys.training.plan import requested_plan
from recsys.training.split import Split
from recsys.training.store import Store
from recsys.training.tuning import UNMEASURED, _clearly_less, _quotas


def test_a_trial_that_is_ahead_by_luck_is_seldom_adopted_and_one_with_a_real_gain_is():
    """Of equals, half are ahead, and 2.3% by two standard errors."""
    pairs = np.random.default_rng(SEED).normal(size=(2000, 2, 1000))
    assert 15 <= sum(_clearly_less(trial, first) for trial, first in pairs) <= 80
    assert all(_clearly_less(trial - 0.4, first) for trial, first in pairs)


def test_any_trial_beats_settings_that_failed():
    assert _clearly_less(np.ones(5), UNMEASURED[0])


def test_two_users_are_too_few_to_tell():
    assert not _clearly_less(np.zeros(2), np.ones(2))


@pytest.mark.parametrize(("strategy", "all_tuned"), [("time", False), ("random", True)])
def test_under_a_time_split_best_leaves_the_raters_of_default_untuned(strategy, all_tuned, tmp_path):
    fitter = Fitter(Split(planted(), strategy), Recipe(preset="best"), Resources(), Store(str(tmp_path)))
    tuned = {
        search.name for search in _quotas(fitter, requested_plan(fitter.recipe, fitter.shape, strategy, {}), 10_000)
    }
    assert {"wals", "ease"} <= tuned
    usual = {"bpmf", "rbm", "knn", "svd"}
    assert tuned & usual == (usual if all_tuned else set())
