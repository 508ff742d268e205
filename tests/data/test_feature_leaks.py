import numpy as np
import pandas as pd
import pytest
from planted import SEED
from tables import read_with

ITEMS, EVENTS = 200, 8000


def shop():
    """Events, and honest features: the price tells an item's true demand, and the critics its true quality."""
    rng = np.random.default_rng(SEED)
    demand, quality = rng.lognormal(0, 0.6, ITEMS), rng.normal(3.4, 0.4, ITEMS)
    item = rng.choice(ITEMS, EVENTS, p=demand / demand.sum())
    events = pd.DataFrame({"user": rng.integers(100, size=EVENTS), "item": item})
    events["rating"] = np.round(quality[item] + rng.normal(0, 1, EVENTS)).clip(1, 5)
    events["quantity"] = rng.geometric(0.3, EVENTS)
    events["time"] = 1_600_000_000 + rng.integers(300 * 86_400, size=EVENTS)
    honest = {"price": (20 / demand).round(2), "critics": quality, "year": rng.integers(1990, 2020, ITEMS)}
    return events, pd.DataFrame(honest | {"promoted": demand > 1.5}).rename_axis("item")


LEAKS = {
    "mean": lambda events, items: events.groupby("item")["rating"].mean(),
    "rounded mean": lambda events, items: (events.groupby("item")["rating"].mean() * 2).round() / 2,
    "count": lambda events, items: events["item"].value_counts(),
    "rank": lambda events, items: events["item"].value_counts().rank(ascending=False),
    "units": lambda events, items: events.groupby("item")["quantity"].sum(),
    "revenue": lambda events, items: events.groupby("item")["quantity"].sum() * items["price"],
    "lately": lambda events, items: events["item"][events["time"] > events["time"].max() - 30 * 86_400].value_counts(),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_computed_from_the_events_is_left_out_under_any_name(leak):
    events, items = shop()
    honest = read_with(events, items)[0].item_features
    dataset, reading = read_with(events, items.assign(x7=LEAKS[leak](events, items)))
    assert honest.shape[1] == 4
    assert np.array_equal(dataset.item_features.toarray(), honest.toarray())
    assert reading.facts()["Item features left out"].startswith("x7 follows the ")
    assert "x7" in dataset.attributes.column_names


def test_a_column_named_as_a_statistic_is_left_out_though_it_counts_other_events_too():
    events, items = shop()
    items["total_sales"] = events["item"].value_counts() + np.random.default_rng(SEED).integers(30, size=ITEMS)
    assert read_with(events, items)[1].facts()["Item features left out"].startswith("total_sales follows")


def test_a_user_s_own_mean_rating_is_left_out_unless_the_config_types_it():
    events, _ = shop()
    users = events.groupby("user")["rating"].mean().to_frame("mood")
    assert read_with(events, None, users)[0].user_features.shape[1] == 0
    assert read_with(events, None, users, users={"types": {"mood": "number"}})[0].user_features.shape[1] == 1
