"""Fitting members on folds, and never the same one twice."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recsys.arrays import load_arrays, save_arrays
from recsys.config import Recipe, Resources
from recsys.members import describe
from recsys.members.contract import Member, Method
from recsys.members.inputs import Training
from recsys.system import machine
from recsys.training import jobs
from recsys.training.child import FACTS
from recsys.training.jobs import Job, Outcome, Runner
from recsys.training.plan import Budget, footprint
from recsys.training.split import Fold, Split
from recsys.training.store import Store, entry_key

log = logging.getLogger(__name__)

JOB_SECONDS = 12  # quicker fits of one member share a process, which takes about a second to start
DASK_JOBS = 256  # at a time; the scheduler queues them by its workers' threads

Work = Mapping[str, tuple[Method, Sequence[Fold]]]
Listener = Callable[[str, Outcome], None]  # is given a member's name


@dataclass
class Fitter:
    split: Split
    recipe: Recipe
    resources: Resources
    store: Store
    runner: Runner = jobs.run
    _folds: dict[Fold, tuple[str, Training]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.shape = self.training(self.split.test).shape
        self.budget = Budget.of(self.resources, self.shape)

    def training(self, fold: Fold) -> Training:
        return self._stored(fold)[1]

    def fit(self, work: Work, ended: Listener | None = None) -> dict[str, Outcome]:
        """Fit each member on its folds, and call `ended` as soon as the last fit of each is over.

        Returns the outcome by member. One whose fits were all in the store already has none.
        """
        missing = {
            name: (method, [fold for fold in folds if not self.store.find(self._unit(method, fold))])
            for name, (method, folds) in work.items()
        }
        queue = self._jobs(missing)
        capacity = (DASK_JOBS, math.inf) if self.resources.dask else (machine.cores(), self.budget.memory)
        outcomes: dict[str, Outcome] = {}
        unfinished = Counter(job.member for job in queue)
        for done, (job, outcome) in enumerate(jobs.run_all(queue, self.runner, *capacity), 1):
            ending = f"failed: {outcome.error}" if outcome.error else f"took {outcome.ended - outcome.started:.1f} s"
            log.info("  [%d/%d] %s %s", done, len(queue), job.label, ending)
            earlier = outcomes.get(job.member, outcome)
            outcomes[job.member] = Outcome(
                min(earlier.started, outcome.started), outcome.ended, earlier.error or outcome.error
            )
            unfinished[job.member] -= 1
            if ended and not unfinished[job.member]:
                ended(job.member, outcomes[job.member])
        return outcomes

    def member(self, method: Method, fold: Fold) -> Member:
        return Member(method, load_arrays(self.store.open(self._unit(method, fold))))

    def facts(self, method: Method, fold: Fold) -> dict[str, Any]:
        """What a fit took, and its curves."""
        return json.loads((self.store.open(self._unit(method, fold)) / FACTS).read_text())

    def _unit(self, method: Method, fold: Fold) -> str:
        return entry_key(self._stored(fold)[0], describe(method), self.recipe.seed)

    def _stored(self, fold: Fold) -> tuple[str, Training]:
        if fold not in self._folds:
            dataset, recipe = self.split.dataset, self.recipe
            rows = hashlib.sha256(np.packbits(fold.fit).data).hexdigest()
            key = entry_key(dataset.fingerprint, rows, recipe.repeats, recipe.liked_from)
            if not self.store.find(key):
                events = dataset.events if fold.fit.all() else dataset.events[fold.fit]
                features = dataset.user_features, dataset.item_features
                with self.store.writing(key) as folder:
                    save_arrays(folder, Training.of(events, *features, recipe.repeats, recipe.liked_from).arrays())
            self._folds[fold] = key, Training.from_arrays(load_arrays(self.store.open(key)))
        return self._folds[fold]

    def _jobs(self, work: Work) -> list[Job]:
        total = sum(self._seconds(method) * len(folds) for method, folds in work.values())
        queue = []
        for name, (method, folds) in work.items():
            size = max(1, int(JOB_SECONDS / self._seconds(method)))
            queue += [self._job(name, method, folds[n : n + size], total) for n in range(0, len(folds), size)]
        return queue

    def _job(self, name: str, method: Method, folds: Sequence[Fold], total_seconds: float) -> Job:
        seconds, memory = self._seconds(method) * len(folds), footprint(method, self.shape)
        limit = self.resources.timeout_minutes
        return Job(
            label=f"{name} on {folds[0].name if len(folds) == 1 else f'{len(folds)} folds'}",
            member=name,
            method=describe(method),
            seed=self.recipe.seed,
            store=self.store.url,
            units={self._stored(fold)[0]: self._unit(method, fold) for fold in folds},
            seconds=seconds,
            memory=memory,
            timeout=60 * limit * len(folds) if limit else 600 + 20 * seconds,
            threads=self._threads(seconds, memory, total_seconds) if method.threaded else 1,
        )

    def _threads(self, seconds: float, memory: float, total_seconds: float) -> int:
        """A long job gets as large a share of the cores as it has of the work or the memory.

        So it has more than one only where the other jobs could not keep the rest busy meanwhile.
        """
        if self.resources.dask or seconds <= JOB_SECONDS / 4:
            return 1
        share, cores = max(seconds / total_seconds, memory / self.budget.memory), machine.cores()
        return min(max(round(share * cores + 0.2), 1), cores)  # 1.3 cores' worth already gets a second

    def _seconds(self, method: Method) -> float:
        return max(method.cost(self.shape).seconds, 0.01)
