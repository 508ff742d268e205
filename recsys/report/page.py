"""The report of a retrain: one page that needs no script and no network."""

from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from recsys.core.results import BIASES, BLEND, TRENDING
from recsys.report import changes, groups, members
from recsys.report.examples import examples
from recsys.report.retrain import Retrain


class Figure(NamedTuple):
    """One of the few numbers under the verdict."""

    label: str
    value: str
    note: str


def render(retrain: Retrain) -> str:
    evaluation = retrain.evaluation
    pages = Environment(
        loader=PackageLoader("recsys.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("page.html").render(
        retrain=retrain,
        figures=list(_figures(retrain)),
        accuracy=list(members.accuracy(evaluation)),
        worth=list(members.worth(retrain)),
        likeness=list(members.likeness(evaluation)),
        activity=list(groups.activity(evaluation)),
        calibration=list(groups.calibration(evaluation)),
        drift=list(changes.drift(retrain.validation.profile, retrain.champion_profile)),
        history=list(changes.history(retrain)),
        examples=examples(retrain.model),
    )


def _figures(retrain: Retrain) -> Iterator[Figure]:
    metrics, training = retrain.evaluation.metrics, retrain.model.fitted.training
    blend = metrics[BLEND]
    if retrain.evaluation.rating:
        yield Figure("RMSE", f"{blend['rmse']:.4f}", f"plain biases score {metrics[BIASES]['rmse']:.4f}")
        yield Figure("90% intervals", f"{blend['interval_coverage']:.1%}", "of ratings fell inside")
    if ranking := retrain.evaluation.ranking:
        ndcg, hit_rate = f"ndcg_at_{ranking.k}", f"hit_rate_at_{ranking.k}"
        yield Figure(f"NDCG@{ranking.k}", f"{blend[ndcg]:.4f}", f"trending scores {metrics[TRENDING][ndcg]:.4f}")
        yield Figure("Hit rate", f"{blend[hit_rate]:.1%}", "of users liked a listed item")
        if not retrain.evaluation.rating:
            yield Figure("Coverage", f"{blend[f'catalogue_coverage_at_{ranking.k}']:.1%}", "of items were in some list")
    users, items = (training.history.sizes > 0).sum(), (training.item_sizes > 0).sum()
    yield Figure("Events", f"{retrain.validation.profile.events:,}", f"{users:,} users, {items:,} items")
