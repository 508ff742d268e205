"""Noticing a dead export, which otherwise looks like the same data again for ever."""

from datetime import datetime
from statistics import fmean, median

from recsys.config import CheckSettings
from recsys.core.events import DAY
from recsys.validation.profile import Profile, day

RECENT_DAYS = 5
MIN_USUAL_DAYS, MAX_USUAL_DAYS = 10, 28
MIN_USUAL_VOLUME = 20  # events a day


def staleness(profile: Profile, trained_at: datetime, now: datetime, settings: CheckSettings) -> list[str]:
    """A sentence for each way in which the data or the champion is stale."""
    reasons = []
    if profile.times:
        age = (now.timestamp() - profile.times.newest) / DAY
        if age > settings.max_event_age_days:
            reasons.append(
                f"The newest event, of {day(profile.times.newest)}, is {age:,.1f} days old, and "
                f"checks.max_event_age_days is {settings.max_event_age_days:g}. See whether the export still runs."
            )
        reasons += _collapse(profile.times.daily, settings.min_recent_volume)
    age = (now.timestamp() - trained_at.timestamp()) / DAY
    if age > settings.max_champion_age_days:
        reasons.append(
            f"The champion is {age:,.1f} days old, and checks.max_champion_age_days is "
            f"{settings.max_champion_age_days:g}. See the last runs' verdicts in `recsys status`."
        )
    return reasons


def _collapse(daily: list[int], min_share: float) -> list[str]:
    """A sentence if the volume has collapsed. Only days with events count, so that closures raise no alarm."""
    whole = daily[:-1]  # the newest day may have only begun
    recent, usual = whole[-RECENT_DAYS:], whole[:-RECENT_DAYS][-MAX_USUAL_DAYS:]
    if len(usual) < MIN_USUAL_DAYS or median(usual) < MIN_USUAL_VOLUME or fmean(recent) >= min_share * median(usual):
        return []
    return [
        f"Volume has collapsed: recent days brought {fmean(recent):,.0f} events each, against the usual "
        f"{median(usual):,.0f}. See whether the export is complete, or lower checks.min_recent_volume."
    ]
