"""How a table of events was read. It is stored with a model, so that the next retrain reads its data the same way."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    """What reading a table decided. It holds names of columns and formats, and no ids.

    The delimiter and the file's type are not here: they leave no doubt, and do not change the events.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    columns: dict[str, str]
    """The name of the column for each role that has one."""
    positions: dict[str, int]
    """The position of the same columns, from 1. They count where a table has no header."""
    width: int
    """The number of columns."""
    headed: bool
    """Whether the first row named the columns."""
    time_parts: list[str] = []
    """Further columns that complete the time, such as the time of day beside a date."""
    time_formats: list[str] = []
    """The units and notations of the times, such as `milliseconds` or `day-first dates`."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February; None if no date had that form."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark; None if no number showed it."""
    encoding: str | None = None
    """The encoding of a text file."""
    sheet: str | None = None
    """The sheet of a workbook."""
    scale: tuple[float, float] | None = None
    """The lowest and the highest rating."""
    unrated: list[float] = []
    """The values in the rating column that stand for no rating."""
    rating_is_count: bool = False
    """Whether the rating column held counts, such as plays."""
