"""What every registered method promises, at its default settings."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from planted import SEED, ask, dataset_of, planted, training_of

from recsys.arrays import load_arrays, save_arrays
from recsys.core.events import DAY, Events
from recsys.members import METHODS, build, describe, method_class
from recsys.members.contract import Fitting, Method, ProbabilisticRater, Ranker, Rater, Span
from recsys.members.inputs import Pairs, Shape, Training

DATASET = planted()
HELD_OUT = np.random.default_rng(SEED).random(len(DATASET.events)) < 0.15
TRAINING = training_of(DATASET, ~HELD_OUT)
USERS = np.arange(40)
HEAVY = "great_expectations implicit lightgbm mlflow optuna pandas prefect pyarrow sklearn surprise"


class Fitted(NamedTuple):
    method: Method
    state: dict
    training: Training

    def answers(self, query):
        """Each kind of answer that the method gives, as query rows by items."""
        method, state, training = self
        size = (len(query), training.n_items)
        found = {}
        if isinstance(method, Ranker):
            found["score"] = method.score(state, query)
            assert found["score"].shape == size
        if isinstance(method, Rater) and training.scale:
            pairs = every_pair(training, query)
            predictions = method.predict(state, query, pairs)
            assert predictions.shape == (len(pairs),)
            found["predict"] = predictions.reshape(size)
        assert found, "a method that has no answers for this data must name an obstacle"
        return found


def every_pair(training, query):
    row, item = np.indices((len(query), training.n_items), np.int32).reshape(2, -1)
    return Pairs(row, item, np.full(len(row), training.now))


def fit(name, training):
    method = method_class(name)()
    return Fitted(method, method.fit(training, Fitting(SEED)), training)


@cache
def fitted(name):
    return fit(name, TRAINING)


def assert_close(found, expected):
    for kind, values in expected.items():
        np.testing.assert_allclose(found[kind], values, atol=1e-4 * np.abs(values).max(), err_msg=kind)


def assert_sound(member):
    """Ask about everyone and everything, the unknown included, and about users whose events are all new."""
    training = member.training
    for key, array in member.state.items():
        assert isinstance(array, np.ndarray), key
        assert array.dtype.kind in "biuf", key
        assert np.isfinite(array).all(), key
    stranger, unknown = training.n_users - 1, training.n_items - 1
    low, high = (training.scale.low, training.scale.high) if training.scale else (np.nan, np.nan)
    fresh = Events.of(
        user=np.array([0, 1, 1, 2, 3, 4]),
        item=np.array([unknown, 0, 1, unknown, 0, 0]),
        rating=np.array([high, low, high, low, np.nan, high + 10]),
        time=np.full(6, training.now + DAY * training.timed),
    )
    for query in training.query(np.arange(training.n_users)), training.query(np.array([0, *[stranger] * 4]), fresh):
        for kind, values in member.answers(query).items():
            assert values.dtype == np.float32, kind
            assert np.isfinite(values).all(), kind
        if isinstance(member.method, ProbabilisticRater):
            pairs = every_pair(training, query)
            chances = member.method.distribution(member.state, query, pairs)
            assert chances.shape == (len(pairs), len(training.scale.levels))
            assert chances.min() >= 0
            np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-4)


def small(**options):
    return planted(users=30, items=16, each=8, **options)


def rerated(change):
    dataset = small()
    rating = change(dataset.events.rating, np.random.default_rng(SEED))
    return replace(dataset, events=replace(dataset.events, rating=rating.astype(np.float32)))


def bare(user, item):
    """Ratings of 1 to 5 in turn, a day apart, with one feature on each side."""
    rows = np.arange(len(user))
    features = [np.ones((max(codes) + 1, 1)) for codes in (user, item)]
    return dataset_of(user, item, rows % 5 + 1, (rows + 1) * DAY, None, *features)


AWKWARD = {
    "alike ratings": lambda: rerated(lambda rating, rng: np.full_like(rating, 4)),
    "some unrated": lambda: rerated(lambda rating, rng: np.where(rng.random(len(rating)) < 0.5, rating, np.nan)),
    "one rating": lambda: rerated(lambda rating, rng: np.where(np.arange(len(rating)) == 0, rating, np.nan)),
    "continuous scale": lambda: rerated(lambda rating, rng: 200 * rating + rng.normal(0, 50, len(rating))),
    "negative scale": lambda: rerated(lambda rating, rng: rating - 8),
    "no ratings": lambda: small(rated=False),
    "no time": lambda: small(timed=False),
    "no features": lambda: small(features=False),
    "twenty rows": lambda: planted(users=5, items=8, each=4),
    "nothing shared": lambda: bare(np.arange(20), np.arange(20)),
    "one user": lambda: bare(np.zeros(20, int), np.arange(20)),
    "one item": lambda: bare(np.arange(20), np.zeros(20, int)),
}


def shape_of(events):
    users, items = events // 160, round(15 * events**0.5)
    return Shape(events, users, items, events, 10, True, 30, 300, 20 * events**2 / items, 3 * events**2 / users)


@pytest.fixture(params=METHODS)
def name(request):
    return request.param


def test_settings_survive_json(name):
    method = method_class(name)()
    assert build(json.loads(json.dumps(describe(method)))) == method


def test_every_setting_is_documented(name):
    assert [key for key, field in method_class(name).model_fields.items() if not field.description] == []


def test_every_value_worth_tuning_is_a_valid_setting(name):
    for key, values in method_class(name).space.items():
        assert 0 < values.low < values.high if isinstance(values, Span) else len(values) > 1, key
        for value in values:
            assert getattr(build({"method": name, key: value}), key) == value


def test_cost_is_positive_and_grows_with_the_data(name):
    method = method_class(name)()
    tiny, little, large = map(method.cost, [training_of(small()).shape, shape_of(100_000), shape_of(32_000_000)])
    assert np.isfinite([tiny, little, large]).all()
    assert min(tiny) > 0
    assert 0 < little.seconds < large.seconds
    assert 0 < little.memory < large.memory


def test_cheaper_forms_cost_less_and_come_to_an_end(name):
    shape, method = shape_of(32_000_000), method_class(name)()
    for _ in range(30):
        if (smaller := method.cheaper(shape)) is None:
            return
        assert build(describe(smaller)) == smaller
        assert np.less(smaller.cost(shape), method.cost(shape)).any()
        method = smaller
    pytest.fail("still stepping down")


def test_state_and_answers_are_finite_for_known_and_unknown_alike(name):
    assert method_class(name)().obstacle(TRAINING.shape) is None
    assert_sound(fitted(name))


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_is_learned_from_or_declined_with_a_reason(name, case):
    training = training_of(AWKWARD[case]())
    if not method_class(name)().obstacle(training.shape):
        assert_sound(fit(name, training))


def test_no_question_gets_no_answer(name):
    method, state, training = member = fitted(name)
    assert all(values.size == 0 for values in member.answers(training.query(USERS[:0])).values())
    if isinstance(method, Rater):
        query = training.query(USERS)
        assert method.predict(state, query, every_pair(training, query)[:0]).shape == (0,)


def test_a_stored_state_gives_the_same_answers(name, tmp_path):
    member, query = fitted(name), TRAINING.query(USERS)
    save_arrays(tmp_path, member.state)
    np.testing.assert_equal(member._replace(state=load_arrays(tmp_path)).answers(query), member.answers(query))


def test_the_same_seed_gives_the_same_state_and_nothing_given_is_altered(name):
    training = training_of(DATASET, ~HELD_OUT)
    member = fit(name, training)
    member.answers(training.query(USERS))
    np.testing.assert_equal(member.state, fitted(name).state)
    np.testing.assert_equal(training.arrays(), training_of(planted(), ~HELD_OUT).arrays())


def test_answers_do_not_depend_on_the_batch(name):
    member, query = fitted(name), TRAINING.query(np.append(USERS, TRAINING.n_users - 1))
    query = replace(query, trained=np.where(np.arange(len(query)) % 2, -1, query.trained).astype(np.int32))
    whole = member.answers(query)
    for rows in [4], [5], [40], [9, 2, 40, 9, 30]:
        assert_close(member.answers(query.take(np.array(rows))), {kind: values[rows] for kind, values in whole.items()})
    if "predict" in whole:
        some = np.random.default_rng(SEED).integers(whole["predict"].size, size=100)
        found = member.method.predict(member.state, query, every_pair(TRAINING, query)[some])
        assert_close({"predict": found}, {"predict": whole["predict"].ravel()[some]})


@cache
def well_fitted(name):
    """The member, on enough data that its accuracy varies little with the seed, and events that it never saw."""
    dataset = planted(users=800)
    held_out = np.random.default_rng(SEED + 1).random(len(dataset.events)) < 0.15
    return fit(name, training_of(dataset, ~held_out)), dataset.events[held_out]


def test_held_out_events_are_foreseen_better_than_by_the_mean_or_by_chance(name):
    (method, state, training), truth = well_fitted(name)
    assert isinstance(method, Rater | Ranker)
    query, pairs = ask(training, truth.user, truth.item, truth.time)
    if isinstance(method, Rater):
        predictions = method.predict(state, query, pairs)
        assert np.corrcoef(predictions, truth.rating)[0, 1] > 0.2
        assert not method.on_scale or np.mean(np.square(predictions - truth.rating)) < 0.95 * truth.rating.var()
    if isinstance(method, Ranker):
        pairs = pairs[truth.rating >= training.scale.liked_from]
        scores = method.score(state, query)[pairs.row]
        rivals = (query.history.matrix().toarray()[pairs.row] == 0) & (training.item_sizes > 0)
        wins = np.sign(scores[np.arange(len(pairs)), pairs.item, None] - scores)[rivals]
        assert wins.mean() > 0.1


def test_folding_in_reproduces_a_trained_user_from_their_history(name):
    """The error is measured against what the history is worth: the distance from the answers without it."""
    member, _ = well_fitted(name)
    training = member.training
    query = training.query(np.arange(200))
    new = replace(query, trained=np.full(len(query), -1, np.int32))
    blank = replace(new, history=new.history.where(np.zeros(len(new.history), bool)))
    trained, folded, impersonal = map(member.answers, (query, new, blank))
    unseen = (query.history.matrix().toarray() == 0) & (training.item_sizes > 0)
    for kind in trained:
        error, worth = (np.linalg.norm((answers[kind] - trained[kind])[unseen]) for answers in (folded, impersonal))
        if member.method.folds_in:
            assert error < 0.4 * worth, kind
        else:
            np.testing.assert_allclose(folded[kind], impersonal[kind], atol=1e-5, err_msg="it does fold in")


def test_taking_out_users_leaves_no_row_of_theirs_and_the_others_their_answers(name):
    method, state, training = member = fitted(name)
    kept = np.delete(np.arange(training.n_users), [0, 17, 199])
    smaller = Fitted(method, method.take_users(state, kept), training.take_users(kept))
    shapes = {key: array if key.endswith(".shape") else array.shape for key, array in smaller.state.items()}
    assert [key for key, shape in shapes.items() if training.n_users in shape] == [], "add these to `user_arrays`"
    assert smaller.state.keys() == state.keys()
    assert_close(smaller.answers(smaller.training.query(np.arange(len(kept)))), member.answers(training.query(kept)))


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "knn", "similarity": "msd", "centring": "none", "damping": 0},
        {"method": "neighbors", "similarity": "cosine", "centring": "none", "damping": 0, "keep": None},
    ],
    ids=["knn", "neighbors"],
)
def test_taking_out_neighbours_gives_the_answers_of_a_fit_without_them(settings):
    """Under these settings, how alike two users are does not depend on a third."""
    method, training = build(settings | {"based": "user", "k": 1000}), training_of(DATASET)
    kept = np.delete(np.arange(training.n_users), [0, 17, 199])
    smaller = training.take_users(kept)
    state, refitted = method.take_users(method.fit(training, Fitting()), kept), method.fit(smaller, Fitting())
    assert {key: array.shape for key, array in state.items()} == {key: array.shape for key, array in refitted.items()}
    query = smaller.query(USERS)
    query = replace(query, trained=np.where(USERS % 2, -1, query.trained).astype(np.int32))
    assert_close(Fitted(method, state, smaller).answers(query), Fitted(method, refitted, smaller).answers(query))


SCORE_ALL = """
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from recsys.arrays import load_arrays
from recsys.members import METHODS, method_class
from recsys.members.inputs import Pairs, Training

folder, heavy = Path(sys.argv[1]), set(sys.argv[2].split())
query = Training.from_arrays(load_arrays(folder / "training")).query(np.arange(2))
query = replace(query, trained=np.int32([0, -1]))
for name in METHODS:
    method, state = method_class(name)(), load_arrays(folder / name)
    if hasattr(method, "predict"):
        method.predict(state, query, Pairs(np.int32([0, 1]), np.int32([0, 1]), np.full(2, query.now)))
    if hasattr(method, "score"):
        method.score(state, query)
    if loaded := heavy & set(sys.modules):
        sys.exit(f"{name} imports {loaded}")
"""


def test_scoring_imports_no_heavy_library(tmp_path):
    save_arrays(tmp_path / "training", TRAINING.arrays())
    for name in METHODS:
        save_arrays(tmp_path / name, fitted(name).state)
    scoring = subprocess.run([sys.executable, "-c", SCORE_ALL, tmp_path, HEAVY], capture_output=True, text=True)
    assert scoring.returncode == 0, scoring.stderr
