"""A model as the gate and the report receive it, built in this process."""

from typing import NamedTuple

from planted import SEED, holdout_of, panel_of, training_of

from recsys.blending.panel import Panel
from recsys.blending.ranking.blend import RankingBlend
from recsys.blending.rating.blend import RatingBlend
from recsys.evaluation.evaluate import Evaluation, evaluate
from recsys.members import build
from recsys.members.contract import Ranker, Rater
from recsys.model.recommender import Recommender
from recsys.split import Holdouts, Split


class Challenger(NamedTuple):
    evaluation: Evaluation
    evaluated: Recommender
    refitted: Recommender


def challenger_of(dataset, names, strategy=None, repeats=False):
    methods, split = {name: build({"method": name}) for name in names}, Split(dataset, strategy)
    holdouts = [holdout_of(dataset, fold, methods, repeats) for fold in split.holdouts(Holdouts(1))]
    raters, rankers = ([name for name in names if isinstance(methods[name], kind)] for kind in (Rater, Ranker))
    rating = RatingBlend.fit(holdouts, raters, SEED) if dataset.rated else None
    ranking = RankingBlend.fit(holdouts, rankers, SEED)
    kept = [*(rating.members if rating else []), *ranking.members]
    test = holdout_of(dataset, split.test, methods, repeats)
    panels = (
        Panel(test.panel.training, {name: test.panel.members[name] for name in kept}),
        panel_of(training_of(dataset, repeats=repeats), {name: methods[name] for name in kept}),
    )
    models = (Recommender.assemble(dataset, panel, rating, ranking, {}) for panel in panels)
    return Challenger(evaluate(test, rating, ranking), *models)
