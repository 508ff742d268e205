import numpy as np
from planted import SEED, planted, training_of

from recsys.config import Recipe
from recsys.members.contract import Fitting
from recsys.training.plan import wish


def test_every_member_of_every_preset_fits_to_arrays_that_the_store_accepts():
    data = training_of(planted(users=40, items=30, each=10))
    methods = {
        method
        for preset in ("fast", "default", "best")
        for strategy in ("time", "last", "random")
        for method in wish(Recipe(preset=preset), data.shape, strategy, {}).methods.values()
    }
    for method in methods:
        assert all(np.isfinite(array).all() for array in method.fit(data, Fitting(SEED)).values()), method
