from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from recsys.config import CheckSettings
from recsys.data.read import read_dataset
from recsys.validation.profile import profile
from recsys.validation.staleness import staleness

MONDAY = datetime(2024, 1, 1, tzinfo=UTC)


def reasons(daily, today, trained=None, timed=True, **settings):
    """`daily` gives the number of events on each day from a Monday; other days are counted from it too."""
    day = np.repeat(np.arange(len(daily)), daily)
    table = pd.DataFrame({"user_id": np.arange(len(day)), "item_id": np.arange(len(day)) % 7})
    table = table.assign(timestamp=int(MONDAY.timestamp()) + day * 86_400) if timed else table
    trained_at, now = (MONDAY + timedelta(days) for days in (today if trained is None else trained, today))
    return staleness(profile(*read_dataset(table)), trained_at, now, CheckSettings(**settings))


def test_closed_saturdays_a_twelve_day_gap_and_a_day_just_begun_raise_no_alarm():
    weeks = [100, 100, 100, 100, 100, 0, 40] * 3
    days = weeks + [0] * 12 + [1] + weeks
    for today in range(19, 43):
        latest = np.flatnonzero(days[:today]).max()
        assert reasons(days[:today], today, trained=int(latest) + 1) == []


def test_a_dead_export_is_stale_after_the_limit():
    assert reasons([50] * 10, today=23) == []
    (reason,) = reasons([50] * 10, today=24)
    assert "of 2024-01-10, is 15.0 days old" in reason
    assert len(reasons([50] * 10, today=12, max_event_age_days=2)) == 1


def test_an_old_champion_is_stale_even_without_timestamps():
    (reason,) = reasons([50], today=22, trained=0, timed=False)
    assert "champion is 22.0 days old" in reason
    assert reasons([50], today=22, trained=0, timed=False, max_champion_age_days=30) == []


def test_a_trickle_is_a_collapse_but_a_slow_season_is_not():
    (reason,) = reasons([100] * 30 + [5] * 6, today=36)
    assert "5 events each, against the usual 100" in reason
    assert reasons([100] * 30 + [35] * 6, today=36) == []
    assert len(reasons([100] * 30 + [35] * 6, today=36, min_recent_volume=0.5)) == 1
