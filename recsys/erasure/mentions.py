"""Finding and removing users' ids in text.

An id such as `7` or `model` occurs in much text that has nothing to do with the user. It is removed only from the
passages that are known to list users. An id that is too unusual to mean anything else is removed wherever it stands.
"""

import html
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from recsys.arrays import Array
from recsys.core.ids import as_ids
from recsys.data.io.table import listed
from recsys.data.schema.row_filter import IdFilter
from recsys.erasure.forgotten import hashed_ids

MASK = "[forgotten]"

_WORD = re.compile(r"\w+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
# What joins an id to a longer one, as in `jo.ann@x.org` and `ann@x.org.uk`.
_NOT_AFTER_PART, _NOT_BEFORE_PART = r"(?:(?<=\\[nrt])|(?<!\w)(?<!\w[.@+-]))", r"(?!\w|[.@+-]\w)"

# The passages that list users. In each pattern, the first group is an id.
_EXAMPLE_IN_REPORT = re.compile(r"(?s)<article>\s*<h3>User <bdi>(.*?)</bdi>.*?</article>")
_FEATURE_FILE_ERROR = re.compile(r"(?<=are users of the events\. The file has the like of ).*?(?=\. Check for|$)")
_ID_IN_LIST = re.compile(r"(?:^|(?<=, ))(?:and the events of )?(.+?)(?=, |$)")
_CHECK_OF_USERS = "column=user_id"
_ID_IN_FAILED_ROW = re.compile(r"[( ]row \d+: (.+?)(?=; row \d+: |\)(?:\. Expected|</td>|$))")
_ID_IN_QUOTES = re.compile(r"(?:\\?'|&#39;)([^'\n]+?)(?:\\?'|&#39;)(?=[,\]}])")


def is_distinctive(user: str) -> bool:
    """Whether an id is unlikely to be a word, a number or a date that occurs for another reason."""
    if user.isalpha():
        return len(user) >= 14
    if any(map(str.isalpha, user)):
        return len(user) >= 6
    return sum(map(str.isdigit, user)) >= 9


class Mentions:
    """Removes mentions of some users from text, and keeps the ids that it came upon in `found`."""

    def __init__(self, users: IdFilter, ids: Collection[str] = ()) -> None:
        """`users` picks whom to remove from the known passages. `ids` are those of them whose text is at hand."""
        self._users = users
        self.found: set[str] = set()
        self._ids = {spelling: user for user in filter(is_distinctive, ids) for spelling in _spellings(user)}
        # Each spelling is filed under its rarest word, so that a search takes one pass however many ids there are.
        counts = Counter(word for spelling in self._ids for word in _words(spelling))
        self._by_word: dict[str, list[str]] = defaultdict(list)
        for spelling in self._ids:
            self._by_word[min(_words(spelling), key=counts.__getitem__)].append(spelling)

    def occur_in(self, text: str) -> bool:
        """Whether the text holds one of the distinctive ids."""
        held = {self._ids[spelling] for spelling in self._candidates(text) if re.search(_whole(spelling), text)}
        self.found |= held
        return bool(held)

    def occur_in_file(self, path: Path) -> bool:
        """The same for a file of any kind and size."""
        if not self._ids:
            return False
        if path.suffix == ".arrow":  # its strings lie end to end, with nothing to tell where one stops
            columns = pa.ipc.open_file(pa.memory_map(str(path))).read_all().columns
            return any(self.occur_in("\n".join(map(str, column.to_pylist()))) for column in columns)
        with path.open(encoding="utf-8", errors="replace") as file:
            return any(self.occur_in("".join(lines)) for lines in iter(lambda: file.readlines(2**22), []))

    def scrub(self, text: str) -> str:
        """The text without the users. Of JSON, only the strings are changed, and `exclude_users` is hashed."""
        if text.lstrip().startswith(("{", "[", '"')):
            try:
                value = json.loads(text)
            except ValueError:
                return self._scrub_text(text)
            scrubbed = self._scrub_json(value)
            return text if scrubbed == value else json.dumps(scrubbed, indent=2 if "\n" in text else None)
        return self._scrub_text(text)

    def pick(self, ids: pa.Array) -> Array:
        """A mask of the normalised ids that are those of the users."""
        picked = self._users(ids)
        self.found.update(ids.filter(picked).to_pylist())
        return picked

    def hashed(self, exclude_users: list[str]) -> list[str]:
        """A stored `exclude_users` with hashes for all its ids, whoever they are."""
        self.pick(as_ids(pd.Series(exclude_users, dtype="str")))
        return hashed_ids(exclude_users)

    def _is_user(self, text: str) -> bool:
        return bool(self.pick(as_ids(pd.Series([html.unescape(text), text], dtype="str"))).any())

    def _scrub_json(self, value: Any, of_users: bool = False) -> Any:
        if isinstance(value, dict):
            of_users = _CHECK_OF_USERS in str(value.get("description"))
            return {
                key: self.hashed(inner) if key == "exclude_users" else self._scrub_json(inner, of_users)
                for key, inner in value.items()
            }
        if isinstance(value, list):
            return [self._scrub_json(inner) for inner in value]
        return self._scrub_text(value, of_users) if isinstance(value, str) else value

    def _scrub_text(self, text: str, of_users: bool = False) -> str:
        text = _EXAMPLE_IN_REPORT.sub(lambda found: "" if self._is_user(found[1]) else found[0], text)
        text = _FEATURE_FILE_ERROR.sub(lambda found: _ID_IN_LIST.sub(self._masked, found[0]), text)
        if of_users or _CHECK_OF_USERS in text:
            lines = re.split(r"(\n|\\n)", text)
            text = "".join(self._scrub_finding(one) if of_users or _CHECK_OF_USERS in one else one for one in lines)
        for spelling in self._candidates(text):
            text, count = re.subn(_whole(spelling), MASK, text)
            if count:
                self.found.add(self._ids[spelling])
        return text

    def _scrub_finding(self, line: str) -> str:
        return _ID_IN_QUOTES.sub(self._masked, _ID_IN_FAILED_ROW.sub(self._masked, line))

    def _masked(self, found: re.Match[str]) -> str:
        if not self._is_user(found[1]):
            return found[0]
        return found.string[found.start() : found.start(1)] + MASK + found.string[found.end(1) : found.end()]

    def _candidates(self, text: str) -> list[str]:
        """The spellings that the text holds, if only as a part of something longer; the longest first."""
        words = self._by_word.keys() & _words(text) if self._by_word else set()
        return sorted((one for word in words for one in self._by_word[word] if one in text), key=len, reverse=True)


def _spellings(user: str) -> set[str]:
    """As it is, and as JSON, HTML, Python's `repr` and our own messages write it."""
    in_html = html.escape(user).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")
    spellings = {user, json.dumps(user)[1:-1], in_html, repr(user)[1:-1], listed([user])}
    return set(filter(_words, spellings))


def _words(text: str) -> list[str]:
    return _WORD.findall(_ESCAPED_SPACE.sub(" ", text))


def _whole(spelling: str) -> str:
    return _NOT_AFTER_PART + re.escape(spelling) + _NOT_BEFORE_PART
