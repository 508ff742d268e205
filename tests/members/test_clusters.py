import numpy as np
import pytest
from planted import SEED, ask, planted, training_of

from recsys.members.clusters import Clusters
from recsys.members.contract import Fitting
from recsys.testing import dataset_of


@pytest.fixture(scope="module")
def classes():
    """Three classes of 60, 120 and 180 users, who mostly give each item their class's rating for it."""
    rng = np.random.default_rng(SEED)
    kind, usual = np.repeat([0, 1, 2], [60, 120, 180]), rng.integers(1, 6, (3, 30))
    user, item = np.nonzero(rng.random((360, 30)) < 0.9)
    rating = np.where(rng.random(len(user)) < 0.8, usual[kind[user], item], rng.integers(1, 6, len(user)))
    return training_of(dataset_of(user, item, rating)), kind, usual


@pytest.mark.parametrize(("tempering", "first_class"), [(0, 16 / 19), (1, 4 / 7)])
def test_two_ratings_weigh_two_classes_as_worked_by_hand(tempering, first_class):
    """Each rating favours the first class 4 to 1, so the odds are 16^β to the prior's 3."""
    training = training_of(dataset_of([0, 0, 1], [0, 1, 2], [5, 5, 1]))
    table = np.tile(np.float32([[0.2, 0.8], [0.8, 0.2]])[:, None], (4, 1, 1, 1))
    state = {"log_chances": np.log(table), "log_sizes": np.log(np.float32([[0.25, 0.75]]))}
    found = Clusters(tempering=tempering).distribution(state, *ask(training, [0, 2], [2, 2]))
    high = [0.8 * share + 0.2 * (1 - share) for share in (first_class, 0.25)]
    np.testing.assert_allclose(found[:, 1], high, rtol=1e-5)


def test_planted_classes_are_recovered_with_their_sizes_and_ratings(classes):
    """A run of EM can end with two classes merged, so the likeliest of several is taken."""
    training, kind, usual = classes
    method = Clusters(classes=3, runs=1, smoothing=1, tempering=0)
    fits = [(method.fit(training, fitting), fitting) for fitting in map(Fitting, range(SEED, SEED + 8))]
    state, _ = min(fits, key=lambda fit: fit[1].curves["log_loss"][-1])
    found = method.membership(state, training.query(np.arange(360)))[:, 0].argmax(axis=1)
    names = found[[0, 60, 180]]
    assert found.tolist() == names[kind].tolist()
    np.testing.assert_allclose(np.exp(state["log_sizes"][0, names]), [1 / 6, 2 / 6, 3 / 6], atol=0.01)
    table = np.exp(state["log_chances"][:30, :, 0][:, :, names])
    assert (table.argmax(axis=1).T + 1).tolist() == usual.tolist()
    assert table.max(axis=1).mean() == pytest.approx(0.8 + 0.2 / 5, abs=0.03)


def test_the_mixture_agrees_with_a_slow_reference(classes):
    training, method = classes[0], Clusters(classes=4, runs=2)
    state = method.fit(training, Fitting(SEED))
    users, items = [5, 300, 5, 100], [7, 7, 0, 29]
    for user, item, found in zip(users, items, method.distribution(state, *ask(training, users, items)), strict=True):
        history, table = training.history.take(np.array([user])), np.exp(state["log_chances"].astype(float))
        likelihood = np.prod([table[j, int(r) - 1] for j, r in zip(history.item, history.rating, strict=True)], 0)
        odds = np.exp(state["log_sizes"]) * likelihood ** (len(history) ** -method.tempering)
        runs = [table[item, :, run] @ odds[run] / odds[run].sum() for run in range(2)]
        np.testing.assert_allclose(found, np.mean(runs, axis=0), rtol=1e-4)


def test_the_loss_falls_as_em_proceeds():
    """On tastes that overlap: distinct classes can be found in the first step, which leaves nothing to gain."""
    Clusters(classes=4, iterations=6).fit(training_of(planted(users=600)), fitting := Fitting(SEED))
    curve = fitting.curves["log_loss"]
    assert len(curve) == 6
    assert curve[-1] < curve[0] < np.log(5)
