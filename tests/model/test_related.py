import numpy as np
import pytest
from planted import planted
from shop import ITEMS, model_of, shop, shop_data, tastes

from recsys.errors import RecsysError
from recsys.testing import dataset_of


@pytest.mark.parametrize("member", ["cooccurrence", "popular"])
def test_related_items_share_a_taste_whatever_the_members(member):
    found = model_of(shop_data(rated=False), [member]).similar(ITEMS[:81], k=3)
    assert list(found) == ["item_id", "title", "rank", "similar_item_id", "similar_title", "score", "basis"]
    assert list(found["item_id"]) == list(np.repeat(ITEMS[:81], 3))
    assert np.mean(tastes(found["item_id"]) == tastes(found["similar_item_id"])) > 0.95
    assert (found["similar_title"] == "The " + found["similar_item_id"]).all()


def test_a_bestseller_is_not_every_item_s_neighbour():
    events, buyers = planted(each=10).events, np.flatnonzero(np.arange(200) % 11)
    dataset = dataset_of(np.r_[events.user, buyers], np.r_[events.item, np.full(len(buyers), 80)])
    assert "i80" not in set(model_of(dataset, ["cooccurrence"]).similar(k=1)["similar_item_id"])


def test_an_item_with_no_events_is_related_by_its_features():
    found = shop().similar("unsold", k=21)
    assert list(found["basis"]) == ["features"] * 20 + ["trending"]
    assert set(tastes(found["similar_item_id"][:20])) == {0}
    np.testing.assert_allclose(found["score"], [1] * 20 + [0])


def test_a_long_list_has_every_other_item_once():
    found = shop().similar("i5", k=1000)
    assert sorted(found["similar_item_id"]) == sorted(set(ITEMS) - {"i5"})
    assert found["similar_item_id"].iloc[-1] == "blank"
    assert found["score"].is_monotonic_decreasing


def test_an_item_with_an_empty_feature_row_and_no_events_is_answered_by_trending():
    found = shop().similar(["i5", "blank"], k=3)
    assert list(found["basis"]) == ["taken together"] * 3 + ["trending"] * 3
    assert list(found["similar_item_id"][3:]) == list(shop().recommend(["nobody"], k=3)["item_id"])
    assert list(shop().similar(k=1)["item_id"]) == ITEMS


def test_an_unknown_id_is_refused():
    with pytest.raises(RecsysError, match="no events or features of the item 'nothing'"):
        shop().similar(["i5", "nothing"])
