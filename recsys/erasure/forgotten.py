"""The list of forgotten users, whom every retrain leaves out. It is kept as keyed hashes, so no id is stored.

A hash is SipHash-2-4 under a random key that stays in the home. Without the key, a hash in a lineage or an export
cannot be tested against a guessed id.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from filelock import FileLock

from recsys.arrays import Indices, Mask
from recsys.core.ids import as_ids
from recsys.errors import RecsysError
from recsys.system.files import replace_file
from recsys.system.home import folder, home
from recsys.system.secrets import redact

FILE = "forgotten.json"
_HASHED_ID = re.compile(r"hashed:([0-9a-f]{8}):([0-9a-f]{16})")  # the key's name, and the hash
_BATCH = 500_000  # ids that are Python strings at one time


@dataclass(frozen=True)
class Forgotten:
    """A set of users that can be asked about an id, but cannot be listed."""

    hashes: dict[str, set[int]]  # by key; a home has several keys only if another home's backup was put in it

    @classmethod
    def load(cls) -> Self:
        """The users whom `recsys forget` has erased from this home.

        Raises:
            RecsysError: If the list is damaged. Going on without it would bring the users back.
        """
        hashes: dict[str, set[int]] = {}
        for path in filter(Path.exists, _copies()):
            try:
                for key, stored in json.loads(path.read_bytes()).items():
                    hashes.setdefault(key, set()).update(int(one, 16) for one in stored)
            except (ValueError, TypeError, AttributeError):
                copies = " and ".join(map(str, _copies()))
                raise RecsysError(f"{path} is damaged. Copy the other one of {copies} over it.") from None
        return cls(hashes)

    @classmethod
    def add(cls, ids: pa.Array) -> Self:
        """Put normalised ids on the home's list, and return the whole list. The first call makes the key."""
        with FileLock(folder("locks") / "forgotten.lock"):
            hashes = cls.load().hashes or {secrets.token_urlsafe(12): set()}
            key = next(iter(hashes))
            hashes[key] |= set(_hash(ids, key).tolist())
            text = json.dumps({key: [f"{one:016x}" for one in sorted(ones)] for key, ones in hashes.items()})
            for path in _copies():
                path.parent.mkdir(exist_ok=True)
                draft = path.with_suffix(".draft")
                draft.touch(0o600)
                draft.write_text(text)
                replace_file(path, draft)
        return cls(hashes)

    def including(self, exclude_users: Iterable[str]) -> Self:
        """This set, and the users that `hashed_ids` wrote into an earlier retrain's `exclude_users`.

        Raises:
            RecsysError: If this home lacks the key that they were hashed with.
        """
        keys = {_key_name(key): key for key in self.hashes}
        hashes = {key: set(ones) for key, ones in self.hashes.items()}
        for found in filter(None, map(_HASHED_ID.fullmatch, exclude_users)):
            if found[1] not in keys:
                raise RecsysError(
                    "The champion's `exclude_users` are stored as hashes, and this home lacks their key. Copy "
                    f"{FILE} from the home that trained it to {home()}, or set `exclude_users` under [input]."
                )
            hashes[keys[found[1]]].add(int(found[2], 16))
        return type(self)(hashes)

    def holds(self, ids: pa.Array) -> Mask:
        """Mark which of some normalised ids are in the set. A null never is."""
        held = np.zeros(len(ids), bool)
        for key, hashes in self._indexes.items():
            held |= hashes.get_indexer(_hash(ids.fill_null(""), key)) >= 0
        return held

    @cached_property
    def _indexes(self) -> dict[str, pd.Index]:
        return {key: pd.Index(np.fromiter(hashes, np.uint64)) for key, hashes in self.hashes.items() if hashes}

    def __len__(self) -> int:
        return sum(map(len, self.hashes.values()))


def hashed_ids(ids: Sequence[str]) -> list[str]:
    """`exclude_users` in the form in which it is stored. An id that is hashed already stays as it is."""
    hashed = [one for one in ids if _HASHED_ID.fullmatch(one)]
    clear = as_ids(pd.Series([one for one in ids if not _HASHED_ID.fullmatch(one)], dtype="str")).drop_null()
    if not len(clear):
        return hashed
    key = next(iter(Forgotten.load().hashes or Forgotten.add(clear[:0]).hashes))  # adding nobody makes the key
    return hashed + [f"hashed:{_key_name(key)}:{one:016x}" for one in _hash(clear, key).tolist()]


def without_secrets(settings: Any) -> Any:
    """Settings as they may be stored: with passwords masked, and with hashes for the ids in `exclude_users`."""
    if isinstance(settings, dict):
        return {
            name: hashed_ids(value) if name == "exclude_users" else without_secrets(value)
            for name, value in settings.items()
        }
    return redact(settings) if isinstance(settings, str) else settings


def _copies() -> list[Path]:
    """The list's two files. One outlasts a loss or a restore of the models, and one goes with a backup of them."""
    return [home() / FILE, home() / "artifacts" / FILE]


def _key_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def _hash(ids: pa.Array, key: str) -> Indices:
    batches = (ids[start : start + _BATCH].to_numpy(zero_copy_only=False) for start in range(0, len(ids), _BATCH))
    hashes = [pd.util.hash_array(batch, hash_key=key, categorize=False) for batch in batches]
    return np.concatenate([np.empty(0, np.uint64), *hashes])
