"""A machine of three units, three levels and three hidden units is small enough to sum over every state."""

from itertools import product

import numpy as np
import pytest
from planted import SEED
from scipy.special import softmax

from recsys.members.rbm import Cases, Machine, contrastive_divergence, fit_new_units, hidden_fields, level_probabilities

TILT = np.float32([[-0.3, 0, 0.3]])
CASE = Cases(np.array([0, 3]), np.int32([0, 1, 2]), np.int32([2, -1, 0]), TILT)  # unit 1 was seen but not rated
RATED = (2, 0)
VISIBLE = list(product(range(3), repeat=2))


class Exact:
    """p(v, h) ∝ exp(−E), from the energy alone. Gaussian hidden units are summed over a quadrature grid."""

    def __init__(self, conditional, rank, gaussian):
        rng, width = np.random.default_rng(1), rank or 3  # a fixed example, whose chains mix within 15 steps
        shapes = (3, 3, width), (3, 3), (3 * conditional, width), 3, (rank, 3)
        self.machine = Machine(*(rng.normal(0, 0.4, shape).astype(np.float32) for shape in shapes))
        self.gaussian = gaussian
        points, masses = np.polynomial.hermite_e.hermegauss(14) if gaussian else ([-1, 1], [1, 1])
        self.states = np.array(list(product(points, repeat=3)))
        self.log_masses = np.log(list(product(masses, repeat=3))).sum(axis=1)

    def log_weights(self, machine, levels):
        """−E for each hidden state."""
        a, b, d, c, mixing = machine
        mixing = mixing if len(mixing) else np.eye(3)
        active = (0, 2), levels
        inputs = c + (a[active].sum(axis=0) + d.sum(axis=0)) @ mixing
        return self.log_masses + self.states @ inputs + (b + TILT)[active].sum()

    def log_likelihood(self, machine):
        total = np.logaddexp.reduce
        return total(self.log_weights(machine, RATED)) - total([self.log_weights(machine, v) for v in VISIBLE], None)

    def gradient(self):
        """By central differences."""
        machine, slopes = Machine(*(array.astype(float) for array in self.machine)), []
        for array in machine:
            for place in np.ndindex(array.shape):
                array[place] += 1e-5
                higher = self.log_likelihood(machine)
                array[place] -= 2e-5
                slopes.append((higher - self.log_likelihood(machine)) / 2e-5)
                array[place] += 1e-5
        return np.array(slopes)


@pytest.fixture(
    params=[(False, 0, False), (False, 0, True), (True, 0, False), (True, 2, False)],
    ids=["plain", "gaussian", "conditional", "conditional factored"],
)
def exact(request):
    return Exact(*request.param)


def test_the_hidden_means_are_those_of_the_exact_posterior(exact):
    machine, fields = exact.machine, np.empty((1, exact.machine.weights.shape[2]), np.float32)
    hidden_fields(0, 1, machine, CASE, exact.gaussian, fields)
    means = softmax(exact.log_weights(machine, RATED)) @ exact.states
    np.testing.assert_allclose(fields[0], machine.mixing @ means if len(machine.mixing) else means, atol=1e-4)


def test_the_probabilities_of_the_levels_are_those_of_the_joint_distribution(exact):
    machine, hidden, found = exact.machine, exact.states[5], np.empty((1, 3), np.float32)
    field = np.float32([machine.mixing @ hidden if len(machine.mixing) else hidden])
    level_probabilities(0, 1, machine.weights, machine.visible_bias, field, TILT, np.int32([0]), np.int32([2]), found)
    joint = softmax([exact.log_weights(machine, levels)[5] for levels in VISIBLE]).reshape(3, 3)
    np.testing.assert_allclose(found[0], joint.sum(axis=0), atol=1e-5)


def test_long_chains_climb_the_exact_gradient_of_the_likelihood(exact):
    rate, repeats, runs, moved = 1e-4, 50, 1200, 0
    for seed in range(SEED * runs, (SEED + 1) * runs):
        machine = Machine(*(array.copy() for array in exact.machine))
        order, rates = np.zeros(repeats, np.int64), np.float32([rate])
        contrastive_divergence(machine, CASE, order, 15, exact.gaussian, rates, 1.0, seed)
        moved += np.concatenate([(new - old).ravel() for new, old in zip(machine, exact.machine, strict=True)])
    gradient = exact.gradient()
    assert np.abs(gradient).max() > 0.4
    np.testing.assert_allclose(moved / (rate * repeats * runs), gradient, atol=0.03)


def test_a_new_unit_steps_toward_its_observed_level():
    """All three levels start equally likely, so the step is 0.3 × (−⅓, −⅓, ⅔), times the field for the weights."""
    weights, bias = np.zeros((1, 3, 2), np.float32), np.zeros((1, 3), np.float32)
    entries = np.array([0, 1]), np.int32([1]), np.int32([2])
    fields, tilt, rates = np.float32([[9, 9], [1, -2]]), np.zeros((2, 3), np.float32), np.float32([9, 0.3])
    fit_new_units(0, 1, weights, bias, entries, (fields, tilt, rates))
    np.testing.assert_allclose(bias[0], [-0.1, -0.1, 0.2], atol=1e-6)
    np.testing.assert_allclose(weights[0], [[-0.1, 0.2], [-0.1, 0.2], [0.2, -0.4]], atol=1e-6)
