"""A small finished model, with awkward ids, titles and attributes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from challengers import challenger_of
from planted import planted

from recsys.core.ids import Vocabulary

LONG = "9007199254740993001"
USERS = ["42", "007", "NA", LONG, "9007199254740993000", "8", "08", *(f"u{n}" for n in range(7, 200)), "browser"]
ITEMS = ["1", "002", *(f"i{n}" for n in range(2, 80)), "unsold", "blank"]


def shop_data(seed=0, **options):
    """The n-th id has taste n % 4. `browser` and `unsold` have features but no events, and `blank` has neither."""
    dataset = planted(seed=seed, **options)
    users, items = dataset.user_features, dataset.item_features[[*range(80), 0, 80, 80]]
    tags = [["all", f"taste {n % 4}"] for n in range(81)]
    return replace(
        dataset,
        users=Vocabulary(pa.array(USERS)),
        items=Vocabulary(pa.array(ITEMS)),
        user_features=users[[*range(200), 0, 200]],
        item_features=items,
        item_text=None if dataset.item_text is None else items,
        titles=pa.array([*(f"The {item}" for item in ITEMS[:-1]), None]),
        attributes=pa.table({"tags": [*tags, None], "year": [str(1990 + n % 2) for n in range(82)]}),
    )


def model_of(dataset, names=("svd", "cooccurrence"), repeats=False):
    return challenger_of(dataset, names, "random", repeats).refitted


@cache
def shop(seed=0, **options):
    return model_of(shop_data(seed, **options), ("svd", "cooccurrence")[not options.get("rated", True) :])


def events_of(user, **options):
    """The rows of one user that `shop` was trained on."""
    events = shop_data(**options).events
    events = events[events.user == USERS.index(user)]
    columns = {"item_id": np.array(ITEMS)[events.item], "rating": events.rating, "timestamp": events.time}
    return pd.DataFrame({"user_id": user, **columns})


def pairs(users, items):
    return pd.DataFrame({"user_id": users, "item_id": items})


def tastes(item_ids):
    return np.array([ITEMS.index(item) % 4 for item in item_ids])
