"""A model as the gate and the report receive it, built in this process."""

from typing import NamedTuple

from planted import SEED, fit_members, holdout_of, training_of

from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.blend import RankingBlend
from recsys.blending.rating.blend import RatingBlend
from recsys.evaluation.evaluate import Evaluation, evaluate
from recsys.members import build
from recsys.members.contract import Ranker, Rater
from recsys.model.recommender import Recommender
from recsys.training.split import Holdouts, Split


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
    fitted_sets = (
        FittedMembers(test.fitted.training, {name: test.fitted.members[name] for name in kept}),
        fit_members(training_of(dataset, repeats=repeats), {name: methods[name] for name in kept}),
    )
    models = (Recommender.assemble(dataset, fitted, rating, ranking, {}) for fitted in fitted_sets)
    return Challenger(evaluate(test, rating, ranking), *models)
