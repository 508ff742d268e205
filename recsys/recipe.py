"""The settings that decide which model a data set gives."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from recsys.presets import Preset
from recsys.settings import Settings

Strategy = Literal["time", "last", "random"]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]


def _share_or_duration(value: Any) -> Any:
    """Pydantic would take a number that is no share for seconds, and reads durations in ISO 8601 (`P7D`)."""
    if isinstance(value, str) and (words := re.fullmatch(r"(\d+) *(hour|day|week)s?", value)):
        return timedelta(**{f"{words[2]}s": int(words[1])})
    if isinstance(value, timedelta) or str(value).startswith("P") or (isinstance(value, float) and 0 < value <= 0.5):
        return value
    raise ValueError('give a share above 0 and up to 0.5, or a duration such as "7 days"')


class Recipe(Settings):
    preset: Preset = "default"
    """`fast` has what earns its time on large data; `best` has every member that fits, and tuning."""

    members: Annotated[list[Name], Field(min_length=1)] | None = None
    """Train these members instead of the preset's."""

    member: dict[Name, dict[str, Any]] = {}
    """A table of settings for each member. A name of your own needs a `method`, and adds a member."""

    split: Strategy | None = None
    """Which rows are held out. By default `time` where there are timestamps, else `random`."""

    test_size: Annotated[float | timedelta, BeforeValidator(_share_or_duration)] = 0.1
    """The test's share of the rows or, under a time split, a duration such as `"7 days"`."""

    repeats: bool = False
    """Let lists hold items that the user already has. It governs labels, metrics and scoring together."""

    liked_from: float | None = None
    """The lowest rating that counts as liking an item. By default, the top third of the scale."""

    tuning_minutes: float | None = Field(None, ge=0)
    """The time to spend on tuning members. By default 5 under `best`, else none."""

    seed: int = Field(0, ge=0, lt=2**31)
    """The same data, config and seed give the same model."""
