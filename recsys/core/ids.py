"""The one place where raw ids become dense integers, and back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array, Indices
from recsys.core.columns import Column, as_column, factorize
from recsys.errors import RecsysError

MAX_SINGLE_LOOKUPS = 1000  # up to here, looking ids up one by one beats hashing the vocabulary again


def distinct_ids(values: pd.Series | Column) -> tuple[Indices, pa.Array]:
    """Each row's position in an array of ids, and that array, whose ids may repeat and are null where missing.

    `"42"`, `" 42"`, `"42.0"`, `42` and `42.0` are one id. `"042"` is another, and `"NA"` is a name like any other.

    Raises:
        RecsysError: The ids are floating-point numbers so large that they have lost digits.
    """
    if not isinstance(values, pd.Series) or values.dtype.kind == "f":
        _require_exact(as_column(values))
    positions, ids = factorize(values)
    if pc.any(pc.ends_with(ids, ".0")).as_py() or pc.any(pc.ends_with(ids, ".00")).as_py():
        ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.00?$", r"\1")
    return positions, ids


def as_ids(values: pd.Series | Column) -> pa.Array:
    """Each row's id as text, by the rules of `distinct_ids`; null where one is missing."""
    positions, ids = distinct_ids(values)
    return ids.take(positions)


def _require_exact(column: Column) -> None:
    if pa.types.is_floating(column.type):
        largest = pc.max(pc.abs(column.cast(pa.float64()))).as_py() or 0
        if largest >= 2 ** (np.finfo(column.type.to_pandas_dtype()).nmant + 1):
            raise RecsysError(
                f"Ids as large as {largest:.0f} are stored as floating-point numbers, which have lost their last "
                "digits. Load or export the ids as text or as integers."
            )


@dataclass(frozen=True)
class Vocabulary:
    """Distinct ids as text. An id's code is its position here, and any other id has the code `unknown`."""

    ids: pa.Array

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def unknown(self) -> int:
        """The code of every unknown id: one past the last, with no events and no features, so that no code is -1."""
        return len(self.ids)

    @property
    def size(self) -> int:
        """The number of codes, `unknown` included."""
        return len(self.ids) + 1

    def encode(self, values: pd.Series | Column) -> Indices:
        """The codes of ids of any type: `"42"`, `42` and `42.0` are one id."""
        positions, ids = distinct_ids(values)
        if len(ids) <= MAX_SINGLE_LOOKUPS:
            return np.array([self._codes.get(one, self.unknown) for one in ids.to_pylist()], np.int32)[positions]
        return pc.index_in(ids.cast(self.ids.type), value_set=self.ids).fill_null(self.unknown).to_numpy()[positions]

    def decode(self, codes: Indices) -> pd.Series:
        """The ids that have these codes, none of which may be `unknown`."""
        return pd.Series(self.ids.take(codes), dtype="str")

    @cached_property
    def hashes(self) -> Array:
        """A 64-bit hash of each id, which stays the same as other ids come and go."""
        return pd.util.hash_array(self.ids.to_numpy(zero_copy_only=False))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return dict(zip(self.ids.to_pylist(), range(len(self)), strict=True))
