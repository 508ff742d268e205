"""`svd`, and `svdpp`, which extends it."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from peer import differ, ours
from planted import SEED, ask, planted, training_of
from surprise import SVD, SVDpp, Trainset

from recsys.core.events import Events
from recsys.errors import RecsysError
from recsys.members.contract import Fitting
from recsys.members.parts.trainset import ArrayTrainset
from recsys.members.svd import Svd
from recsys.members.svdpp import SvdPlusPlus

DATASET = planted(users=40, items=20, each=10)
TRAINING = training_of(DATASET)
SETTINGS = {"rank": 5, "epochs": 25, "learning_rate": 0.02, "penalty": 0.03, "initial_spread": 0.1}


def rerated(rating):
    return training_of(replace(DATASET, events=replace(DATASET.events, rating=rating.astype(np.float32))))


@pytest.mark.parametrize(
    ("method", "algorithm"), [(Svd(**SETTINGS), SVD), (SvdPlusPlus(**SETTINGS, recent=None), SVDpp)]
)
def test_batch_scores_equal_surprises_own_for_known_and_unknown_alike(method, algorithm):
    history, scale = TRAINING.history, TRAINING.scale
    by_user, by_item, standard = defaultdict(list), defaultdict(list), (history.rating - scale.mean) / scale.spread
    for user, item, rating in zip(history.user.tolist(), history.item.tolist(), standard.tolist(), strict=True):
        by_user[user].append((item, rating))
        by_item[item].append((user, rating))
    trainset = Trainset(by_user, by_item, history.n_users, history.n_items, len(history), (-9, 9), {}, {})
    trainset.all_ratings = ArrayTrainset(history, standard, seed=SEED).all_ratings
    peer = algorithm(n_factors=5, n_epochs=25, lr_all=0.02, reg_all=0.03, init_std_dev=0.1, random_state=SEED)
    peer.fit(trainset)
    by_user.pop(history.n_users - 1, None)  # SVD++ looks every code up, which would make the unknown id known
    users, items = np.indices((history.n_users, history.n_items)).reshape(2, -1)
    expected = scale.mean + scale.spread * np.array(list(map(peer.estimate, users, items)))
    found = method.predict(method.fit(TRAINING, Fitting(SEED)), *ask(TRAINING, users, items))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_trainset_yields_every_rating_once():
    history = TRAINING.history
    expected = zip(history.user, history.item, history.rating, strict=True)
    assert sorted(ArrayTrainset(history, history.rating, seed=SEED).all_ratings()) == sorted(expected)


@pytest.mark.parametrize("method", [Svd(), SvdPlusPlus()])
@pytest.mark.parametrize("folded", [False, True])
def test_the_units_of_the_scale_make_no_difference(method, folded):
    found = ours(method, rerated(100 * DATASET.events.rating - 50), folded)
    np.testing.assert_allclose((found + 50) / 100, ours(method, TRAINING, folded), atol=1e-4)


def test_svdpp_learns_a_new_users_taste_from_unrated_events():
    training, method = training_of(planted()), SvdPlusPlus(epochs=40)
    seen = Events.of(np.zeros(10), np.arange(1, 41, 4))
    query, (_, pairs) = training.query(np.array([training.n_users - 1]), seen), ask(training, [0] * 80, range(80))
    state = method.fit(training, Fitting(SEED))
    gain = method.predict(state, query, pairs) - method.predict(state, training.query(np.array([200])), pairs)
    assert gain[1::4].min() > 0 > np.delete(gain, np.s_[1::4]).mean()


def test_divergence_is_an_error_that_names_the_setting():
    with pytest.raises(RecsysError, match="learning_rate below 5"):
        Svd(learning_rate=5).fit(TRAINING, Fitting(SEED))


@pytest.mark.parametrize("method", [Svd(), SvdPlusPlus()])
@pytest.mark.parametrize("setting", SETTINGS)
def test_every_setting_matters(method, setting):
    assert differ(method, {setting: SETTINGS[setting]}, TRAINING)


def test_the_number_of_recent_items_matters():
    assert differ(SvdPlusPlus(), {"recent": 3}, TRAINING)
