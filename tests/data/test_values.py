import numpy as np
import pandas as pd
import pytest
from planted import SEED, training_of
from tables import read_with, rows_of

from recsys.data.read import read_dataset
from recsys.errors import RecsysError
from recsys.members.inputs import Scale

STARS = {1: 6, 2: 11, 3: 27, 4: 34, 5: 22}
OUT_OF_TEN = {1: 1, 2: 1, 3: 2, 4: 3, 5: 7, 6: 12, 7: 22, 8: 24, 9: 14, 10: 14}


def table(values):
    """A row for each value, in random order."""
    values, n = np.random.default_rng(SEED).permutation(values), np.arange(len(values))
    return pd.DataFrame({"user": n % 97, "item": n // 97, "rating": values, "time": 1_600_000_000 + 60 * n})


def spread(shares, times=20):
    return np.repeat(list(shares), np.array(list(shares.values())) * times).astype(float)


def with_rows(frame, *ratings):
    return pd.concat([frame, frame.tail(len(ratings)).assign(user="x", rating=ratings)], ignore_index=True)


def rated(*ratings):
    return "user;item;rating\n" + "".join(f"u{n};i;{rating}\n" for n, rating in enumerate(ratings))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["0.5", "4.5", "5"], [0.5, 4.5, 5]),
        (["0", "10", "7"], [0, 10, 7]),
        (["0", "1", "1"], [0, 1, 1]),
        (["0.25", "1", "0"], [0.25, 1, 0]),
        (["-9.95", "−2", "8.125"], [-9.95, -2, 8.125]),
        (["3,5", "4", "-0,25"], [3.5, 4, -0.25]),
        (["3,125", "4,250"], [3.125, 4.25]),
        (["1", "", "NA", "NaN", "5"], [1, None, None, None, 5]),
    ],
)
def test_ratings_keep_their_scale_and_an_empty_one_is_an_unrated_event(read, written, meant):
    dataset, reading = read(rated(*written))
    assert [row[2] for row in rows_of(dataset)] == meant
    assert reading.dropped == {}


def test_ratings_that_are_all_alike_are_bare_events(read):
    dataset, reading = read(rated(1, 1, 1.0))
    assert not dataset.rated
    assert reading.facts()["Feedback"] == "events without ratings, since every rating is 1"


def test_a_few_bad_ratings_are_set_aside_with_their_rows(read):
    dataset, reading = read(rated(1, "abc", 2, "inf", 3, "1e999", 4))
    assert dataset.events.rating.tolist() == [1, 2, 3, 4]
    assert reading.set_aside["row"].tolist() == [3, 5, 7]
    assert reading.set_aside.loc[0, ["reason", "values"]].tolist() == [
        "rating is not a number",
        "user=u1, item=i, rating=abc",
    ]


def test_mostly_bad_ratings_fail_with_row_numbers(read):
    with pytest.raises(RecsysError, match=r"3 of the 4 rows .* rating is not a number, in rows 2, 4, 5"):
        read(rated("good", 1, "bad", "good"))


def test_a_wild_rating_does_not_stretch_the_scale(read):
    dataset, reading = read(rated(*[4, 5] * 20, 1, 55, -99))
    assert sorted(set(dataset.events.rating)) == [1, 4, 5]
    assert reading.set_aside["row"].tolist() == [43, 44]
    assert read(rated(*[4, 5] * 20, 55), scale=(0, 100))[1].dropped == {}
    assert read(rated(-1, 4, 5), scale=(1, 5))[0].events.rating.tolist() == [4, 5]


def test_an_event_with_no_time_is_the_oldest_and_a_bad_time_is_set_aside(read):
    dataset, reading = read("user,item,time\na,x,200\nb,x,\nc,x,100\nd,x,soon\n")
    assert dataset.events.time.tolist() == [200, 100, 100]
    assert reading.dropped == {"unreadable time": 1}
    assert "1 with no time" in reading.facts()["Time span"]


def test_a_refusal_shows_a_value_that_failed_and_its_column(read):
    with pytest.raises(RecsysError, match=r"not a number, in rows 2, 3 \(the first has 'good' in stars\)"):
        read("user,item,stars\na,x,good\nb,x,bad\nc,x,4\n")


@pytest.mark.parametrize(
    ("ratings", "outliers"),
    [
        (spread(STARS, 1), [10]),
        (spread(STARS, 200), [10]),
        (spread(STARS, 200), [6]),
        (spread(STARS, 200), [0]),
        (spread(STARS, 200), [-1, 7, 10, 10, 45]),
        (spread(OUT_OF_TEN), [11]),
        (spread(OUT_OF_TEN) / 2, [10]),
        (spread(dict.fromkeys(range(1, 8), 40)), [10]),
        (spread({0: 30, 1: 70}), [5]),
        (np.ones(500), [10]),
        (np.linspace(-10, 10, 2000), [99]),
        (np.linspace(1, 5, 2000), [10]),
    ],
)
def test_outliers_give_the_same_data_as_without_them(ratings, outliers):
    dataset, reading = read_with(with_rows(table(ratings), *outliers))
    assert dataset.fingerprint == read_with(table(ratings))[0].fingerprint
    assert len(reading.set_aside) == len(outliers)


@pytest.mark.parametrize(
    "ratings",
    [
        np.r_[spread(OUT_OF_TEN, 300), [0] * 4],
        spread(OUT_OF_TEN | {0: 1}),
        spread(dict.fromkeys(range(11), 9)),
        spread(dict.fromkeys(range(6), 9)),
        spread({0: 80, 1: 20}),
        spread({0: 60, 1: 25, 2: 15}),
        spread({-1: 30, 1: 70}),
        spread({-1: 20, 0: 50, 1: 30}),
        spread({-2: 5, -1: 30, 0: 30, 1: 25, 2: 10}),
        spread({1: 40, 2: 20, 3: 12, 4: 8, 5: 6, 6: 5, 7: 3, 8: 3, 9: 2, 10: 1}),
        np.r_[np.linspace(-10, 10, 2000), [0] * 500, [-1] * 100],
        np.r_[np.linspace(0, 1, 1000), [0] * 1000],
        np.r_[spread(dict.fromkeys(range(5, 11), 5), 1), 1],
    ],
)
def test_true_zeros_and_negative_ratings_stay_ratings(ratings):
    dataset, reading = read_with(table(ratings))
    assert np.sort(dataset.events.rating).tolist() == np.sort(np.float32(ratings)).tolist()
    assert reading.schema.unrated == []


@pytest.mark.parametrize(
    ("ratings", "code", "count"),
    [
        (spread(OUT_OF_TEN), 0, 3300),
        (spread(dict.fromkeys(range(1, 6), 20)), 0, 3300),
        (spread(OUT_OF_TEN), -1, 400),
        (spread(STARS, 1), -1, 4),
        (spread(OUT_OF_TEN), 99, 900),
        (spread(STARS), -9, 100),
        (np.linspace(-10, 10, 2000), 99, 3000),
    ],
)
def test_a_code_for_not_rated_makes_unrated_events(ratings, code, count):
    frame = table(np.r_[ratings, [code] * count])
    dataset, reading = read_with(frame)
    assert dataset.fingerprint == read_with(frame.replace({"rating": {code: np.nan}}))[0].fingerprint
    assert f'{count:,} rows have {code} in rating, which means "not rated"' in reading.facts()["Ratings"]
    assert reading.schema.unrated == [code]


def test_a_zero_in_doubt_stops_reading_until_the_setting_decides():
    frame = table(spread(STARS | {0: 15}))
    with pytest.raises(RecsysError, match=r"300 of the 2,300 values in rating are 0.*unrated = \[0\]"):
        read_with(frame)
    assert read_with(frame, unrated=[0])[0].events.rated.sum() == 2000
    assert read_with(frame, unrated=[])[0].events.rated.all()


@pytest.mark.parametrize(("zeros_before", "rated"), [(2, 2300), (300, 2000)])
def test_a_zero_in_doubt_is_read_as_it_was_before(zeros_before, rated):
    schema = read_with(table(spread(STARS | {0: zeros_before})))[1].schema
    dataset, reading = read_dataset(table(spread(STARS | {0: 15})), remembered=schema)
    assert (dataset.events.rated.sum(), reading.changes) == (rated, [])


def test_a_new_scale_is_reported_and_an_outlier_is_not():
    frame = table(spread(STARS, 100))
    schema = read_with(frame)[1].schema
    assert read_dataset(with_rows(frame, 10), remembered=schema)[1].changes == []
    _, reading = read_dataset(with_rows(frame, *[2, 6, 7, 8, 9, 10] * 5), remembered=schema)
    assert reading.changes == ["The ratings ran from 1 to 5, and now run from 1 to 10."]
    assert reading.set_aside.empty


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.geometric(0.5, 20_000),
        lambda rng: rng.zipf(2, 5000).clip(max=16),
        lambda rng: 1 + rng.poisson(2, 20_000),
        lambda rng: np.ceil(rng.lognormal(4, 1.5, 2000)),
    ],
)
def test_counts_in_a_column_named_rating_are_counts(draw):
    frame = table(draw(np.random.default_rng(SEED)))
    dataset, reading = read_with(frame)
    assert dataset.fingerprint == read_with(frame.rename(columns={"rating": "plays"}))[0].fingerprint
    assert "rating is read as a count" in reading.facts()["Ratings"]
    assert not read_dataset(frame.assign(rating=frame["rating"].clip(upper=5)), remembered=reading.schema)[0].rated


def test_counts_that_are_set_to_be_ratings_still_leave_much_that_is_liked():
    dataset, _ = read_with(table(np.random.default_rng(SEED).geometric(0.4, 20_000)), columns={"rating": "rating"})
    assert 1 < training_of(dataset).scale.liked_from <= 2


@pytest.mark.parametrize("words", [(False, True), ("False", "True"), ("down", "UP"), ("no", "yes"), ("0", "true")])
def test_words_for_good_and_bad_are_ratings_of_one_and_zero(words):
    frame = table(spread({0: 1, 1: 2}))
    written = frame.assign(rating=frame["rating"].map(dict(enumerate(words))))
    assert read_with(written)[0].fingerprint == read_with(frame)[0].fingerprint


def test_a_dislike_in_the_rating_column_is_also_negative_feedback():
    events = read_with(pd.DataFrame({"user": "a", "item": ["x", "y"], "rating": ["like", "dislike"]}))[0].events
    assert (events.rating.tolist(), events.negative.tolist()) == ([1, 0], [False, True])


def test_a_word_among_stars_is_set_aside():
    assert read_with(table(["1", "4", "5", "yes"]))[1].dropped == {"rating is not a number": 1}


@pytest.mark.parametrize("outliers", [[10], [0], [3.7], np.linspace(1.01, 4.99, 30)])
def test_outliers_move_neither_the_scale_nor_its_levels(outliers):
    scale = Scale.of(np.float32([*spread(STARS, 200), *outliers]))
    assert (scale.low, scale.high, scale.levels.tolist()) == (1, 5, [1, 2, 3, 4, 5])
    assert 3 < scale.liked_from <= 4
