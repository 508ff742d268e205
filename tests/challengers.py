"""A model as the gate and the report receive it, from the pipeline, with every fit done in this process."""

from tempfile import TemporaryDirectory
from typing import NamedTuple

from planted import SEED

from recsys import pipeline
from recsys.config import Recipe, Resources
from recsys.evaluation.evaluate import Evaluation
from recsys.members import describe, method_class
from recsys.model.recommender import Recommender
from recsys.training.fitter import Fitter
from recsys.training.jobs import run_in_process
from recsys.training.split import Split
from recsys.training.store import Store


class Challenger(NamedTuple):
    evaluation: Evaluation
    evaluated: Recommender
    refitted: Recommender


def challenger_of(dataset, names, strategy=None, repeats=False, methods=None):
    """The members have their methods' default settings, whatever a preset would give them. There may be none."""
    defaults = {name: describe(method_class((methods or {}).get(name, name))()) for name in names}
    recipe = Recipe(preset="fast", members=list(names) or None, member=defaults, repeats=repeats, seed=SEED)
    with TemporaryDirectory() as store:
        fitter = Fitter(Split(dataset, strategy), recipe, Resources(), Store(store), run_in_process)
        ensemble = pipeline.build(fitter) if names else _without_members(fitter)
        assert not ensemble.trained.failures
        evaluated = pipeline.assemble(fitter, ensemble, fitter.split.test)
        return Challenger(ensemble.evaluation, evaluated, pipeline.assemble(fitter, ensemble, fitter.split.final))


def _without_members(fitter):
    plan = pipeline.plan(fitter, {})
    trained = pipeline.Trained(plan.without(plan.methods), {})
    blends = pipeline.stack(fitter, trained)
    return pipeline.Ensemble(trained, blends, pipeline.evaluate(fitter, trained, blends), {})
