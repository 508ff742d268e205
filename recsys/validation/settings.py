"""The `[checks]` table of the config."""

from pathlib import Path

from pydantic import Field

from recsys.settings import Settings


class CheckSettings(Settings):
    suites: tuple[Path, ...] = ()
    """Great Expectations suites of your own, as JSON files. One that has a shipped suite's name replaces it."""
    skip: tuple[str, ...] = ()
    """Shipped checks to leave out, by the name that a failure shows in brackets."""
    max_event_age_days: float = Field(14, gt=0)
    """The data is stale once its newest event is older. The default outlasts a holiday closure."""
    max_champion_age_days: float = Field(21, gt=0)
    """The champion is stale once it is older."""
    min_recent_volume: float = Field(0.2, ge=0, le=1)
    """The data is stale once recent days bring less than this share of the usual events."""
