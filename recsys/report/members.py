"""Charts of the members: how accurate each is, what it adds and costs, and how alike they are."""

from collections.abc import Iterator

import numpy as np

from recsys.core.results import BIASES, BLEND, TRENDING
from recsys.evaluation.bootstrap import interval
from recsys.evaluation.evaluate import Evaluation, ListTest, RatingTest
from recsys.report.charts import Chart, Grid, Mark, Row, Rows, Tone
from recsys.report.retrain import Retrain

TONES: dict[str, Tone] = {BLEND: "main", BIASES: "reference", TRENDING: "reference"}


def accuracy(evaluation: Evaluation) -> Iterator[Chart]:
    if rating := evaluation.rating:
        caption = f"Lower is better. {len(rating.truth):,} ratings by {len(rating.per_user(BLEND)):,} users."
        yield _against_blend(rating, list(rating.predictions), "Predicted ratings", caption, "RMSE")
    if ranking := evaluation.ranking:
        caption = f"Higher is better. {len(ranking.users):,} users, each ranked over the whole catalogue."
        yield _against_blend(ranking, list(ranking.lists), "Lists", caption, f"NDCG@{ranking.k}")


def _against_blend(test: RatingTest | ListTest, names: list[str], title: str, caption: str, metric: str) -> Rows:
    tallies = {name: test.per_user(name) for name in names}
    blend, resampled = tallies[BLEND].value, tallies[BLEND].resampled()
    rows = []
    for name, tally in sorted(tallies.items(), key=lambda one: one[1].value, reverse=isinstance(test, ListTest)):
        whisker = None if name == BLEND else interval(blend + tally.resampled() - resampled)
        gap = f"{tally.value / blend - 1:+z.1%}" if blend and name != BLEND else ""
        mark = Mark(tally.value, TONES.get(name, "plain"), whisker)
        rows.append(Row(name, [mark], [f"{tally.value:.4f}", gap], "reference" * (mark.tone == "reference")))
    return Rows(title, caption, [metric, "vs blend"], rows, rule=blend)


def worth(retrain: Retrain) -> Iterator[Chart]:
    for title, metric, blend in (
        ("Predicted ratings", "RMSE", retrain.model.rating),
        ("Lists", "NDCG", retrain.model.ranking),
    ):
        if blend is None:
            continue
        added, rows = blend.summary["contribution"], []
        tried = [name for name in retrain.fits if name in added or name in blend.summary["validation"]]
        for name in sorted(tried, key=lambda name: (name not in blend.members, -added.get(name, 0))):
            fit, kept = retrain.fits[name], name in blend.members
            marks = [Mark(added[name], "main" if kept else "plain")] if name in added else []
            figures = [f"{added[name]:+z.4f}" if marks else "", f"{fit['seconds']:,.1f} s", _size(fit["peak_memory"])]
            rows.append(Row(name, marks, figures, "" if kept else "left out"))
        if rows:
            caption = f"How much validation {metric} worsens without each. The chosen form is {blend.summary['form']}."
            yield Rows(title, caption, ["Adds", "Fit", "Memory"], rows, rule=0, bars=True)


def _size(size: float) -> str:
    return f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.0f} MB"


def likeness(evaluation: Evaluation) -> Iterator[Chart]:
    results = {}
    if rating := evaluation.rating:
        caption = "The correlation of errors on the test's ratings."
        results["Predicted ratings", caption] = {name: rating.errors(name) for name in rating.predictions}
    if ranking := evaluation.ranking:
        caption = "The correlation of NDCG over users: whether two members suit the same people."
        results["Lists", caption] = {name: ranking.ndcg(name) for name in ranking.lists}
    for (title, caption), columns in results.items():
        varying = {name: column for name, column in columns.items() if name not in TONES and np.ptp(column)}
        if len(varying) > 1:
            yield Grid(title, caption, list(varying), np.corrcoef(list(varying.values())))
