"""The one place where raw ids become dense integers, and back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array


@dataclass(frozen=True)
class Vocabulary:
    """Distinct ids as text. An id's code is its place here, and any other id has the code `stranger`."""

    ids: pa.Array

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def stranger(self) -> int:
        """One past the last id: a user or item with no events and no features, so that nothing inside sees a -1."""
        return len(self.ids)

    @property
    def size(self) -> int:
        """The number of codes, the stranger's included."""
        return len(self.ids) + 1

    def encode(self, values: pd.Series) -> Array:
        """The codes of ids of any type: `"42"`, `42` and `42.0` are one id."""
        places = pc.index_in(pa.array(values.astype(str)).cast(self.ids.type), value_set=self.ids)
        return np.array(places.fill_null(self.stranger), np.int32)

    def decode(self, codes: Array) -> pd.Series:
        return pd.Series(self.ids.take(codes), dtype="str")

    @cached_property
    def hashes(self) -> Array:
        """A number for each id that stays the same as other ids come and go."""
        return pd.util.hash_array(self.ids.to_numpy(zero_copy_only=False))
