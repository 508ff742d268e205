"""The one place where raw ids become dense integers, and back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.core.columns import Column, as_column, distinct
from recsys.errors import RecsysError

FEW = 1000  # up to here, looking ids up one by one beats hashing the vocabulary again


def distinct_ids(values: pd.Series | Column) -> tuple[Array, pa.Array]:
    """Each row's place in an array of ids, which may repeat and is null for a missing id.

    `"42"`, `" 42"`, `"42.0"`, `42` and `42.0` are one id. `"042"` is another, and `"NA"` is a name like any other.
    """
    if not isinstance(values, pd.Series) or values.dtype.kind == "f":
        _require_exact(as_column(values))
    places, ids = distinct(values)
    if pc.any(pc.ends_with(ids, ".0")).as_py() or pc.any(pc.ends_with(ids, ".00")).as_py():
        ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.00?$", r"\1")
    return places, ids


def as_ids(values: pd.Series | Column) -> pa.Array:
    """Ids of any type as text; null where one is missing."""
    places, ids = distinct_ids(values)
    return ids.take(places)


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
    """Distinct ids as text. An id's code is its place here, and any other id has the code `stranger`."""

    ids: pa.Array

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def unknown(self) -> int:
        """One past the last id: a user or item with no events and no features, so that nothing inside sees a -1."""
        return len(self.ids)

    @property
    def size(self) -> int:
        """The number of codes, the stranger's included."""
        return len(self.ids) + 1

    def encode(self, values: pd.Series | Column) -> Array:
        """The codes of ids of any type: `"42"`, `42` and `42.0` are one id."""
        places, ids = distinct_ids(values)
        if len(ids) <= FEW:
            return np.array([self._codes.get(one, self.unknown) for one in ids.to_pylist()], np.int32)[places]
        return pc.index_in(ids.cast(self.ids.type), value_set=self.ids).fill_null(self.unknown).to_numpy()[places]

    def decode(self, codes: Array) -> pd.Series:
        return pd.Series(self.ids.take(codes), dtype="str")

    @cached_property
    def hashes(self) -> Array:
        """A number for each id that stays the same as other ids come and go."""
        return pd.util.hash_array(self.ids.to_numpy(zero_copy_only=False))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return dict(zip(self.ids.to_pylist(), range(len(self)), strict=True))
