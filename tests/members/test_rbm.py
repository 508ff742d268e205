from dataclasses import replace

import numpy as np
import pytest
from peer import differ, ours
from planted import SEED, ask, planted, training_of

from recsys.core.events import Events
from recsys.errors import RecsysError
from recsys.members.baseline import Baseline
from recsys.members.contract import Fitting
from recsys.members.rbm import Rbm

DATASET = planted()
HELD_OUT = np.random.default_rng(SEED).random(len(DATASET.events)) < 0.2
TRAINING = training_of(DATASET, ~HELD_OUT)
SMALL = training_of(planted(users=30, items=20, each=12))
LONG = 100  # epochs over so few ratings make few updates
VARIANTS = {
    "plain": {"conditional": False, "biased": False},
    "gaussian": {"conditional": False, "gaussian": True},
    "conditional": {},
    "conditional factored": {"rank": 24},
}


def error(method, training=TRAINING, events=DATASET.events):
    truth = events[HELD_OUT]
    return np.sqrt(np.mean((ours(method, training)[truth.user, truth.item] - truth.rating) ** 2))


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_finds_the_planted_tastes(side, variant):
    assert error(Rbm(side=side, hidden=32, epochs=LONG, **VARIANTS[variant])) < 0.85 * error(Baseline())


def test_an_item_sided_machine_finds_the_taste_of_a_user_that_it_never_saw():
    dataset, method = planted(users=600), Rbm(side="item")
    events = dataset.events
    new, asked = events.user < 400, np.random.default_rng(SEED + 1).random(len(events)) < 0.2
    training, fresh, truth = training_of(dataset, ~new), events[new & ~asked], events[new & asked]
    query, (_, pairs) = training.query(np.arange(400), fresh), ask(training, truth.user, truth.item)
    pairs = replace(pairs, row=truth.user)
    rbm, biases = (one.predict(one.fit(training, Fitting(SEED)), query, pairs) for one in (method, Baseline()))
    assert np.linalg.norm(rbm - truth.rating) < 0.85 * np.linalg.norm(biases - truth.rating)


@pytest.mark.parametrize("conditional", [False, True])
def test_only_a_conditional_machine_reads_a_taste_from_unrated_events(conditional):
    method, unknown = Rbm(side="user", conditional=conditional), np.array([TRAINING.n_users - 1])
    state, (_, pairs) = method.fit(TRAINING, Fitting(SEED)), ask(TRAINING, [0] * 80, range(80))
    seen = TRAINING.query(unknown, Events.of(np.zeros(10), np.arange(1, 41, 4)))
    gain = method.predict(state, seen, pairs) - method.predict(state, TRAINING.query(unknown), pairs)
    assert gain[1::4].mean() > 0.1 if conditional else not gain.any()


@pytest.mark.parametrize("step", [0.5, 1e-4], ids=["half stars", "continuous"])
def test_finer_scales_are_learned_too(step):
    blurred = DATASET.events.rating + np.random.default_rng(SEED).uniform(-0.5, 0.5, len(DATASET.events))
    events = replace(DATASET.events, rating=(np.round(blurred / step) * step).astype(np.float32))
    training = training_of(replace(DATASET, events=events), ~HELD_OUT)
    assert error(Rbm(epochs=LONG), training, events) < 0.9 * error(Baseline(), training, events)


def test_the_loss_is_recorded_for_each_epoch_and_falls():
    fitting = Fitting(SEED)
    Rbm(epochs=12).fit(TRAINING, fitting)
    curve = fitting.curves["reconstruction_log_loss"]
    assert len(curve) == 12
    assert curve[-1] < 0.9 * curve[0] < np.log(5)


def test_divergence_is_an_error_that_names_the_setting():
    with pytest.raises(RecsysError, match="learning_rate below"):
        Rbm(learning_rate=1e30, rank=4, penalty=0, smoothing=0).fit(SMALL, Fitting(SEED))


@pytest.mark.parametrize(
    "change",
    [
        *({"side": "user"}, {"hidden": 8}, {"gaussian": True}, {"conditional": False}, {"rank": 4}, {"biased": False}),
        *({"epochs": 5}, {"steps": 4}, {"learning_rate": 0.01}, {"penalty": 0}, {"smoothing": 0}),
    ],
    ids=str,
)
def test_every_setting_matters(change):
    assert differ(Rbm(), change, SMALL)
