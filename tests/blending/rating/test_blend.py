import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from planted import SEED, ask, fit_members, holdout_of, planted, training_of
from scipy.stats import norm

from recsys.arrays import load_arrays, save_arrays
from recsys.blending.fitted import Holdout
from recsys.blending.rating import blend as blend_module
from recsys.blending.rating.blend import RatingBlend
from recsys.blending.rating.segments import Segment
from recsys.core.results import BIASES, BLEND
from recsys.members.bpmf import Bpmf
from recsys.members.content import Content
from recsys.members.contract import Cost, Rater
from recsys.members.wals import Wals
from recsys.testing import dataset_of
from recsys.training.split import Holdouts, Split

USERS, ITEMS = 500, 120
RNG = np.random.default_rng(SEED)
FIRST, SECOND, STRAY = RNG.normal(0, 0.5, (3, USERS + 1, ITEMS + 1)).astype(np.float32)
USER, ITEM = np.nonzero(RNG.random((USERS, ITEMS)) < RNG.uniform(0.1, 0.9, (USERS, 1)))
NOISE = RNG.normal(size=len(USER))


class Oracle(Rater):
    """Knows a planted table, for the users that it was fitted on."""

    table: int

    def cost(self, shape):
        return Cost(0, 0)

    def fit(self, data, fitting):
        return {"table": 3 + (FIRST, SECOND, STRAY)[self.table]}

    def predict(self, state, query, pairs):
        return state["table"][query.trained[pairs.row], pairs.item]


class Signal(Oracle):
    on_scale = False

    def predict(self, state, query, pairs):
        return 100 - 20 * super().predict(state, query, pairs)


METHODS = {"first": Oracle(table=0), "second": Oracle(table=1), "stray": Oracle(table=2), "signal": Signal(table=0)}
RATINGS = {
    "sum": 3 + (0.8 * FIRST + 0.4 * SECOND)[USER, ITEM] + 0.3 * NOISE,
    "quiet": 3 + (0.8 * FIRST + 0.4 * SECOND)[USER, ITEM] + 0.02 * NOISE,
    "bent": 3 + 0.8 * np.sign(FIRST)[USER, ITEM] + 0.3 * NOISE,
    "stars": np.round(3.5 + FIRST[USER, ITEM] + np.where(USER % 2, 0.5, 1.0) * NOISE).clip(1, 5),
}


@cache
def stacked(kind, *names, test=0.2, holdouts=2):
    split = Split(dataset_of(USER, ITEM, RATINGS[kind]), "random", test)
    folds = [*split.holdouts(Holdouts(holdouts, 0.1)), split.test]
    *holdouts, tested = (holdout_of(split.dataset, fold, METHODS) for fold in folds)
    return RatingBlend.fit(holdouts, names, SEED), tested


def rmse(predictions, test):
    return np.sqrt(np.mean(np.square(predictions - test.rated.rating)))


def estimates(blend, test):
    return blend.predict(test.fitted, *test.rating_pairs())


def test_planted_weights_are_found_and_a_useless_member_is_dropped():
    """The noise is slight, so that what a useless member can gain by chance is far below what keeps a member."""
    blend, _ = stacked("quiet", "first", "second", "stray")
    assert blend.summary["form"] == "linear"
    assert blend.summary["weights"] == pytest.approx({"first": 0.8, "second": 0.4}, abs=0.04)
    # Without `second`, its variance of 0.2² joins the noise's.
    assert blend.summary["contribution"]["second"] == pytest.approx(np.hypot(0.02, 0.2) - 0.02, abs=0.015)


def test_trees_are_chosen_where_the_truth_is_not_linear():
    blend, test = stacked("bent", "first", "second", "stray")
    assert blend.summary["form"] == "trees"
    best_linear = np.hypot(0.3, 0.8 * (1 - 2 / np.pi) ** 0.5)
    assert rmse(estimates(blend, test).prediction, test) < 0.75 * best_linear


@pytest.mark.parametrize("kind", RATINGS)
def test_the_blend_is_no_worse_in_validation_than_any_member(kind):
    validation = stacked(kind, "first", "second", "stray")[0].summary["validation"]
    assert validation[BLEND] <= min(validation[name] for name in ("first", "second", "stray"))


def test_the_generosity_of_a_few_new_users_is_not_taken_for_a_rule():
    """Three new users each rate everything one star high. They are three pieces of evidence, not hundreds."""
    dataset = dataset_of(USER, ITEM, 3 + 0.5 * NOISE + (USER < 3))
    new_users, training = dataset.events[USER < 3], training_of(dataset, USER >= 3)
    fitted, names = fit_members(training, METHODS), ["first", "second"]
    blend = RatingBlend.fit([Holdout(fitted, new_users)], names, SEED)
    assert abs(blend.predict(fitted, *ask(training, [USERS] * ITEMS, range(ITEMS))).prediction.mean() - 3) < 0.1


def test_a_lone_member_is_taken_as_it_is():
    blend, test = stacked("sum", "stray")
    own, scale = STRAY[test.rated.user, test.rated.item] + 3, test.fitted.training.scale
    assert blend.members == ["stray"]
    np.testing.assert_allclose(estimates(blend, test).prediction, own.clip(scale.low, scale.high))


def test_a_signal_off_the_scale_is_made_a_rating():
    blend, test = stacked("sum", "signal")
    each = blend.by_member(test.fitted, *test.rating_pairs())
    assert list(each) == ["signal", BIASES]
    assert rmse(each["signal"], test) == pytest.approx(np.hypot(0.3, 0.2), abs=0.025)


def test_intervals_cover_nine_in_ten_stars_for_light_and_heavy_users_and_are_narrower_for_the_steady():
    blend, test = stacked("stars", "first", test=0.4, holdouts=6)
    (prediction, lower, upper), (user, rating) = estimates(blend, test), (test.rated.user, test.rated.rating)
    assert (np.diff([np.ones_like(lower), lower, prediction, upper, np.full_like(upper, 5)], axis=0) >= 0).all()
    covered, sizes, steady = (lower <= rating) & (rating <= upper), np.bincount(USER)[user], user % 2 == 1
    for kind in sizes < 55, (sizes >= 55) & (sizes < 85), sizes >= 85:
        assert 0.87 < covered[kind].mean() < 0.93
    assert (upper - lower)[steady].mean() < 0.85 * (upper - lower)[~steady].mean()


def test_intervals_on_stars_end_at_stars_and_hold_all_along_the_scale():
    """Coverage is worked out from the planted distribution, in each tenth of the predictions."""
    blend, test = stacked("stars", "first", test=0.4, holdouts=6)
    (prediction, lower, upper), (user, item) = estimates(blend, test), (test.rated.user, test.rated.item)
    assert np.isin(np.concatenate([lower[lower < prediction], upper[upper > prediction]]), [1, 2, 3, 4, 5]).all()
    edges = np.array([-np.inf, 1.5, 2.5, 3.5, 4.5, np.inf])
    truth = norm(3.5 + FIRST[user, item], np.where(user % 2, 0.5, 1.0))
    covered = truth.cdf(edges[np.floor(upper).astype(int)]) - truth.cdf(edges[np.ceil(lower).astype(int) - 1])
    assert min(covered[rows].mean() for rows in np.array_split(np.argsort(prediction), 10)) > 0.84


def test_unknown_users_get_wider_intervals_that_still_cover_though_no_holdout_has_any():
    blend, test = stacked("sum", "first", "second", "stray")
    truth = test.rated
    _, lower, upper = blend.predict(test.fitted, *ask(test.fitted.training, np.full(len(truth), USERS), truth.item))
    known = estimates(blend, test)
    assert 0.87 < np.mean((lower <= truth.rating) & (truth.rating <= upper)) < 0.93
    assert (upper - lower).mean() > 1.5 * (known.upper - known.lower).mean()


@pytest.mark.slow
def test_pairs_without_a_timestamp_are_calibrated_apart():
    """Users rate in bursts of one mood, which is of no help at the end of training."""
    burst = np.arange(len(USER)) // 6
    ratings = np.random.default_rng(SEED + 1).normal(size=len(USER))[burst] + 0.5 * NOISE
    split = Split(dataset_of(USER, ITEM, ratings, 1e9 + 1e5 * burst), "random", 0.3)
    methods = {"bpmf": Bpmf(rank=2, sweeps=15, implicit=0)}
    *holdouts, test = (
        holdout_of(split.dataset, fold, methods) for fold in (*split.holdouts(Holdouts(6, 0.05)), split.test)
    )
    blend, (query, pairs) = RatingBlend.fit(holdouts, ["bpmf"], SEED), test.rating_pairs()
    for time in pairs.time, np.full(len(pairs), query.now):
        _, lower, upper = blend.predict(test.fitted, query, replace(pairs, time=time))
        assert 0.87 < np.mean((lower <= test.rated.rating) & (test.rated.rating <= upper)) < 0.93


def test_item_features_are_used_for_new_items_though_no_holdout_has_any():
    whole, methods = planted(), {"wals": Wals(rank=5), "content": Content()}
    new = whole.events.item < 8
    dataset, truth = replace(whole, events=whole.events[~new]), whole.events[new]
    holdouts = [holdout_of(dataset, fold, methods) for fold in Split(dataset, "random").holdouts(Holdouts(2))]
    blend, training = RatingBlend.fit(holdouts, list(methods), SEED), training_of(dataset)
    fitted, asked = fit_members(training, methods), ask(training, truth.user, truth.item)
    blended, blind = blend.predict(fitted, *asked).prediction, blend.by_member(fitted, *asked)["wals"]
    assert np.std(blended - truth.rating) < 0.8 * np.std(blind - truth.rating)


def test_a_stored_blend_gives_the_same_predictions_in_batches_of_any_size(tmp_path, monkeypatch):
    blend, test = stacked("bent", "first", "second", "stray")
    whole = estimates(blend, test)
    save_arrays(tmp_path, blend.arrays)
    stored = RatingBlend.from_stored(json.loads(json.dumps(blend.summary, allow_nan=False)), load_arrays(tmp_path))
    monkeypatch.setattr(blend_module, "BATCH_PAIRS", 700)
    np.testing.assert_allclose(estimates(stored, test), whole, atol=1e-5)


def test_trees_predict_the_same_in_every_segment_from_statistics_that_were_stored(tmp_path):
    """Arrays are loaded in the order of their names, which is not the order of the trees' features."""
    blend, test = stacked("bent", "first", "second", "stray")
    blend = replace(blend, trees=dict.fromkeys(Segment, blend.trees[Segment.FUTURE]))
    training = test.fitted.training
    users, items, times = np.meshgrid([*range(30), USERS], range(ITEMS + 1), [training.now - 1, training.now])
    pairs = ask(training, users.ravel(), items.ravel(), times.ravel())
    expected = blend.predict(test.fitted, *pairs)
    for name, statistics in test.fitted.derived.items():
        save_arrays(tmp_path / name, statistics)
    loaded = replace(test.fitted, derived={name: load_arrays(tmp_path / name) for name in test.fitted.derived})
    np.testing.assert_array_equal(blend.predict(loaded, *pairs), expected)


@pytest.mark.parametrize("kind", ["quiet", "bent"])
def test_a_prepared_blend_derives_nothing_as_it_predicts(kind):
    blend, test = stacked(kind, "first", "second", "stray")
    fitted = replace(test.fitted, derived={})
    blend.prepare(fitted)
    prepared = set(fitted.derived)
    blend.predict(fitted, *test.rating_pairs())
    assert set(fitted.derived) == prepared


@pytest.mark.parametrize("names", [[], ["first"], ["signal"], ["first", "signal"]])
@pytest.mark.parametrize("folds", [0, 3])
@pytest.mark.parametrize("alike", [False, True])
def test_twenty_rows_are_enough(names, folds, alike):
    events = planted(users=5, items=8, each=4).events
    dataset = dataset_of(events.user, events.item, np.full(20, 4) if alike else events.rating, events.time)
    holdouts = [holdout_of(dataset, fold, METHODS) for fold in Split(dataset).holdouts(Holdouts(folds))]
    blend, training = RatingBlend.fit(holdouts, names, SEED), training_of(dataset)
    json.dumps(blend.summary, allow_nan=False)
    assert bool(blend.members) == bool(names)
    fitted = fit_members(training, {name: METHODS[name] for name in blend.members})
    query, pairs = ask(training, *np.indices((training.n_users, training.n_items)).reshape(2, -1))
    prediction, lower, upper = blend.predict(fitted, query, pairs)
    assert ((training.scale.low <= lower) & (lower <= prediction) & (prediction <= upper)).all()
    assert blend.predict(fitted, query, pairs[:0]).prediction.shape == (0,)
