"""The member that scores items by their titles and descriptions, from the feature file to the lists."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import SEED, training_of

import recsys
from recsys.data.features.text import MAX_TERMS, term_vectors
from recsys.members import text
from recsys.members.contract import Fitting
from recsys.members.text import Text
from recsys.testing import dataset_of


def vectors_of(titles, descriptions=()):
    columns = [[pd.Series(values, dtype="str").dropna()] if len(values) else [] for values in (titles, descriptions)]
    return term_vectors(*columns, len(titles) + 1)


def training_with(titles, user, item):
    dataset = dataset_of(user, item, item_features=np.zeros((len(titles), 0)))
    return training_of(replace(dataset, item_text=vectors_of(titles)))


def weights_of(training, **settings):
    """Row u has the scores of user u, who in these tests took item u alone."""
    method = Text(**settings)
    return method.score(method.fit(training, Fitting(SEED)), training.everyone)


@pytest.mark.parametrize(
    "titles",
    [
        ["Blue teacup, large", "TEACUP (large) red", "Blue doormat", "Blue lamp"],
        ["Синяя чайная чашка", "красная ЧАЙНАЯ ЧАШКА", "Синяя дверь", "Синяя лампа"],
        ["蓝色陶瓷茶杯", "红的陶瓷茶杯", "蓝色门垫", "蓝色台灯"],
        ["नीला चाय प्याला", "लाल चाय प्याला", "नीला पायदान", "नीला दीपक"],
    ],
)
def test_a_blue_teacup_is_nearer_to_a_red_teacup_than_to_a_blue_doormat(titles):
    vectors = vectors_of(titles)
    _, red_teacup, blue_doormat, *_ = (vectors @ vectors.T).toarray()[0]
    assert 1 > red_teacup > blue_doormat > 0


def test_a_description_relates_items_whose_titles_do_not():
    vectors = vectors_of(["Aurora", "Borealis", "Cirrus"], ["a walnut desk lamp", "a walnut desk lamp", None])
    np.testing.assert_allclose((vectors @ vectors.T).toarray()[0, 1:3], [0.7**2 / (1 + 0.7**2), 0], atol=1e-6)


@pytest.mark.parametrize("titles", [["one", "two"], ["!!", "--"], [None, None]])
def test_text_that_relates_no_items_gives_no_vectors(titles):
    assert vectors_of(titles) is None


@given(st.lists(st.none() | st.text(max_size=400), min_size=1, max_size=5))
def test_any_text_gives_short_vectors_that_are_equal_for_equal_text(titles):
    vectors = vectors_of([*titles, "a cup"] * 2)
    first, second = np.split(vectors.toarray()[:-1], 2)
    np.testing.assert_array_equal(first, second)
    assert np.linalg.norm(first, axis=1).max() <= 1 + 1e-5
    assert np.count_nonzero(first, axis=1).max() <= MAX_TERMS


def test_the_weights_are_those_of_a_ridge_regression_on_the_other_items_with_events(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 5)
    words = np.random.default_rng(SEED).choice(list("abcdefgh"), (16, 3))
    training = training_with([f"shop {' '.join(row)}" for row in words], np.arange(12), np.arange(12))
    cosines = (training.item_text @ training.item_text.T).toarray()
    np.fill_diagonal(cosines, 1)
    expected = np.zeros((12, 16))
    for item in range(16):
        others = np.setdiff1d(np.arange(12), item)
        among = cosines[np.ix_(others, others)] + 2 * np.eye(len(others))
        expected[others, item] = np.linalg.solve(among, cosines[others, item])
    np.testing.assert_allclose(weights_of(training, penalty=2)[:12, :16], expected, atol=1e-5)


def test_an_item_is_predicted_from_its_nearest_items_only():
    training = training_with(["red wool scarf", "red lamp", "oak desk", "red wool scarf long"], range(3), range(3))
    assert np.flatnonzero(weights_of(training, neighbors=1)[:, 3]).tolist() == [0]
    assert np.flatnonzero(weights_of(training, neighbors=2)[:, 3]).tolist() == [0, 1]


def test_a_new_item_is_listed_for_those_who_took_its_like_however_rare_its_words():
    """There are 100 product lines, far more than the words that the other members' features keep of titles."""
    lines = [f"{a}{b}line" for a in "abcdefghij" for b in "abcdefghij"]
    forms = ["cup", "plate", "bowl", "jug", "tray", "vase"]
    items = pd.DataFrame([(f"{a}-{b}", f"{a} {b}") for a in lines for b in forms], columns=["item_id", "title"])
    rng = np.random.default_rng(SEED)
    taken = [(f"u{n}", f"{lines[n % 100]}-{form}") for n in range(600) for form in rng.permutation(forms[:5])[:4]]
    model = recsys.fit(pd.DataFrame(taken, columns=["user_id", "item_id"]), item_features=items, preset="fast")
    new_items = [f"{line}-vase" for line in lines]
    lists = model.recommend([f"u{n}" for n in range(100)], k=1, allow=new_items)
    assert (lists["item_id"] == new_items).mean() > 0.9
