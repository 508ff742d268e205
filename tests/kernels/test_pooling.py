from itertools import permutations

import numpy as np

from recsys.kernels.pooling import Windows


def pooled(items, time, start=0, length=4):
    """Each item's weight at each scale."""
    windows = Windows.of(np.int32(items), np.array(time, float), np.array([start]), np.array([len(items)]), length, 1.0)
    return windows.pool(np.eye(len(items), dtype=np.float32)).reshape(4, len(items))


def test_the_slowest_scale_halves_over_a_window():
    slowest = pooled([0, 1, 2], [0, 50, 51])[-1]
    expected = 2 ** (-np.array([2, 1, 0]) / 4)
    np.testing.assert_allclose(slowest, expected / np.linalg.norm(expected), rtol=1e-5)


def test_a_moment_that_overhangs_the_window_gives_the_mean_over_its_orders():
    time = [1, 1, 1, 2, 2]
    cuts = [pooled([*order, 3, 4], time, start=1) for order in permutations(range(3))]
    np.testing.assert_allclose(pooled(range(5), time), np.mean(cuts, axis=0), atol=1e-6)
