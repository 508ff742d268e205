import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shop import ITEMS, events_of, pairs, shop, tastes

from recsys.errors import RecsysError

some_items = st.sets(st.sampled_from(ITEMS[:81]), min_size=1)


def listed(user, **options):
    return list(shop().recommend([user], **options)["item_id"])


@given(some_items, some_items, st.integers(1, 90))
def test_a_list_holds_k_eligible_items_or_all_of_them(allow, deny, k):
    eligible = allow - deny - set(events_of("u8")["item_id"])
    items = listed("u8", k=k, allow=allow, deny=deny)
    assert set(items) <= eligible
    assert len(set(items)) == len(items) == min(k, len(eligible))


def test_denying_the_top_50_still_gives_k_items():
    ranked = listed("nobody", k=60)
    assert listed("nobody", deny=pd.DataFrame({"item_id": ranked[:50]})) == ranked[50:]


def test_a_deny_row_bars_a_pair_an_item_or_a_user():
    first, second, third = listed("nobody", k=3)
    lists = shop().recommend(["a", "b", "c"], k=1, deny=pairs([None, "a", "c"], [first, second, None]))
    assert dict(zip(lists["user_id"], lists["item_id"], strict=True)) == {"a": third, "b": second}
    assert list(shop().recommend([42, "u8"], k=1, deny=pd.DataFrame({"user_id": [42]}))["user_id"]) == ["u8"]


def test_an_empty_deny_list_bars_nothing():
    assert listed("u8", deny=[]) == listed("u8", deny=pairs([], [])) == listed("u8")


def test_where_takes_any_of_a_column_s_values_and_all_of_the_columns():
    assert set(tastes(listed("nobody", k=99, where={"tags": ["taste 1", "taste 2"]}))) == {1, 2}
    assert list(tastes(listed("nobody", k=99, where={"tags": ["taste 1", "taste 2"], "year": 1991}))) == [1] * 20


def test_similar_obeys_the_filters():
    found = shop().similar("i4", allow=["i4", "i5", "i7", "i8", "i9"], deny=["i9"], where={"year": "1991"})
    assert set(found["similar_item_id"]) == {"i5", "i7"}


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"allow": []}, "allow list is empty"),
        ({"allow": ["nothing"]}, "knows no item.*'nothing'"),
        ({"allow": pairs(["u8"], ["i5"])}, "no user_id column"),
        ({"deny": pd.DataFrame({"film": ["i5"]})}, "needs a user_id column"),
        ({"where": {"colour": "red"}}, "no attribute 'colour'.*tags, year"),
        ({"where": {"tags": ["all", "taste 9"]}}, "No item has tags = 'taste 9'.*'all'"),
        ({"where": {"tags": []}}, "lists no value"),
        ({"where": {"tags": "taste 0", "year": 1991}}, "No item passes"),
    ],
)
def test_a_filter_that_must_be_a_mistake_is_refused_before_any_list(filters, message):
    for ask in shop().recommend_batches, shop().similar_batches:
        with pytest.raises(RecsysError, match=message):
            ask(**filters)
