"""What kinds of event and watch times count for. A bare event weighs 1."""

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from recsys.arrays import Array
from recsys.core.feedback import count_weights
from recsys.data.features.types import words_of
from recsys.data.schema.names import key, seconds_per_unit

OwnKinds = Mapping[str, float | Literal["dislike"]]


class Effect(IntEnum):
    """What an event does to the units that its user has of the item."""

    RETURN = -1
    NONE = 0
    PURCHASE = 1


class Kind(NamedTuple):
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


def watch_weights(watched: Array, column: str) -> Array:
    """Minutes count as units do, and less than a minute in proportion."""
    minutes = watched * seconds_per_unit(column) / 60
    return np.where(minutes < 1, minutes, count_weights(minutes))


def look_up_kinds(names: pa.Array, own: OwnKinds) -> list[Kind]:
    """What each name stands for, given the config's `own` kinds. A row with no kind is a purchase that weighs 1."""
    known = KINDS | _own_kinds(own)
    return [
        Kind(1, Effect.PURCHASE) if name is None else known.get(key(name)) or _by_words(name, known)
        for name in names.to_pylist()
    ]


def kind_weights(names: pa.Array, own: OwnKinds) -> Array:
    """The weight of each kind, or NaN for one that is not known."""
    return np.array([kind.weight for kind in look_up_kinds(names, own)], np.float32)


def _own_kinds(own: OwnKinds) -> dict[str, Kind]:
    """A kind that is not built in is a purchase if it weighs as much as one, or is the config's heaviest."""
    heaviest = max((weight for weight in own.values() if weight != "dislike"), default=0)
    kinds = {}
    for name, weight in own.items():
        usual = KINDS.get(key(name))
        if weight == "dislike" or (weight < 0 and usual == DISLIKE):
            kind = DISLIKE
        elif weight < 0:
            kind = RETURN
        elif usual is None:
            kind = Kind(weight, Effect.PURCHASE if weight >= min(heaviest, PURCHASE.weight) else Effect.NONE)
        else:
            kind = Kind(weight, Effect.PURCHASE if usual == PURCHASE else Effect.NONE)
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
