import lightgbm
import numpy as np
import pytest
from planted import SEED

from recsys.kernels.trees import export_trees, fit_trees, predict_trees


def test_exported_trees_score_as_lightgbm_does():
    rng = np.random.default_rng(SEED)
    features = rng.normal(size=(5000, 4)).round(1).astype(np.float32)
    settings = {"max_depth": 5, "num_leaves": 12, "use_missing": False, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(features, features[:, 0] * features[:, 1]), 20)
    scores = predict_trees(export_trees(booster.dump_model()), features)
    assert scores == pytest.approx(booster.predict(features), abs=1e-5)


def test_too_few_rows_to_split_give_their_mean():
    features = np.eye(3, dtype=np.float32)
    assert predict_trees(fit_trees(features, np.array([1.0, 2, 6]), 5, {}), features) == pytest.approx([3, 3, 3])
