import numpy as np
from planted import SEED
from scipy.optimize import minimize
from scipy.special import log_softmax

from recsys.blending.ranking.training import PENALTY, SoftmaxLoss

RNG = np.random.default_rng(SEED)
FEATURES = (RNG.normal(size=(3000, 6, 3)) + RNG.normal(size=(3000, 6, 1))).astype(np.float32)
LABELS = np.eye(6, dtype=np.float32)[(FEATURES @ [1, -0.5, 0.2] + RNG.gumbel(size=(3000, 6))).argmax(axis=1)]


def fit(features):
    return SoftmaxLoss(features.reshape(LABELS.size, -1), LABELS.ravel(), np.full(3000, 6)).minimise()


def test_the_weights_are_those_of_a_general_optimiser():
    def loss(weights):
        return PENALTY * weights @ weights / 2 - np.sum(LABELS * log_softmax(FEATURES @ weights, axis=1))

    np.testing.assert_allclose(fit(FEATURES).weights, minimize(loss, np.zeros(3)).x, atol=2e-3)


def test_leaving_a_feature_out_comes_close_to_a_new_fit():
    found = fit(FEATURES).without(np.array([False, False, True]))
    np.testing.assert_allclose(found, [*fit(FEATURES[:, :, :2]).weights, 0], rtol=0.02)
