"""Rows whose user id is a placeholder, such as `guest`: they are many people's, and must not make one giant user."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.core.dataset import ANONYMOUS
from recsys.core.outliers import MIN_VALUES
from recsys.data.io.table import listed
from recsys.data.schema.interpret import Ids, Rows, excluding

MAX_PLACEHOLDERS = 5

_WORDS = re.compile(
    r"(?i)[(<\[]?(#?n/?a|nan|null|none|nil|\\n|undefined|unknown|missing|empty|default|not[ _]?set|guest|gast|"
    r"anon|anonymous|anonym|visitor|walk[ -]?in)([ _-]?(user|customer))?[)>\]]?|[-?]+|0{8}[0-]*"
)
_NUMBERS = re.compile(r"0+|-\d+|9{4,}")


def _find_placeholders(rows: Rows) -> list[str]:
    """The user ids that stand for no one in particular, judged by their rows beside those of the heaviest other user.

    The less an id looks like a placeholder, the more evidence it takes, so that a real heavy user is not caught.
    """
    kept = rows.row_filter.kept
    sizes = np.bincount(rows.user.places if kept.all() else rows.user.places[kept], minlength=len(rows.user.ids))
    total, others = int(sizes.sum()), int(np.count_nonzero(sizes)) - 1
    if total < MIN_VALUES:
        return []
    heaviest = np.argsort(-sizes, kind="stable")[: min(others, MAX_PLACEHOLDERS) + 1]
    users = list(zip(rows.user.ids.take(heaviest).to_pylist(), sizes[heaviest].tolist(), strict=True))
    found = []
    for name, size in users:
        rival = next((n for other, n in users if other != name and not _looks_blank(other)), 0)
        most, far_ahead = size > total / 2, size >= 10 * rival and size >= max(MIN_VALUES, total / 20)
        if name is None:
            continue
        if is_placeholder_word(name):
            blank = far_ahead or (most and size >= 3 * rival)
        elif _NUMBERS.fullmatch(name):
            blank = others >= 10 and (far_ahead or (most and size >= 5 * rival))
        else:
            blank = others >= 50 and size >= 500 and most and far_ahead
        if blank:
            found.append(name)
    return found


def regroup_anonymous(rows: Rows, roles: dict[str, str], placeholders: list[str] | None) -> str:
    """Give each session or order of anonymous rows a user of its own, and leave out those that are in none.

    Rows with no user id are anonymous too, but are grouped only where they are most of the table.

    Args:
        rows: They are changed in place.
        roles: The column for each role.
        placeholders: The user ids that are anonymous, or None to detect them.

    Returns:
        What was done, in words; empty if no row is anonymous.
    """
    user, row_filter, group = rows.user, rows.row_filter, roles.get("session") or roles.get("basket")
    remedy = ""
    if placeholders is None:
        placeholders = _find_placeholders(rows)
        if placeholders:
            remedy = "; if that is a real user, set anonymous_users = [] under [input]"
    if not placeholders and not (group and user.ids.null_count):
        return ""
    blank = row_filter.kept & user.rows(user.ids.is_null())
    anonymous = row_filter.kept & excluding(placeholders)(user.ids)[user.places]
    named = [f"the user id {listed(placeholders)}"] if anonymous.any() else []
    if group and blank.any() and np.count_nonzero(blank | anonymous) > np.count_nonzero(row_filter.kept) / 2:
        anonymous |= blank
        named.append("no user id")
    if not named:
        return ""
    account = f"{np.count_nonzero(anonymous):,} rows with {' or '.join(named)}"
    if group is None:
        row_filter.drop(anonymous, "anonymous, with no session or order")
        return f"{account} are left out, as no column names their session or order{remedy}"
    sessions = Ids.of(row_filter.table.columns[group].filter(pa.array(anonymous)))
    # Where no one is identified, the sessions are all the users that there are, and get lists.
    prefix = ANONYMOUS if (row_filter.kept & ~anonymous & ~blank).any() else ""
    names = pc.utf8_replace_slice(sessions.ids, 0, 0, prefix).cast(user.ids.type)
    places = user.places.copy()
    places[anonymous] = len(user.ids) + sessions.places
    merged = Ids.of(pa.concat_arrays([user.ids, names]))
    rows.user = Ids(merged.places[places], merged.ids)
    row_filter.drop(anonymous & rows.user.rows(merged.ids.is_null()), "anonymous, with no session or order")
    return f"{account} are grouped into {len(names.drop_null()):,} users by {listed([group])}{remedy}"


def _looks_blank(name: str | None) -> bool:
    return name is None or is_placeholder_word(name) or bool(_NUMBERS.fullmatch(name))


def is_placeholder_word(name: str) -> bool:
    """Whether an id is a word that programs write for a missing one, such as `undefined` or `guest`."""
    return bool(_WORDS.fullmatch(name))
