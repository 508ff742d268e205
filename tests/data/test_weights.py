import pandas as pd
import pytest
from tables import read_with, rows_of

from recsys.core.feedback import apply_returns
from recsys.errors import RecsysError


def weights(read, column, *values, **settings):
    dataset, _ = read(
        f"user;item;{column}\n" + "".join(f"u;i{n};{value}\n" for n, value in enumerate(values)), **settings
    )
    return [row[2] for row in rows_of(dataset, "weight")]


def test_counts_are_damped_and_capped(read):
    assert weights(read, "plays", 1, 10, 100, 1000, 80_000, "", 0) == [1, 2, 3, 4, 4, 1]


@pytest.mark.parametrize("thousand", ["1,000", "1.000", "1 000", "1e3"])
def test_a_count_may_have_a_thousands_mark(read, thousand):
    assert weights(read, "quantity", 10, thousand) == [2, 4]


def test_the_decimal_mark_can_be_set(read):
    assert weights(read, "quantity", 10, "1.000", decimal=".") == [2, 1]


@pytest.mark.parametrize(("column", "minute"), [("watch_time", 60), ("ms_played", 60_000), ("watchTimeMinutes", 1)])
def test_watch_time_counts_in_minutes(read, column, minute):
    assert weights(read, column, 0, minute / 2, minute, 100 * minute) == [0.5, 1, 3]


def test_a_watch_time_that_holds_dates_is_the_time(read):
    assert rows_of(read("user,item,watch_time\na,x,1970-01-02\n")[0], "time", "weight") == [("a", "x", 86_400, 1)]


def test_watch_time_may_be_a_duration():
    frame = pd.DataFrame({"user": "a", "item": ["x", "y"], "watch_time": pd.to_timedelta(["30s", "10min"])})
    assert read_with(frame)[0].events.weight.tolist() == [0.5, 2]


def test_kinds_have_weights_that_the_config_can_change(read):
    kinds = ("view", "Like", "add_to_cart", "PURCHASE", "impression")
    assert weights(read, "event", *kinds) == [1, 2, 3, 4]
    assert weights(read, "event", *kinds, "gift", kinds={"Gift": 9, "view": 0}) == [2, 3, 4, 9]


def test_an_unknown_kind_is_named(read):
    _, reading = read("user,item,event\na,x,view\nb,x,view\nc,x,teleport\n")
    assert reading.dropped == {"unknown kind 'teleport' (weigh it under [input.kinds])": 1}
    with pytest.raises(RecsysError, match=r"unknown kind 'teleport'.*\[input.kinds\]"):
        read("user,item,event\nc,x,teleport\n")


def test_a_type_column_that_holds_no_kinds_is_not_used(read):
    assert weights(read, "type", "film", "series") == [1, 1]


def test_ratings_and_kinds_share_a_table(read):
    dataset, _ = read("user,item,action,rating\na,x,buy,\na,x,review,4\nb,x,rate,2\n")
    assert rows_of(dataset, "rating", "weight") == [("a", "x", None, 4), ("a", "x", 4, 1), ("b", "x", 2, 1)]


@pytest.mark.parametrize(
    ("kind", "weight"),
    [
        ("COMMENT CREATED", 2),
        ("Product Viewed", 1),
        ("order-completed", 4),
        ("Added to Cart", 3),
        ("order cancelled", -1),
        ("videoDisliked", -1),
    ],
)
def test_a_kind_of_several_words_goes_by_its_known_words(read, kind, weight):
    assert weights(read, "event", kind) == [weight]


@pytest.mark.parametrize("kind", ["comment removed", "order failed", "dislike undone", "view cart", "cancel download"])
def test_a_kind_whose_words_undo_or_contradict_each_other_is_unknown(read, kind):
    with pytest.raises(RecsysError, match=f"unknown kind '{kind}'"):
        weights(read, "event", kind)


def test_dislikes_and_returns_are_kept_as_negative_feedback(read):
    kinds = ["buy", "view", "Dislike", "thumbs_down", "not interested", "meh", "refund", "retoure"]
    table = "user,item,event\n" + "".join(f"u,i,{kind}\n" for kind in kinds)
    dataset, reading = read(table, kinds={"meh": "dislike", "retoure": -1})
    assert dataset.events.weight.tolist() == [4, 1, -1, -1, -1, -1, -1, -1]
    assert dataset.events.units.tolist() == [1, 0, 0, 0, 0, 0, -1, -1]
    assert reading.facts()["Negative feedback"].startswith("dislikes: 4; returns: 2")


def test_a_heavier_kind_does_not_keep_a_refund_from_undoing_a_purchase(read):
    dataset, _ = read("user,item,event\na,x,purchase\na,x,purchase\na,x,refund\nb,x,gift\n", kinds={"gift": 9})
    assert apply_returns(dataset.events).weight.tolist() == [4, 9]


def test_a_return_with_no_time_follows_its_purchase(read):
    dataset, _ = read("user,item,quantity,time\nb,y,1,100\na,x,-1,\na,x,1,200\n")
    assert apply_returns(dataset.events).weight.tolist() == [1, -1]
