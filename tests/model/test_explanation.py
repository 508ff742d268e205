import numpy as np
import pytest
from shop import events_of, model_of, pairs, shop, shop_data, tastes

from recsys.errors import RecsysError
from recsys.model.explanation import _entries_to_try
from recsys.testing import dataset_of


def test_the_events_named_are_the_user_s_own_and_share_the_item_s_taste():
    reasons = shop().explain("u9", shop().recommend(["u9"])["item_id"][0], k=3)
    assert list(reasons) == ["item_id", "title", "rating", "timestamp", "contribution"]
    assert list(tastes(reasons["item_id"])) == [1, 1, 1]
    assert reasons["contribution"].is_monotonic_decreasing
    known = events_of("u9").set_index("item_id").loc[reasons["item_id"]]
    assert list(reasons["rating"]) == list(known["rating"])
    assert [moment.timestamp() for moment in reasons["timestamp"]] == list(known["timestamp"])


def test_taking_the_first_reason_away_costs_the_item_more_than_taking_an_unnamed_event():
    model, history = shop(timed=False, rated=False), pairs("new", ["i5", "i9", "i6", "i7"])

    def rank_without(item):
        lists = model.recommend(["new"], 80, history[history["item_id"] != item], deny=[item])
        return lists.set_index("item_id")["rank"]["i13"]

    named = list(model.explain("new", "i13", history)["item_id"])
    assert named[0] in {"i5", "i9"}
    assert "i6" not in named
    assert rank_without(named[0]) > rank_without("i6")


def test_an_item_with_no_events_is_explained_by_those_with_its_features():
    reasons = model_of(shop_data(rated=False), ["content"]).explain("new", "unsold", pairs("new", ["i4", "i5"]))
    assert list(reasons["item_id"]) == ["i4"]


def test_of_a_long_history_the_newest_and_the_closest_related_events_are_tried():
    closeness = np.r_[0, np.linspace(1, 0.1, 1000), 0]
    assert sorted(_entries_to_try(closeness)) == [*range(1, 121), *range(971, 1001)]


def test_no_event_explains_what_is_merely_trending():
    ratings_only = dataset_of(np.arange(60) // 3, np.arange(60) % 7, np.arange(60) % 5 + 1)
    assert model_of(ratings_only, ["baseline"]).explain("u0", "i5").empty


def test_a_user_with_no_events_is_refused():
    with pytest.raises(RecsysError, match="no events of the user 'browser'"):
        shop().explain("browser", "i5")
