from dataclasses import replace

import numpy as np
import pytest
from planted import SEED, ask, planted, training_of

from recsys.members.classifier import CHUNK, Classifier
from recsys.members.contract import Fitting
from recsys.testing import dataset_of


def test_a_rating_does_not_enter_its_own_inputs():
    training, method = training_of(planted(users=40, items=20, each=10)), Classifier(rank=8)
    rated = training.history
    inputs, entries = method.training_examples(rated, training.scale, seed=SEED)
    assert sorted(entries) == list(range(len(rated)))
    for row in 0, 399:
        rating = rated.rating.copy()
        rating[entries[row]] = rating[entries[row]] % 5 + 1
        changed, _ = method.training_examples(replace(rated, rating=rating), training.scale, seed=SEED)
        np.testing.assert_array_equal(changed[row], inputs[row])
        assert not np.allclose(changed[200], inputs[200])


def test_item_vectors_are_those_of_an_exact_svd_of_the_booleans():
    training = training_of(planted(users=40, items=12, each=8))
    rated, booleans = training.history, np.zeros((13, 41, 5))
    booleans[rated.item, rated.user, rated.rating.astype(int) - 1] = 1  # all users rated as many, so weigh alike
    left, values, _ = np.linalg.svd(booleans[:12].reshape(12, -1) * training.item_sizes[:12, None] ** -0.25)
    exact = left[:, :4] * values[:4]
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    found = Classifier(rank=4, epochs=1).fit(training, Fitting(SEED))["vectors"][:12]
    np.testing.assert_allclose(found @ found.T, exact @ exact.T, atol=1e-3)


def test_two_camps_who_disagree_on_everything_are_told_apart():
    """Every user and item has a mean of 3, which nobody ever gives. An unknown user could be in either camp."""
    user, item = np.indices((120, 30)).reshape(2, -1)
    loves, asked = (user + item) % 2 == 0, np.random.default_rng(SEED).random(len(user)) < 0.3
    training, method = training_of(dataset_of(user, item, np.where(loves, 5, 1)), ~asked), Classifier(rank=8)
    state = method.fit(training, fitting := Fitting(SEED))
    found = method.distribution(state, *ask(training, user[asked], item[asked]))
    np.testing.assert_allclose(found[:, 1], loves[asked], atol=0.15)
    assert fitting.curves["log_loss"][-1] < fitting.curves["log_loss"][0] / 2


@pytest.mark.slow
def test_ratings_that_are_noise_get_their_overall_shares():
    """Adam's last steps move the shares of one fit by about 0.012, however many the rows, so five fits are averaged."""
    rng, shares = np.random.default_rng(SEED), [0.1, 0.6, 0.3]
    user, item = np.indices((500, 120)).reshape(2, -1)
    rated = rng.random(len(user)) < rng.uniform(0.2, 1, 500)[user] * rng.uniform(0.2, 1, 120)[item]
    training, method = training_of(dataset_of(user, item, rng.choice(3, len(user), p=shares)), rated), Classifier()
    asked = ask(training, user[~rated], item[~rated])
    found = np.array([method.distribution(method.fit(training, Fitting(SEED + n)), *asked) for n in range(5)])
    assert found.mean(axis=(0, 1)) == pytest.approx(shares, abs=0.03)
    assert found.std(axis=1).max() < 0.1


def test_pairs_beyond_the_first_chunk_get_the_same_answers():
    training, method = training_of(planted(users=20, items=10, each=5)), Classifier(epochs=1)
    codes = np.arange(CHUNK + 100) % 10
    found = method.predict(method.fit(training, Fitting(SEED)), *ask(training, codes, codes))
    np.testing.assert_allclose(found, found[codes], rtol=1e-5)
