"""Weighing each row by its kind of event, its count and its watch time, which multiply. A bare event weighs 1."""

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from recsys.arrays import Array, Floats
from recsys.core.columns import factorize
from recsys.core.feedback import count_weights
from recsys.data.io.name_hints import key, seconds_per_unit, words_of
from recsys.data.io.numerals import parse_counts, parse_numbers
from recsys.data.io.table import listed
from recsys.data.schema.rows import EventRows, Roles

MAX_UNKNOWN_KINDS_NAMED = 20

ConfiguredKinds = Mapping[str, float | Literal["dislike"]]  # `[input.kinds]`


class Effect(IntEnum):
    """What an event does to the units that its user has of the item."""

    RETURN = -1
    NONE = 0
    PURCHASE = 1


class Kind(NamedTuple):
    """What a kind of event, such as a view or a purchase, counts for."""

    weight: float  # negative for a dislike and for a return; NaN if the kind is not known
    effect: Effect = Effect.NONE


IGNORED, DISLIKE, UNKNOWN = Kind(0), Kind(-1), Kind(np.nan)
PURCHASE, RETURN = Kind(4, Effect.PURCHASE), Kind(-1, Effect.RETURN)

_NAMES = {
    IGNORED: "impression skip skipped unlike removefromcart removefromwishlist",
    Kind(1): "view viewed pageview productview viewitem detailview pv click clicked open opened visit visited search "
    "searched play played listen listened watch watched read stream streamed rate rated rating review reviewed",
    Kind(2): "like liked thumbup thumbsup upvote upvoted favorite favorited favourite fav bookmark bookmarked save "
    "saved wishlist addtowishlist share shared comment commented follow followed download downloaded",
    Kind(3): "cart addtocart addcart basket addtobasket checkout begincheckout",
    PURCHASE: "purchase purchased buy bought order ordered transaction sale subscribe subscribed booking booked",
    RETURN: "return returned refund refunded cancel cancelled canceled",
    DISLIKE: "dislike disliked thumbdown thumbsdown downvote downvoted votedown notinterested hide hidden block "
    "blocked ban banned hate hated",
}
KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
DISLIKES = {name for name, kind in KINDS.items() if kind == DISLIKE}

_UNDOING = re.compile(r"un\w+|no[tn]?|(remov|delet|fail|abandon|declin|reject|clear|empt)\w*")


def weigh(rows: EventRows) -> None:
    """Fill in each row's weight and units, and leave out the rows that count for nothing."""
    if roles := weight_roles(rows):
        _weigh_by(rows, roles)
    if rows.disliked is not None:
        rows.weight = np.where(rows.disliked, np.float32(-1), np.float32(1) if rows.weight is None else rows.weight)


def weight_roles(rows: EventRows) -> Roles:
    """The columns that weigh the events. A rating column that holds counts is the count."""
    roles = rows.roles | {"count": rows.roles["rating"]} if rows.rating_is_count else rows.roles
    return {role: roles[role] for role in ("kind", "count", "watch_time") if role in roles}


def kind_weights(names: pa.Array, configured: ConfiguredKinds) -> Floats:
    """The weight of each kind of event, or NaN for one that is not known."""
    return np.array([kind.weight for kind in _look_up(names, configured)], np.float32)


def _weigh_by(rows: EventRows, roles: Roles) -> None:
    columns, n = rows.table.columns, len(rows.table)
    if "kind" in roles:
        weight, effect = _read_kinds(rows)
    else:
        weight, effect = np.ones(n, np.float32), np.full(n, Effect.PURCHASE, np.int8)
    # A row that has a kind or a rating is an event even if its count or its watch time is 0.
    is_event = np.full(n, "kind" in roles)
    if rows.rating is not None:
        is_event |= ~np.isnan(rows.rating)
    units: Floats = np.ones(n)
    if "count" in roles:
        units, unreadable, rows.count_format = parse_counts(columns[roles["count"]], rows.decimal)
        rows.set_aside(unreadable, "count is not a number", roles["count"])
        units[np.isnan(units) | ((units == 0) & is_event)] = 1
        rows.drop(units == 0, "count of zero")
    if "watch_time" in roles:
        watched, unreadable, _ = parse_numbers(columns[roles["watch_time"]], rows.decimal)
        rows.set_aside(unreadable | (watched < 0), "watch time is not a duration", roles["watch_time"])
        rows.drop((watched == 0) & ~is_event, "not watched")
        minutes = watched * seconds_per_unit(roles["watch_time"]) / 60
        # Minutes count as units do, and less than a minute in proportion.
        weight *= np.where(watched > 0, np.where(minutes < 1, minutes, count_weights(minutes)), 1)
    # Fewer of something in a cart is neither an interest nor a return.
    rows.drop((units < 0) & (effect == Effect.NONE) & (weight > 0), "negative count of a kind that is no purchase")
    returned = (effect == Effect.RETURN) | ((effect == Effect.PURCHASE) & (units < 0))
    rows.weight = weight * count_weights(units).astype(np.float32)
    rows.weight[returned | (weight < 0)] = -1
    if roles.keys() & {"count", "kind"}:
        rows.units = np.where(returned, -np.abs(units), units * effect).astype(np.float32)


def _read_kinds(rows: EventRows) -> tuple[Floats, Array]:
    """Each row's weight and `Effect`. Rows whose kind is unknown or weighs 0 are left out."""
    indices, names = factorize(rows.column("kind"))
    kinds = _look_up(names, rows.settings.kinds)
    weights = np.array([kind.weight for kind in kinds], np.float32)
    for unknown in np.flatnonzero(np.isnan(weights))[:MAX_UNKNOWN_KINDS_NAMED]:
        reason = f"unknown kind '{listed([names[unknown]])}' (weigh it under [input.kinds])"
        rows.set_aside(indices == unknown, reason, rows.roles["kind"])
    rows.set_aside(np.isnan(weights)[indices], "other unknown kinds", rows.roles["kind"])
    rows.drop((weights == 0)[indices], "kind that weighs 0")
    return weights[indices], np.array([kind.effect for kind in kinds], np.int8)[indices]


def _look_up(names: pa.Array, configured: ConfiguredKinds) -> list[Kind]:
    """The kind that each name stands for. A row with no kind is a purchase that weighs 1."""
    known = KINDS | _from_config(configured)
    return [
        Kind(1, Effect.PURCHASE) if name is None else known.get(key(name)) or _by_words(name, known)
        for name in names.to_pylist()
    ]


def _from_config(configured: ConfiguredKinds) -> dict[str, Kind]:
    """The config's kinds. One that is not built in is a purchase if it weighs as much as one, or is the heaviest."""
    heaviest = max((weight for weight in configured.values() if weight != "dislike"), default=0)
    kinds = {}
    for name, weight in configured.items():
        built_in = KINDS.get(key(name))
        if weight == "dislike" or (weight < 0 and built_in == DISLIKE):
            kind = DISLIKE
        elif weight < 0:
            kind = RETURN
        elif built_in is None:
            kind = Kind(weight, Effect.PURCHASE if weight >= min(heaviest, PURCHASE.weight) else Effect.NONE)
        else:
            kind = Kind(weight, Effect.PURCHASE if built_in == PURCHASE else Effect.NONE)
        kinds[key(name)] = kind
    return kinds


def _by_words(name: str, known: Mapping[str, Kind]) -> Kind:
    """The kind on which the known words of a name such as `Product Viewed` agree, unless another word undoes it."""
    words = words_of(name).split()
    kinds = {known[word] for word in words if word in known}
    if not kinds or any(_UNDOING.fullmatch(word) for word in words):
        return UNKNOWN
    if RETURN in kinds:
        of_purchase = all(kind == RETURN or kind.effect == Effect.PURCHASE for kind in kinds)
        return RETURN if of_purchase else UNKNOWN
    return kinds.pop() if len(kinds) == 1 else UNKNOWN
