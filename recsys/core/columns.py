"""Columns of any type, from any source, as Arrow arrays and as text."""

import json
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Indices, Mask

Column: TypeAlias = pa.Array | pa.ChunkedArray


def as_column(values: pd.Series | Column) -> Column:
    """A Series as an Arrow array. Values of mixed types, which Arrow cannot hold, become text."""
    if not isinstance(values, pd.Series):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([spell(value) for value in values.tolist()], pa.string())


def spell(value: object) -> str | None:
    """A Python value as a text file would hold it; None for a missing one."""
    if isinstance(value, str):
        return value
    if type(value) is int or (isinstance(value, Decimal) and value.is_finite() and value == int(value)):
        return str(int(value))
    if isinstance(value, list | tuple | set | dict | np.ndarray):
        return json.dumps(value if isinstance(value, dict) else list(value), default=str, ensure_ascii=False)
    if pd.isna(value):
        return None
    if isinstance(value, float | np.floating) and value.is_integer():
        # Past 2⁵³ the last digits are lost, and a spreadsheet's notation shows that they are.
        return str(int(value)) if abs(float(value)) < 2**53 else f"{value:.16E}"
    if isinstance(value, bytes):
        return value.decode() if value.isascii() and value.decode().isprintable() else value.hex()
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def as_text(column: Column) -> Column:
    """A column of any type as text. Whole numbers have no point or exponent, and durations are in seconds."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_text(column.cast(kind.value_type))
    if pa.types.is_duration(kind):
        return as_text(total_seconds(column))
    if pa.types.is_floating(kind):
        numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        missing = np.isnan(numbers)
        if (missing | ((np.abs(numbers) < 2**53) & (numbers == np.floor(numbers)))).all():
            return pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing).cast(pa.string())
        return pa.array([spell(value) for value in column.to_numpy(zero_copy_only=False)], pa.string())
    if is_text(column) or kind == pa.string_view() or pa.types.is_integer(kind) or pa.types.is_timestamp(kind):
        return column.cast(pa.string())
    return pa.array([spell(value) for value in column.to_pylist()], pa.string())


def total_seconds(durations: Column) -> Column:
    """A column of durations as numbers of seconds."""
    ticks = durations.cast(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(ticks, {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[durations.type.unit])


def is_text(column: Column) -> bool:
    """Whether a column's type is text."""
    return column.type in (pa.string(), pa.large_string())


def factorize(values: pd.Series | Column) -> tuple[Indices, pa.Array]:
    """Each row's position among the distinct values, and those values as trimmed text, null for an empty one.

    Work that is done on the distinct values costs next to nothing, however many rows there are.
    """
    if isinstance(values, pd.Series) and values.dtype == object and isinstance(next(iter(values), ""), str | int):
        positions, found = pd.factorize(values.to_numpy())
        column = pa.array([*map(spell, found), None], pa.string())
        return np.where(positions < 0, len(found), positions), _trimmed(column)
    column = as_column(values)
    if (numbers := _serial_numbers(column)) is not None:
        present = np.zeros(int(numbers.max()) + 1, bool)
        present[numbers] = True
        return (np.cumsum(present, dtype=np.int32) - 1)[numbers], pa.array(np.flatnonzero(present)).cast(pa.string())
    if not pa.types.is_dictionary(column.type):
        hashable = is_text(column) or pa.types.is_primitive(column.type)
        column = pc.dictionary_encode(column if hashable else as_text(column))
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    positions = column.indices
    found = as_text(column.dictionary)
    if positions.null_count:
        positions = positions.cast(pa.int32()).fill_null(len(found))
        found = pa.concat_arrays([found, pa.nulls(1, found.type)])
    return positions.to_numpy(), _trimmed(found)


def _serial_numbers(column: Column) -> Indices | None:
    """The values of a long column of small, plain whole numbers, else None. Indexing by them beats hashing."""
    if len(column) < 10_000 or column.null_count:
        return None
    if is_text(column):
        if not all(pc.all(pc.ascii_is_decimal(part)).as_py() for part in (column[:100], column)):
            return None
        lengths = pc.binary_length(column)
        if pc.max(lengths).as_py() > 9 or pc.any(pc.and_(pc.starts_with(column, "0"), pc.greater(lengths, 1))).as_py():
            return None
        column = column.cast(pa.int32())
    elif not pa.types.is_integer(column.type):
        return None
    numbers = column.to_numpy()
    return numbers if numbers.min() >= 0 and numbers.max() < 10 * len(numbers) else None


def _trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim(text, " \t\r\n\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}")
    return pc.if_else(pc.binary_length(text).cast(pa.bool_()), text, pa.scalar(None, text.type))


def flags(column: Column) -> Mask:
    """A Boolean column as a mask, in which null is false."""
    return column.fill_null(False).to_numpy(zero_copy_only=False)
