"""How much an event counts for, where there is more to it than that it happened. A bare event weighs 1."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.arrays import Array
from recsys.data.names import key

MAX_WEIGHT = 4.0

_KINDS_BY_WEIGHT = {
    0: "impression skip dislike unlike removefromcart removefromwishlist",
    1: "view viewed pageview productview viewitem detailview pv click clicked open visit search "
    "play played listen watch watched read stream rate rated rating review",
    2: "like liked favorite favourite fav bookmark save wishlist addtowishlist share comment follow download",
    3: "cart addtocart addcart basket addtobasket checkout begincheckout",
    4: "purchase purchased buy bought order ordered transaction sale subscribe booking",
    -1: "return returned refund refunded cancel cancelled canceled",
}
KINDS = {kind: float(weight) for weight, kinds in _KINDS_BY_WEIGHT.items() for kind in kinds.split()}


def damped(counts: Array) -> Array:
    """1 for one unit and 1 more for each tenfold, up to a thousand, so that no bulk order outweighs many people."""
    return np.minimum(1 + np.log10(np.maximum(counts, 1)), MAX_WEIGHT)


def watch_weights(watched: Array, column: str) -> Array:
    """Minutes count as units do, and less than a minute in proportion."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", column).lower().split()
    units = {"ms": 1 / 60_000, "min": 1, "minutes": 1, "h": 60, "hours": 60}
    minutes = watched * next((units[word] for word in words if word in units), 1 / 60)
    return np.where(minutes < 1, minutes, damped(minutes))


def kind_weights(kinds: pa.Array, own: Mapping[str, float]) -> Array:
    """NaN for a kind that is not known. An event of no kind is a bare one."""
    weights = KINDS | {key(kind): weight for kind, weight in own.items()}
    return np.array([1 if kind is None else weights.get(key(kind), np.nan) for kind in kinds.to_pylist()], np.float32)


def after_returns(pair: Array, time: Array, units: Array) -> Array:
    """The units that each purchase keeps. A return, whose units are negative, undoes its pair's latest earlier ones."""
    kept = np.maximum(units, 0)
    rows = np.flatnonzero(np.isin(pair, pair[units < 0]))
    rows = rows[np.lexsort([units[rows] < 0, time[rows], pair[rows]])][::-1]
    # Going back in time, a purchase keeps whatever lifts the running balance to a new height.
    pairs = pair[rows]
    height = pd.Series(units[rows]).groupby(pairs).cumsum().groupby(pairs).cummax().clip(lower=0)
    kept[rows] = (height - height.groupby(pairs).shift(fill_value=0)).round(6)
    return kept
