"""What a retrain logs to its MLflow run: the data, and a child run for each trial, each member and the blend."""

import time
from typing import Any

from recsys.core.dataset import Dataset
from recsys.core.results import BLEND
from recsys.data.summary import Reading
from recsys.members import describe
from recsys.pipeline import Ensemble
from recsys.tracking.runs import Run
from recsys.training.fitter import MemberFit
from recsys.training.tuning import Trial
from recsys.validation.checks import Validation


def record_data(run: Run, config: dict[str, Any], dataset: Dataset, reading: Reading, validation: Validation) -> None:
    """Log the settings, the data and its checks. `config` must already be free of passwords and users' ids."""
    run.log(params=config | {"fingerprint": dataset.fingerprint}, metrics={"events": len(dataset.events)})
    run.log_data(config["data"] or "sample", dataset.fingerprint)
    run.write("config.json", config)
    run.write("validation.json", validation.as_json() | {"data": reading.facts()})


def record_trials(run: Run, trials: list[Trial]) -> None:
    """Log a child run for each trial of the tuning."""
    for trial in trials:
        run.child(f"{trial.member} trial {trial.number}", "trial", *trial.outcome).log(trial.settings, trial.metrics)


class MemberRuns:
    """A child run for each member. It is logged when the member is trained, and gets the test's metrics later."""

    def __init__(self, parent: Run) -> None:
        self.parent = parent
        self._logged: dict[str, tuple[Run, MemberFit]] = {}

    def record_fit(self, name: str, fit: MemberFit) -> None:
        """Log a member's settings, cost and learning curves."""
        child = self.parent.child(name, "member", *fit.outcome)
        child.log(describe(fit.method), fit.cost_metrics(), fit.stats.curves if fit.stats else {})
        self._logged[name] = child, fit

    def record_test(self, ensemble: Ensemble) -> None:
        """Add the test's metrics, and log the members that were cached, were missed, or failed only in the refit."""
        for name, fit in ensemble.trained.fits.items():
            if name not in self._logged or self._logged[name][1].outcome.error != fit.outcome.error:
                self.record_fit(name, fit)
            self._logged[name][0].log(metrics=ensemble.evaluation.metrics.get(name, {}))


def record_blend(run: Run, ensemble: Ensemble) -> None:
    """Log the blends' forms, weights and metrics: on the retrain's own run, and on a child beside the members'."""
    summaries = {objective: blend.summary for objective, blend in ensemble.blends._asdict().items() if blend}
    weights = {objective: {key: one[key] for key in ("form", "weights")} for objective, one in summaries.items()}
    now = time.time()
    for target in (run, run.child(BLEND, "blend", now, now)):
        target.log({BLEND: weights}, ensemble.metrics()[BLEND])
    run.write("blend.json", summaries)
