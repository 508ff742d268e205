"""Fitting a recommender with no Prefect or MLflow."""

from tempfile import TemporaryDirectory
from typing import Any

from recsys.config import Config, Recipe, checked
from recsys.core.results import BLEND
from recsys.data.io.sources import Source
from recsys.data.read import read_dataset
from recsys.errors import RecsysError
from recsys.evaluation.evaluate import evaluate
from recsys.model.recommender import Recommender
from recsys.training.fitter import Fitter
from recsys.training.plan import afford, wish
from recsys.training.split import Split
from recsys.training.stages import assemble, refit, stack, train
from recsys.training.store import Store
from recsys.training.tuning import tune
from recsys.validation.checks import validate


def fit(
    events: Source, *, item_features: Source | None = None, user_features: Source | None = None, **settings: Any
) -> Recommender:
    """Train and blend as a retrain does. `settings` are those of the config that shape a model, such as `preset`.

    The model's `about` has how the `data` was read, the test's `metrics`, the same for each of the `members`, and
    `notes` on any member that was scaled down, was left out or failed.
    """
    config = checked(Config, settings, "the call")
    _require_usable(config)
    dataset, reading = read_dataset(events, item_features, user_features, config.input)
    validate(dataset, reading, config.checks).require()
    split = Split(dataset, config.split, config.test_size)
    with TemporaryDirectory() as store:  # the model's arrays stay mapped when their files are gone
        fitter = Fitter(split, config.recipe, config.resources, Store(store))
        plan = afford(wish(config.recipe, fitter.shape, split.strategy, {}), fitter.shape, fitter.budget)
        trained = train(fitter, tune(fitter, plan).plan)
        trained, blends = refit(trained, stack(trained))
        metrics = dict(evaluate(trained.test(), *blends).metrics)
        notes = plan.notes | trained.failures
        about = {"data": reading.facts(), "metrics": metrics.pop(BLEND), "members": metrics, "notes": notes}
        return assemble(trained, blends, split.final, about)


def _require_usable(config: Config) -> None:
    unused = config.model_fields_set - {*Recipe.model_fields, "input", "checks", "resources"}
    unused |= {f"resources.{name}" for name in config.resources.model_fields_set & {"dask", "store", "store_gb"}}
    if unused:
        raise RecsysError(f"`recsys.fit` has no use for {', '.join(sorted(unused))}. Drop it, or run `recsys retrain`.")
