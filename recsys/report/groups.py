"""Charts of the blend for parts of the test: by activity, and by how sure it was."""

from collections.abc import Callable, Iterator

import numpy as np

from recsys.arrays import Array
from recsys.core.metrics import hits
from recsys.core.results import BIASES, BLEND, TRENDING
from recsys.evaluation.bootstrap import PerUserMetric, interval
from recsys.evaluation.evaluate import Evaluation, ListTest, RatingTest, by_activity
from recsys.report.charts import Chart, Mark, Row, Rows, Tone

COVERAGE = 0.9
ITEM_GROUPS = {"light": "rare", "heavy": "popular"}

Groups = dict[tuple[str, str], Array]  # masks, by label and note


def activity(evaluation: Evaluation) -> Iterator[Chart]:
    if rating := evaluation.rating:

        def rmse(name: str, rows: Array) -> float:
            return rating.overall(name, rows)["rmse"]

        yield _versus("RMSE by user", "Lower is better.", _user_groups(rating.user_sizes), rmse, BIASES, "Ratings")
        yield _versus("RMSE by item", "Lower is better.", _item_groups(rating.item_sizes), rmse, BIASES, "Ratings")
    if ranking := evaluation.ranking:
        groups, found = _user_groups(ranking.user_sizes), {name: _found(ranking, name) for name in (BLEND, TRENDING)}
        title, caption = f"NDCG@{ranking.k} by user", "Higher is better."
        yield _versus(title, caption, groups, lambda name, rows: ranking.ndcg(name)[rows].mean(), TRENDING, "Users")
        groups = _item_groups(ranking.item_sizes[ranking.relevant.indices])
        title, caption = f"Recall@{ranking.k} by item", "The share of liked items that were in the user's list."
        yield _versus(title, caption, groups, lambda name, rows: found[name][rows].mean(), TRENDING, "Likes")


def _user_groups(sizes: Array) -> Groups:
    return {(name, _span(sizes[rows])): rows for name, rows in by_activity(sizes).items()}


def _item_groups(sizes: Array) -> Groups:
    return {(ITEM_GROUPS.get(name, name), note): rows for (name, note), rows in _user_groups(sizes).items()}


def _span(sizes: Array) -> str:
    return "–".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()})) if sizes.any() else ""


def _found(test: ListTest, name: str) -> Array:
    """Whether each wanted item was listed."""
    lists, (row, rank) = test.lists[name], hits(test.lists[name], test.relevant, test.k)
    wanted_row, wanted_item = test.relevant.nonzero()
    width = np.int64(test.relevant.shape[1])
    return np.isin(wanted_row * width + wanted_item, row * width + lists.item[lists.indptr[row] + rank - 1])


def _versus(
    title: str, caption: str, groups: Groups, measure: Callable[[str, Array], float], baseline: str, unit: str
) -> Rows:
    rows = []
    for (label, note), members in groups.items():
        ours, theirs = measure(BLEND, members), measure(baseline, members)
        marks = [Mark(theirs, "reference"), Mark(ours, "main")]
        rows.append(Row(label, marks, [f"{ours:.3f}", f"{theirs:.3f}", f"{members.sum():,}"], note))
    legend: dict[Tone, str] = {"main": BLEND, "reference": baseline}
    return Rows(title, caption, [BLEND.title(), baseline.title(), unit], rows, legend=legend)


def calibration(evaluation: Evaluation) -> Iterator[Chart]:
    if not (rating := evaluation.rating):
        return
    lower, upper = rating.intervals[BLEND]
    width = (upper - lower).round(3)
    quarter = np.searchsorted(np.quantile(width, [0.25, 0.5, 0.75]), width)
    labels = enumerate(["narrowest", "narrow", "wide", "widest"])
    by_width = {(label, ""): quarter == n for n, label in labels if (quarter == n).any()}
    yield _coverage(
        "By the interval's width", "Narrow intervals should be as trustworthy as wide ones.", rating, by_width
    )
    yield _coverage("By user", "Intervals should widen where less is known.", rating, _user_groups(rating.user_sizes))


def _coverage(title: str, caption: str, test: RatingTest, groups: Groups) -> Rows:
    rows = []
    for (label, note), members in groups.items():
        covered = PerUserMetric.of(test.truth.user[members], test.covered(BLEND)[members])
        figures = [f"{covered.value:.1%}", f"{test.overall(BLEND, members)['interval_width']:.2f}"]
        rows.append(Row(label, [Mark(covered.value, "main", interval(covered.resampled()))], figures, note))
    return Rows(title, caption, ["Covered", "Width"], rows, rule=COVERAGE, label=lambda share: f"{100 * share:.4g}%")
