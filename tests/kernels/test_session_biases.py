import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from planted import SEED

from recsys.core.events import Events, History
from recsys.kernels import session_biases
from recsys.kernels.timeline import TIME_SCALES, Timeline

VARIANCE = np.float32([0.1, 0.3, 0, 0.05, 0.2, 0.1, 0.02, 0.4])


def history_at(times):
    """A user for each list of times."""
    user = np.repeat(np.arange(len(times)), list(map(len, times)))
    return History.of(Events.of(user, np.arange(len(user)), time=np.concatenate(times)), len(times), len(user))


def decays(history, user, time):
    """Times by entries by time scales."""
    gaps = np.abs(time[:, None] - history.time)[..., None]
    return np.exp(-gaps / TIME_SCALES) * (user[:, None] == history.user)[..., None]


timestamps = st.sampled_from([0, 1, 2, 30, 100, 2000, 50_000, 1e6, 1e8])
histories = st.lists(st.lists(timestamps, max_size=12), min_size=1, max_size=4).map(history_at)


@given(histories)
def test_sums_around_a_time_are_those_of_a_plain_sum(history):
    rng, timeline = np.random.default_rng(SEED), Timeline.from_times(history.indptr, history.time)
    user, time = rng.integers(history.n_users, size=20, dtype=np.int32), rng.choice([-5.0, 0, 2, 70, 1e6, 2e8], 20)
    values = rng.standard_normal(len(history), np.float32)
    expected = np.einsum("mes,e->ms", decays(history, user, time), values)
    np.testing.assert_allclose(timeline.around(values, timeline.locate(user, time)), expected, atol=1e-4)


@given(histories)
def test_the_smoother_solves_the_gaussian_process(history):
    rng = np.random.default_rng(SEED)
    precision, residual = 0.5 + rng.random(len(history), np.float32), rng.standard_normal(len(history), np.float32)
    covariance = decays(history, history.user, history.time) @ VARIANCE + np.diag(1 / precision)
    weights = session_biases.smooth(Timeline.from_times(history.indptr, history.time), VARIANCE, precision, residual)
    np.testing.assert_allclose(weights, np.linalg.solve(covariance, residual), atol=1e-4)


def test_draws_have_the_mean_and_covariance_of_the_posterior():
    times, residual, users = np.array([0.0, 0, 20, 5000]), np.float32([1, 2, -1, 0.5]), 24_000
    one, many = history_at([times]), history_at([times] * users)
    prior = 4 * decays(one, one.user, times) @ VARIANCE
    gain = prior @ np.linalg.inv(prior + 4 * np.eye(4))
    given = np.ones(len(many), np.float32), np.full(users, 2, np.float32), np.tile(residual, users)
    drawn = session_biases.draw(
        Timeline.from_times(many.indptr, many.time), VARIANCE, *given, np.random.default_rng(SEED)
    )[0].reshape(users, 4)
    np.testing.assert_allclose(drawn.mean(axis=0), gain @ residual, atol=0.07)
    np.testing.assert_allclose(np.cov(drawn.T), prior - gain @ prior, atol=0.12)
