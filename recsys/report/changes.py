"""Charts of change over time: in the data, and from version to version."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from recsys.core.events import DAY
from recsys.core.results import BLEND
from recsys.report.charts import Axis, Chart, Mark, Plot, Row, Rows, Series, Tone
from recsys.report.retrain import Retrain, Version
from recsys.validation.profile import Profile, Ratings, Times

LEGEND: dict[Tone, str] = {"main": "today's data", "reference": "the champion's data"}
MAX_BINS = 11
MAX_TICKS = 8


def drift(today: Profile, champion: Profile | None) -> Iterator[Chart]:
    profiles: dict[Tone, Profile] = {"main": today, "reference": champion} if champion else {"main": today}
    if times := {tone: profile.times for tone, profile in profiles.items() if profile.times}:
        yield _growth(times)
    else:
        rows = [Row(LEGEND[tone], [Mark(one.events, tone)], [f"{one.events:,}"]) for tone, one in profiles.items()]
        yield Rows("Volume", "The data has no timestamps.", ["Events"], rows, bars=True, label=_count)
    if ratings := {tone: profile.ratings for tone, profile in profiles.items() if profile.ratings}:
        yield _distribution(ratings)


def _growth(times: dict[Tone, Times]) -> Plot:
    series = []
    for tone, one in times.items():
        total = one.events_since[0]
        points = [(mark, total - since) for mark, since in zip(one.marks, one.events_since, strict=True)]
        series.append(Series([point for point in points if point[0] >= one.start] + [(one.newest, total)], tone))
    moments, counts = zip(*(point for one in series for point in one.points), strict=True)
    first, last = min(moments), max(*moments, min(moments) + 1)
    ticks = {float(moment): _date(moment, last - first) for moment in np.linspace(first, last, 4)}
    x, y = Axis(first, last, ticks), Axis.over([0, *counts], _count)
    return Plot("Volume", "The events so far, by date.", x, y, series, {tone: LEGEND[tone] for tone in times})


def _date(seconds: float, span: float) -> str:
    form = "%b %Y" if span > 180 * DAY else "%d %b" if span > 5 * DAY else "%a %H:%M"
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def _count(count: float) -> str:
    return next((f"{count / size:g}{unit}" for size, unit in ((1e6, "M"), (1e3, "k")) if count >= size), f"{count:g}")


def _distribution(ratings: dict[Tone, Ratings]) -> Rows:
    """From the stored percentiles, so each share is good to a point."""
    starts = np.unique([one.percentiles for one in ratings.values()])
    binned = len(starts) > MAX_BINS
    if binned:
        starts = np.linspace(starts[0], starts[-1], MAX_BINS - 1, endpoint=False)
    shares = {
        tone: np.bincount(np.searchsorted(starts, one.percentiles, "right") - 1, minlength=len(starts))
        / len(one.percentiles)
        for tone, one in ratings.items()
    }
    rows = [
        Row(
            f"{'from ' * binned}{start:.4g}",
            [Mark(share[n], tone) for tone, share in shares.items()],
            [f"{share[n]:.0%}" for share in shares.values()],
        )
        for n, start in enumerate(starts)
    ]
    columns = ["Today" if tone == "main" else "Champion" for tone in ratings]
    legend = {tone: LEGEND[tone] for tone in ratings}
    return Rows("Ratings", "The share of each.", columns, rows[::-1], bars=True, label="{:.0%}".format, legend=legend)


def history(retrain: Retrain) -> Iterator[Chart]:
    today = Version(retrain.version, retrain.verdict.promote, retrain.evaluation.metrics[BLEND])
    versions = sorted({one.number: one for one in (*retrain.history, today)}.values())
    k = retrain.evaluation.ranking.k if retrain.evaluation.ranking else 0
    for title, metric, caption in (("RMSE", "rmse", "Lower"), (f"NDCG@{k}", f"ndcg_at_{k}", "Higher")):
        if len(measured := [version for version in versions if metric in version.metrics]) < 2:
            continue
        promoted, refused = (
            [(one.number, one.metrics[metric]) for one in measured if one.promoted == side] for side in (True, False)
        )
        stride = len(measured) // MAX_TICKS + 1
        ticks = {float(one.number): f"v{one.number}" for one in measured[::-stride]}  # today's always has one
        yield Plot(
            f"{title} by version",
            f"{caption} is better. Each was measured on the test of its own day.",
            Axis(measured[0].number - 0.3, measured[-1].number + 0.3, ticks),
            Axis.over(one.metrics[metric] for one in measured),
            [Series(promoted, "main", dots=True), Series(refused, "reference", line=False, dots=True)],
            {"main": "promoted", "reference": "refused"} if refused else {"main": "promoted"},
        )
