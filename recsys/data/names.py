"""The usual names of columns, and which role each suggests."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import product

Tiers = tuple[set[str], ...]


def key(name: str) -> str:
    """A name without its case, spacing, punctuation, a unit in brackets, or RecBole's `:token`."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<=\w) ?[(\[][^)\]]{0,40}[)\]]|:(token|float)(_seq)?$|[\W_]", "", name)


def _joined(stems: str, endings: str = "-") -> set[str]:
    """Every stem with every ending, where `-` is none."""
    return {(stem + ending).replace("-", "") for stem, ending in product(stems.split(), endings.split())}


_CODE = "id no nr num number code key uuid idx"
_USERS = "customer cust client member reviewer visitor account buyer shopper player listener reader viewer person"
_ITEMS = "movie product prod book article song track video game anime film recipe business joke news content course"
_OWNERS = "artist album app post show place venue hotel restaurant beer job listing offer"
_ACTS = "event invoice order purchase transaction review rating rated interaction click view watch watched play visit"

# For each role, names in order of preference. Two columns in the best tier that a table has are ambiguous.
ROLES: dict[str, Tiers] = {
    "user": (
        _joined("user", _CODE),
        _joined(_USERS, _CODE) | _joined("uid iduser"),
        _joined(f"user users {_USERS}"),
        _joined("session profile device cookie", "id") | _joined("username customername profilename"),
    ),
    "item": (
        _joined("item", _CODE),
        _joined(_ITEMS, _CODE) | _joined("iid iditem stockcode"),
        _joined(_OWNERS, "id") | _joined("sku skuid isbn asin"),
        _joined(f"item items {_ITEMS}") | _joined("isbn13 parentasin ean upc"),
        _joined(_OWNERS),
    ),
    "rating": (
        _joined("rating"),
        _joined("- user book movie item product review star my", "rating ratings") | _joined("stars star"),
        _joined("score reviewscore overall rate"),
    ),
    "time": (
        _joined("timestamp"),
        _joined(f"- {_ACTS}", "timestamp datetime ts") | _joined("unixtime unixtimestamp unixreviewtime epoch"),
        _joined("timestamp time ts", "ms us utc"),
        _joined(f"- {_ACTS}", "date") | _joined("tdat"),
        (_joined(f"- {_ACTS}", "time") - _joined("watch play view", "time"))
        | _joined(f"{_ACTS} ordered purchased viewed clicked played occurred", "at on"),
        _joined("created", "- at on date time"),
        _joined("updatedat dateadded dt"),
    ),
    "count": (
        _joined("count counts quantity qty units plays clicks views listens purchases frequency")
        | _joined("play click view listen purchase event", "count")
        | _joined("num n total", "plays clicks views"),
        _joined("weight"),
    ),
    "watch_time": (
        _joined(
            "watchtime watchduration playtime playduration viewtime dwelltime timespent watch watched",
            "- s sec seconds ms min minutes hours",
        )
        | _joined("ms seconds minutes hours", "watched played"),
    ),
    "kind": (
        _joined("event action behavior behaviour interaction activity", "type kind name"),
        _joined("event action behavior behaviour interaction activity"),
        _joined("kind type"),
    ),
    "basket": (
        _joined("invoice order basket", _CODE),
        _joined("invoice basket") | _joined("transaction receipt", _CODE),
    ),
    "title": (
        _joined(f"- item {_ITEMS}", "title"),
        _joined(f"item {_ITEMS}", "name") | _joined("artistname"),
        _joined("- item product", "description"),
    ),
    "prediction": (_joined("prediction"), _joined("predicted predictedrating pred estimate est")),
    "lower": (_joined("lower"),),
    "upper": (_joined("upper"),),
    "rank": (_joined("rank"), _joined("position")),
    "score": (_joined("score"),),
}

ID_NAMES = {"id"}.union(*ROLES["user"], *ROLES["item"])
USUAL_NAMES = ID_NAMES.union(*(tier for tiers in ROLES.values() for tier in tiers))


def candidates(role: str, names: Iterable[str]) -> list[str]:
    """The names that fit the role best."""
    keys = {name: key(name) for name in names}
    return next((found for tier in ROLES[role] if (found := [name for name in keys if keys[name] in tier])), [])
