import numpy as np
import pytest
from planted import dataset_of
from shop import events_of, model_of, pairs, shop, tastes

from recsys.errors import RecsysError
from recsys.model.explanation import MAX_TRIALS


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
    assert set(named[:2]) == {"i5", "i9"}
    assert rank_without(named[0]) > rank_without("i6")


def test_an_old_reason_is_found_in_a_history_too_long_to_try_whole():
    """Items 2n and 2n + 1 go together, and the last user has all the even ones."""
    couples = 2 * MAX_TRIALS
    user, item = np.arange(couples * 16) // 2, np.arange(couples * 16) % (2 * couples)
    dataset = dataset_of(np.r_[user, [user[-1] + 1] * couples], np.r_[item, range(0, 2 * couples, 2)])
    assert model_of(dataset, ["cooccurrence"]).explain(f"u{user[-1] + 1}", "i7")["item_id"][0] == "i6"


def test_no_event_explains_what_is_merely_trending():
    assert model_of(dataset_of(np.arange(60) // 3, np.arange(60) % 7), []).explain("u0", "i5").empty


def test_a_user_with_no_events_is_refused():
    with pytest.raises(RecsysError, match="no events of the user 'browser'"):
        shop().explain("browser", "i5")
