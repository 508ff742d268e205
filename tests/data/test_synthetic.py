import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.synthetic import GENRES, generate, sample
from recsys.errors import RecsysError


@pytest.fixture(scope="module")
def table():
    table = generate(100_000, users=2000, items=3000)
    return table.assign(genre=(table.item_id - 1) % len(GENRES))


@given(st.integers(1, 30), st.integers(1, 30), st.floats(0, 1), st.integers(0, 99))
def test_any_density_gives_the_asked_number_of_distinct_pairs_in_time_order(users, items, density, seed):
    events = max(1, round(users * items * density))
    table = generate(events, users, items, seed)
    assert len(table.drop_duplicates(["user_id", "item_id"])) == len(table) == events
    assert table.timestamp.is_monotonic_increasing
    assert table.user_id.between(1, users).all()
    assert table.item_id.between(1, items).all()
    assert table.rating.between(1, 5).all()


def test_more_events_than_pairs_are_refused():
    with pytest.raises(RecsysError, match="without repeating a pair"):
        generate(7, users=2, items=3)


def test_the_seed_decides_the_table():
    first, again, other = (generate(5000, 600, 100, seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_unrated_events_are_the_same_events():
    assert generate(500, 50, 40, rated=False).equals(generate(500, 50, 40).drop(columns="rating"))


@pytest.mark.parametrize("column", ["user_id", "item_id"])
def test_the_busiest_tenth_has_over_a_third_of_the_events(table, column):
    counts = table[column].value_counts()
    assert counts.iloc[: len(counts) // 10].sum() > len(table) / 3


@pytest.mark.parametrize("column", ["user_id", "item_id"])
def test_the_newest_rows_mix_cold_start_ids_with_known_ones(table, column):
    known = table[column][90_000:].isin(table[column][:90_000])
    assert 0.5 < known.mean() < 0.98


def test_users_rate_highest_the_genres_that_they_pick_most(table):
    picks = table.groupby(["user_id", "genre"]).rating.transform("size")
    share = picks / table.groupby("user_id").rating.transform("size")
    deviation = table.rating - table.groupby("user_id").rating.transform("mean")
    assert share.mean() > 2 / len(GENRES)
    assert np.corrcoef(share, deviation)[0, 1] > 0.2


def test_each_item_of_the_sample_has_a_title_of_its_own_that_tells_its_genre():
    items = sample().drop_duplicates(["item_id", "title"])
    assert items.item_id.is_unique
    assert items.title.is_unique
    genres = np.array(list(GENRES))[(items.item_id - 1) % len(GENRES)]
    assert items.title.str.extract(r"\((.+)\)")[0].tolist() == genres.tolist()
