"""What a retrain starts from: its data, checked, and the champion that it may replace."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from recsys.config import Config
from recsys.core.dataset import Dataset
from recsys.data.io.write import write_table
from recsys.data.read import read_dataset
from recsys.data.reading import Reading
from recsys.data.synthetic import sample
from recsys.erasure.forgotten import Forgotten
from recsys.errors import RecsysError
from recsys.system.home import folder
from recsys.system.secrets import redact
from recsys.tracking.packaging import unpack
from recsys.tracking.registry import Champion, Registry, find_champion
from recsys.tracking.version import Version
from recsys.training.fitter import Fitter
from recsys.training.jobs import Runner
from recsys.training.plan import Plan, afford, wish
from recsys.training.split import Split
from recsys.training.store import Store, code_version, key_of
from recsys.validation import checks
from recsys.validation.checks import Validation
from recsys.validation.staleness import staleness

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intake:
    config: Config
    accept_change: bool
    champion: Champion | None
    dataset: Dataset
    reading: Reading
    read_at: datetime

    @property
    def source(self) -> str | None:
        """None for the sample."""
        return self.config.data and redact(self.config.data)

    @property
    def registry(self) -> Registry:
        return Registry(self.config.model)

    @property
    def rival(self) -> Champion | None:
        """The champion, unless it learned from the sample and this is real data, which replaces it unopposed."""
        return self.champion if self.champion and (self.champion.lineage.source or not self.source) else None

    @property
    def key(self) -> str:
        """The same for two retrains that would give the same model."""
        settings = self.config.recipe.model_dump(mode="json"), self.config.budgets.model_dump()
        return key_of(self.dataset.fingerprint, settings, code_version())

    @property
    def refusal_key(self) -> str:
        """The same for two that would also be refused alike."""
        return key_of(self.key, self.config.gate.model_dump())

    @property
    def tuned(self) -> dict[str, dict[str, Any]]:
        """What earlier tuning found. Another preset or split, or other data, would want other settings."""
        if not self.rival or self.accept_change:
            return {}
        earlier = self.rival.lineage
        if (earlier.recipe.preset, earlier.recipe.split) != (self.config.preset, self.config.split):
            return {}
        methods = {name: own.get("method") for name, own in self.config.member.items()}
        before = {name: own.get("method") for name, own in earlier.recipe.member.items()}
        return {name: found for name, found in earlier.tuned.items() if methods.get(name) == before.get(name)}


def read(config: Config, accept_change: bool = False, scheduled: bool = False) -> Intake:
    """With no data named, repeat the champion's source and settings; with no champion either, use the sample."""
    champion, read_at = find_champion(config.model, accept_change), datetime.now(UTC)
    if champion and not config.data:
        config = config.repeating(champion.lineage.settings)
    if scheduled and not config.data:
        raise RecsysError("The sample is never retrained on a schedule. Name your data with `recsys init DATA`.")
    log.info("Reading %s", redact(config.data or "the generated sample, since no data was named"))
    forgotten = Forgotten.load().including(config.input.exclude_users)
    sources = config.data or sample(), config.item_features, config.user_features
    remembered = champion.lineage.data_schema if champion and champion.lineage.source and config.data else None
    dataset, reading = read_dataset(*sources, config.input, remembered, forgotten.holds)
    if len(reading.set_aside):
        path = folder("set-aside") / f"{config.model}.csv"
        write_table([reading.set_aside], str(path), config.model)
        log.warning("The rows that were set aside are listed in %s", path)
    return Intake(config, accept_change, champion, dataset, reading, read_at)


def validate(intake: Intake) -> Validation:
    log.info("Validating")
    earlier = intake.rival.lineage.profile if intake.rival else None
    validation = checks.validate(intake.dataset, intake.reading, intake.config.checks, earlier)
    for warning in validation.warnings:
        log.warning("%s", warning)
    return validation


def stale(intake: Intake, validation: Validation) -> list[str]:
    trained_at = intake.champion.version.created if intake.champion else intake.read_at
    return staleness(validation.profile, trained_at, intake.read_at, intake.config.checks)


def already_trained(intake: Intake) -> Version | None:
    """The version that these data and settings already gave, unless there is a reason to judge them again."""
    if not intake.champion:
        return None
    if intake.accept_change:
        candidates = [] if intake.registry.hold() else [intake.champion.version]
    else:
        candidates = [intake.champion.version, *intake.registry.versions()[:1]]
    for version in candidates:
        if version.tags.get("key") in (intake.key, intake.refusal_key):
            with suppress(RecsysError):  # if its files are damaged, it is made again
                unpack(version.folder())
                return version
    return None


def split(intake: Intake, store: Store, runner: Runner) -> Fitter:
    config = intake.config
    folds = Split(intake.dataset, config.split, config.test_size)
    log.info("Holding out %s events for the test, by a %s split", f"{folds.test.held_out.sum():,}", folds.strategy)
    return Fitter(folds, config.recipe, config.resources, store, runner)


def plan(intake: Intake, fitter: Fitter) -> Plan:
    wished = wish(fitter.recipe, fitter.shape, fitter.split.strategy, intake.tuned)
    planned = afford(wished, fitter.shape, fitter.budget)
    for name, note in planned.notes.items():
        log.info("  %s is %s", name, note)
    return planned
