import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from great_expectations.expectations.row_conditions import Column
from planted import SEED

from recsys.config import CheckSettings
from recsys.data.read import read_dataset
from recsys.data.settings import InputSettings
from recsys.data.synthetic import generate
from recsys.errors import RecsysError
from recsys.validation.checks import validate
from recsys.validation.profile import Profile, profile

EVENTS = generate(30_000, users=700, items=400, seed=SEED).sort_values("timestamp", ignore_index=True)
OLD = EVENTS[:27_000]
DAY = (EVENTS.timestamp - EVENTS.timestamp.min()) // 86_400


def stored(table):
    return Profile.model_validate_json(profile(*read_dataset(table)).model_dump_json())


@cache
def usual_champion():
    return stored(OLD)


def check(table, champion=None, **settings):
    earlier = None
    if champion is not None:
        earlier = usual_champion() if champion is OLD else stored(champion)
    return validate(*read_dataset(table), CheckSettings(**settings), earlier)


def all_but(name):
    """The other checks, to be skipped: Great Expectations takes about as long for each."""
    return [other for other in check_names() if other != name]


@cache
def check_names():
    return [result.name for result in check(EVENTS, OLD).results]


def failed(validation):
    return {failure.name for failure in validation.failures}


def shuffled(values):
    return np.random.default_rng(SEED).permutation(values)


def permuted(ids):
    return ids.map(dict(zip(ids.unique(), shuffled(ids.unique()), strict=True)))


def suite(folder, *expectations, name="ours", **more):
    path = folder / "suite.json"
    listed = [{"type": f"expect_{kind}", "kwargs": arguments} for kind, arguments in expectations]
    path.write_text(json.dumps({"name": name, "expectations": listed, **more}))
    return path


ORDINARY = {
    "the same rows in another order": (OLD, OLD.sample(frac=1, random_state=SEED)),
    "growth": (OLD, EVENTS),
    "tenfold growth": (EVENTS[:3000], EVENTS),
    "growth without time": (OLD.drop(columns="timestamp"), EVENTS.drop(columns="timestamp")),
    "growth without ratings": (OLD.drop(columns="rating"), EVENTS.drop(columns="rating")),
    "growth from twenty rows": (EVENTS[:20], EVENTS[:25]),
    "a sliding window": (EVENTS[DAY.between(400, 580)], EVENTS[DAY.between(430, 610)]),
    "a window that jumps": (EVENTS[DAY.between(610, 669)], EVENTS[DAY.between(670, 729)]),
    "a few erased users": (OLD, EVENTS[EVENTS.user_id % 30 > 0]),
}


@pytest.mark.parametrize("change", ORDINARY)
def test_ordinary_change_passes(change):
    before, after = ORDINARY[change]
    assert failed(check(after, before)) == set()


BROKEN = {
    "ratings_changed": EVENTS.assign(rating=shuffled(EVENTS.rating)),
    "item_signal": EVENTS.assign(rating=[*OLD.rating, *shuffled(EVENTS.rating[len(OLD) :])]),
    "scale_change, everywhere": EVENTS.assign(rating=EVENTS.rating * 2),
    "scale_change, narrower": EVENTS.assign(rating=EVENTS.rating.clip(upper=4)),
    "scale_change, in new rows": pd.concat([OLD, EVENTS[len(OLD) :][:200].eval("rating = rating * 2")]),
    "scale_stretch": EVENTS.assign(rating=EVENTS.rating.mask(EVENTS.index % 50 == 0, 55)),
    "rating_shift": EVENTS.assign(rating=(EVENTS.rating - 2).clip(lower=1)),
    "volume, at random": EVENTS.sample(frac=0.5, random_state=SEED),
    "volume, the newer half": OLD[: len(OLD) // 2],
    "history_lost, the older half": OLD[len(OLD) // 2 :],
    "history_lost, all but the new rows": EVENTS[len(OLD) :][:300],
    "users_replaced": EVENTS.assign(user_id=EVENTS.user_id + 10_000),
    "items_replaced": EVENTS.assign(item_id="sku-" + EVENTS.item_id.astype(str)),
    "pairs_replaced, users": EVENTS.assign(user_id=permuted(EVENTS.user_id)),
    "pairs_replaced, items": EVENTS.assign(item_id=permuted(EVENTS.item_id)),
    "pairs_replaced, unrelated": generate(30_000, users=700, items=400, seed=SEED + 1),
    "popularity_agreement": EVENTS.assign(item_id=permuted(EVENTS.item_id), timestamp=EVENTS.timestamp - 10**8),
    "duplicates_rise": pd.concat([EVENTS, EVENTS]),
    "dropped_rise": pd.concat([EVENTS, EVENTS.assign(user_id=None)]),
    "timestamps_lost": EVENTS.drop(columns="timestamp"),
    "rated_share_change": EVENTS.drop(columns="rating"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_export_fails_the_check_that_names_it(fault):
    before = OLD.assign(timestamp=OLD.timestamp - 2 * 10**8) if fault == "popularity_agreement" else OLD
    name = fault.partition(",")[0]
    assert name in failed(check(BROKEN[fault], before, skip=all_but(name)))


def test_missing_rows_are_not_blamed_on_ids_or_ratings():
    assert failed(check(BROKEN["volume, at random"], OLD)) == {"volume"}


def test_half_the_rows_are_missed_without_timestamps_too():
    untimed = OLD.drop(columns="timestamp")
    (failure,) = check(untimed[::2], untimed).failures
    assert failure.observed == "the data has 13,500 events, where the champion's had 27,000"


def test_drift_says_what_changed_and_both_remedies_and_can_be_accepted():
    validation = check(BROKEN["scale_change, everywhere"], OLD)
    assert validation.drifted
    with pytest.raises(
        RecsysError, match=r"(?s)from 2 to 10, and the champion's from 1 to 5.*--accept-change.*--model"
    ):
        validation.require()
    validation.require(accept_change=True)


def test_many_future_timestamps_fail_with_their_rows_and_cannot_be_accepted():
    table = OLD.assign(timestamp=OLD.timestamp.mask(OLD.index % 100 == 41, 4_102_444_800))
    validation = check(table)
    assert not validation.drifted
    assert not json.loads(json.dumps(validation.as_json(), allow_nan=False))["success"]
    with pytest.raises(RecsysError, match=r"270 of 27,000 rows fail \(row 42: 2100-01-01.*future_timestamps"):
        validation.require(accept_change=True)
    check(table, skip=["future_timestamps"]).require()


def test_a_warning_is_reported_and_stops_nothing():
    validation = check(pd.concat([OLD, OLD]))
    validation.require()
    (warning,) = validation.warnings
    assert warning.observed == "50.0% of the events repeat another exactly"


@pytest.mark.parametrize(
    ("rows", "bad", "passes"), [(30, 1, True), (1000, 10, True), (1000, 11, False), (30, 5, False)]
)
def test_a_few_unreadable_rows_pass_and_many_fail_with_their_numbers(rows, bad, passes):
    validation = check(OLD[:rows].assign(rating=[*OLD.rating[: rows - bad].astype(str), *["abc"] * bad]))
    assert failed(validation) == (set() if passes else {"unreadable_rows"})
    (result,) = [result for result in validation.results if result.name == "unreadable_rows"]
    assert f"row {rows - bad + 1}: rating is not a number" in result.observed


def test_rows_that_the_config_leaves_out_do_not_count_as_dropped():
    settings = InputSettings(window_days=30, exclude_users=list(range(300)), exclude_items=list(range(100)))
    dataset, reading = read_dataset(OLD, settings=settings)
    assert len(reading.dropped) == 3
    assert profile(dataset, reading).dropped_share == 0


def test_a_users_suite_sees_the_real_values(tmp_path):
    rows = {"user_id": ["007", "bob"] * 10, "item_id": [f"i{n}" for n in range(20)], "rating": [3.3, 4] * 10}
    table = pd.DataFrame(rows).assign(timestamp=pd.date_range("2024-03-01", periods=20))
    path = suite(
        tmp_path,
        ("table_columns_to_match_ordered_list", {"column_list": [*rows, "weight", "timestamp"]}),
        ("column_values_to_be_in_set", {"column": "user_id", "value_set": ["007", "bob"]}),
        ("column_values_to_be_between", {"column": "rating", "min_value": 3.3}),
        ("column_values_to_not_be_in_set", {"column": "item_id", "value_set": ["i2"]}),
        ("column_values_to_be_between", {"column": "timestamp", "max_value": "2024-03-19T00:00:00"}),
        ("column_values_to_not_be_null", {"column": "price"}),
    )
    results = [result for result in check(table, suites=[path]).results if result.suite == "ours"]
    assert [result.success for result in results] == [True, True, True, False, False, False]
    assert results[3].observed == "1 of 20 rows fail (row 3: i2)"
    assert "row 20: 2024-03-20" in results[4].observed
    assert '"price"' in results[5].observed


def test_a_suite_with_a_shipped_name_replaces_it(tmp_path):
    limit = ("column_values_to_be_between", {"column": "volume", "min_value": 0.99})
    path = suite(tmp_path, limit, name="drift", meta={"table": "measures"})
    assert failed(check(OLD[OLD.index % 20 > 0].eval("rating = rating * 2"), OLD, suites=[path])) == {"volume"}


@pytest.mark.parametrize(
    "expectation", [("no_such_thing", {}), ("column_values_to_be_between", {"column": "rating", "maximum": 5})]
)
def test_a_mistyped_expectation_is_an_error_rather_than_left_out(tmp_path, expectation):
    with pytest.raises(RecsysError, match=r"suite\.json is not a Great Expectations suite"):
        check(OLD, suites=[suite(tmp_path, expectation)])


def test_a_missing_suite_and_an_unknown_check_are_named(tmp_path):
    with pytest.raises(RecsysError, match=r"Cannot read the suite .*gone\.json"):
        check(OLD, suites=[tmp_path / "gone.json"])
    with pytest.raises(RecsysError, match=r"names no check: volumes\. Choose from .* volume"):
        check(OLD, skip=["volumes"])


def test_checking_prints_nothing(capfd):
    check(EVENTS, OLD)
    assert capfd.readouterr() == ("", "")


def test_a_profile_is_small_and_holds_no_id():
    text = profile(*read_dataset(EVENTS.assign(user_id="person-" + EVENTS.user_id.astype(str)))).model_dump_json()
    assert len(text) < 50_000
    assert "person" not in text


def test_an_expectation_may_have_a_condition_on_another_column(tmp_path):
    table = pd.DataFrame({"user_id": range(20), "item_id": ["tea", "jam"] * 10, "rating": [5, 1] * 10})
    condition = {"row_condition": (Column("item_id") == "tea").dict()}
    limits = [("column_values_to_be_between", {"column": "rating", "min_value": low} | condition) for low in (5, 6)]
    results = [one for one in check(table, suites=[suite(tmp_path, *limits)]).results if one.suite == "ours"]
    assert [result.success for result in results] == [True, False]
    assert results[1].observed.startswith("10 of 10 rows fail")


def test_a_finding_names_rows_and_never_a_user(tmp_path):
    table = pd.DataFrame({"user_id": ["ann", "bob"] * 10, "item_id": [f"i{n}" for n in range(20)]})
    path = suite(
        tmp_path,
        ("column_values_to_match_regex", {"column": "user_id", "regex": "^a"}),
        ("column_distinct_values_to_be_in_set", {"column": "user_id", "value_set": ["cy"]}),
        ("column_unique_value_count_to_be_between", {"column": "user_id", "min_value": 3}),
    )
    observed = [result.observed for result in check(table, suites=[path]).results if result.suite == "ours"]
    assert (observed[0], observed[2]) == ("10 of 20 rows fail (row 2; row 4; row 6)", "found 2")
    assert "bob" not in observed[1]
