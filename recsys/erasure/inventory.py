"""Where users' data may lie: the packaged models and the runs that belong to this home."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Self

from recsys.config import Config
from recsys.erasure.files import Files, LocalFiles, files_at
from recsys.erasure.models import OWN_FOLDER
from recsys.system.home import home
from recsys.tracking.client import client, every_page
from recsys.tracking.embedded import is_embedded, is_empty
from recsys.tracking.runs import MODEL, RETRAINS
from recsys.tracking.version import Version

_ALL_RUNS = 3  # MLflow's ViewType.ALL. A deleted run keeps its files.


@dataclass
class Inventory:
    models: dict[Files, list[Version]] = field(default_factory=lambda: defaultdict(list))  # with the versions there
    run_folders: set[Files] = field(default_factory=set)
    remote_runs: list[Any] = field(default_factory=list)  # MLflow's, where its database is not the home's
    out_of_reach: list[Version] = field(default_factory=list)  # in the home's registry, with their files elsewhere

    @classmethod
    def of_home(cls) -> Self:
        """What lies under the home's `artifacts`, whether or not MLflow knows of it."""
        found, artifacts = cls(), home() / "artifacts"
        found.run_folders.update(map(LocalFiles, artifacts.glob("*/*/artifacts")))
        folders = {*artifacts.glob(f"*/*/artifacts/{MODEL}"), *(one.parents[1] for one in artifacts.rglob(OWN_FOLDER))}
        found.models.update({LocalFiles(folder): [] for folder in sorted(folders)})
        return found

    def add_registry(self, config: Config) -> None:
        """Add what MLflow knows. A shared server holds other people's models too, so only this home's are taken."""
        if is_empty():
            return
        if not is_embedded():
            for name in model_names(config):
                self._add_runs(name)
        run_ids = {run.info.run_id for run in self.remote_runs}
        for entry in every_page(client().search_model_versions):
            if not is_embedded() and entry.run_id not in run_ids:
                continue
            version = Version.of(entry)
            if (model := files_at(version.source)) in self.models:
                self.models[model].append(version)
            elif not is_in_home(model):
                self.out_of_reach.append(version)

    def _add_runs(self, name: str) -> None:
        if (experiment := client().get_experiment_by_name(name)) is None:
            return
        for run in every_page(client().search_runs, [experiment.experiment_id], RETRAINS, _ALL_RUNS):
            self.remote_runs.append(run)
            self.run_folders.add(folder := files_at(run.info.artifact_uri))
            if folder.exists(MODEL):
                self.models.setdefault(files_at(f"{run.info.artifact_uri}/{MODEL}"), [])


def model_names(config: Config) -> list[str]:
    """The config's model, and every other that has been trained from this home."""
    reported = {path.stem for path in home().glob("reports/*.html")}
    locked = {path.stem.removeprefix("model-") for path in home().glob("locks/model-*.lock")}
    stored = {path.name for path in home().glob("artifacts/*") if path.is_dir()}
    return sorted({config.model} | reported | locked | stored)


def is_in_home(files: Files) -> bool:
    """Whether a folder is among the home's artifacts."""
    return isinstance(files, LocalFiles) and files.root.is_relative_to(home() / "artifacts")
