"""The rating blend under a time split, on ratings that drift from one window to the next."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from planted import SEED, holdout_of
from scipy.stats import zscore

from recsys.blending.rating import stacker
from recsys.blending.rating.blend import RatingBlend
from recsys.blending.rating.examples import build_examples
from recsys.blending.rating.segments import Segment
from recsys.core.results import BLEND
from recsys.members.contract import Cost, Rater
from recsys.testing import START, dataset_of
from recsys.training.split import Holdouts, Split

USERS, ITEMS, WINDOWS = 1200, 100, 10
RNG = np.random.default_rng(SEED)
TABLES = RNG.normal(0, 0.5, (8, USERS + 1, ITEMS + 1)).astype(np.float32)
ACTIVITY = RNG.uniform(0.15, 0.85, USERS)
USER, ITEM = RNG.permutation(np.argwhere(RNG.random((USERS, ITEMS)) < ACTIVITY[:, None])).T
WINDOW = np.arange(len(USER)) * WINDOWS // len(USER)
TASTE = 3 + TABLES[0, USER, ITEM]
NOISE = RNG.normal(size=len(USER))
FAD = 0.5 * zscore(RNG.normal(size=(WINDOWS, ITEMS)), axis=1)[WINDOW, ITEM]


class Oracle(Rater):
    """Knows one of the planted tables. The first is the users' taste."""

    table: int

    def cost(self, shape):
        return Cost(0, 0)

    def fit(self, data, fitting):
        return {"table": 3 + TABLES[self.table]}

    def predict(self, state, query, pairs):
        return state["table"][query.trained[pairs.row], pairs.item]


METHODS = {f"table{n}": Oracle(table=n) for n in range(len(TABLES))}


def windows(ratings, count=4):
    """The hold-outs, and the test."""
    split = Split(dataset_of(USER, ITEM, ratings, START + 60.0 * np.arange(len(USER))), "time")
    *holdouts, test = (
        holdout_of(split.dataset, fold, METHODS) for fold in (*split.holdouts(Holdouts(count)), split.test)
    )
    return holdouts, test


def estimates(blend, test):
    return blend.predict(test.fitted, *test.rating_pairs())


@cache
def with_fads():
    """Each item is liked more or less for one window. That can be learned within a window, and is of no use later."""
    holdouts, test = windows(TASTE + FAD + 0.3 * NOISE)
    return RatingBlend.fit(holdouts, ["table0", "table1"], SEED), test


@pytest.mark.slow
def test_the_fads_of_past_windows_do_not_make_the_blend_worse_than_its_best_member():
    blend, test = with_fads()
    stray = estimates(blend, test).prediction - (3 + TABLES[0, test.rated.user, test.rated.item])
    least = np.hypot(0.5, 0.3)
    assert np.hypot(least, np.sqrt(np.mean(np.square(stray)))) < 1.02 * least
    assert blend.summary["validation"][BLEND] > 0.98 * blend.summary["validation"]["table0"]


@pytest.mark.slow
def test_intervals_allow_for_the_fads_of_windows_to_come():
    """Every test rating gets a fad of its own, which stands for many windows."""
    blend, test = with_fads()
    _, lower, upper = estimates(blend, test)
    later = np.random.default_rng(SEED + 1).normal(3 + TABLES[0, test.rated.user, test.rated.item], np.hypot(0.5, 0.3))
    assert 0.85 < np.mean((lower <= later) & (later <= upper)) < 0.95


@pytest.mark.slow
def test_trees_learn_what_lasts_from_window_to_window():
    holdouts, test = windows(3 + 0.8 * np.sign(TASTE - 3) + 0.3 * FAD + 0.3 * NOISE)
    blend = RatingBlend.fit(holdouts, ["table0", "table1"], SEED)
    best_linear = np.linalg.norm([0.15, 0.3, 0.8 * (1 - 2 / np.pi) ** 0.5])
    assert np.std(estimates(blend, test).prediction - test.rated.rating) < 0.75 * best_linear


@pytest.mark.parametrize("rounded", [False, True])
def test_intervals_hold_for_light_and_heavy_users_where_the_heavy_stray_further_than_their_past_suggests(rounded):
    def strayed(holdout):
        events = holdout.events
        spread = 0.6 + 0.012 * holdout.fitted.training.history.sizes[events.user].clip(max=50)
        ratings = rng.normal(3 + TABLES[0, events.user, events.item], 0.7 * spread).astype(np.float32)
        return replace(holdout, events=replace(events, rating=ratings.round().clip(1, 5) if rounded else ratings))

    rng, past = np.random.default_rng(SEED + 1), TASTE + 0.7 * NOISE
    holdouts, test = windows(past.round().clip(1, 5) if rounded else past)
    _, lower, upper = estimates(RatingBlend.fit([strayed(one) for one in holdouts], ["table0"], SEED), test)
    later = np.array([strayed(test).rated.rating for _ in range(10)])
    covered = np.mean((lower <= later) & (later <= upper), axis=0)
    for third in np.array_split(np.argsort(test.fitted.training.history.sizes[test.rated.user]), 3):
        assert 0.86 < covered[third].mean() < 0.94


def test_extras_that_help_in_one_window_change_nothing_and_one_that_always_helps_is_taken(monkeypatch):
    """Tables 2 to 5 each count in one hold-out's window, and table 6 in all."""
    monkeypatch.setattr(stacker, "MIN_TREE_ROWS", len(USER))  # trees take time, and have no say in this
    passing = np.where((WINDOW >= 5) & (WINDOW < 9), TABLES[(WINDOW - 3).clip(0), USER, ITEM], 0)
    holdouts, test = windows(TASTE + passing + 0.5 * TABLES[6, USER, ITEM] + 0.3 * NOISE)
    usual, fleeting = ["table0", "table1"], ["table2", "table3", "table4", "table5"]
    plain = RatingBlend.fit(holdouts, usual, SEED)
    more = RatingBlend.fit(holdouts, [*usual, *fleeting], SEED, extras=fleeting)
    np.testing.assert_allclose(estimates(more, test), estimates(plain, test), atol=1e-4)
    best = RatingBlend.fit(holdouts, [*usual, *fleeting, "table6"], SEED, extras=[*fleeting, "table6"])
    assert best.summary["weights"]["table6"] == pytest.approx(0.5, abs=0.05)
    assert not set(fleeting) & set(best.members)


def test_windows_are_the_folds_and_a_lone_window_is_cut_into_periods_that_share_no_user():
    holdouts, _ = windows(TASTE + NOISE, count=3)
    several, lone = (build_examples(some, SEED)[Segment.FUTURE] for some in (holdouts, holdouts[:1]))
    time = several.collect(lambda chunk: chunk.batch.pairs.time)
    assert time[several.cv_fold == 0].min() > time[several.cv_fold == 1].max() > time[several.cv_fold == 2].max()
    assert len(set(zip(lone.user, lone.cv_fold, strict=True))) == len(set(lone.user))
    time = lone.collect(lambda chunk: chunk.batch.pairs.time)
    assert (np.diff([time[lone.cv_fold == fold].min() for fold in range(4)]) > 0).all()
