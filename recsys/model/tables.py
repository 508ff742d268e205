"""Tables and lists as they come from Python."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.data.io.times import as_seconds
from recsys.errors import RecsysError

Ids: TypeAlias = pd.DataFrame | Iterable[Any] | str | int


def as_series(values: Any) -> pd.Series:
    """One value, or several. A plain list keeps its objects, since pandas would round large integers beside a float."""
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, np.ndarray | pd.Index):
        return pd.Series(values)
    return pd.Series(list(values) if pd.api.types.is_list_like(values) else [values], dtype=object)


def column(frame: pd.DataFrame, name: str, table: str) -> pd.Series:
    if not isinstance(frame, pd.DataFrame):
        raise RecsysError(f"The {table} must be a DataFrame with a {name} column, not a {type(frame).__name__}.")
    if name not in frame:
        found = ", ".join(map(str, frame.columns)) or "none"
        raise RecsysError(f"There is no {name} column in the {table}, whose columns are: {found}. Rename or add one.")
    return frame[name]


def id_column(ids: Ids, name: str, table: str) -> pd.Series:
    """The ids of a plain list, or of a frame's column."""
    return column(ids, name, table) if isinstance(ids, pd.DataFrame) else as_series(ids)


def seconds(frame: pd.DataFrame) -> Array:
    """Each row's timestamp, or NaN."""
    return as_seconds(frame["timestamp"]) if "timestamp" in frame else np.full(len(frame), np.nan)
