"""Forgetting users: put them on the home's list, then erase everyone on that list from all that is stored.

Every step can be repeated, and the folder `UNFINISHED` exists from the first step to the last. So the next `forget`, or
the end of the next retrain, finishes a job that was killed, failed, or had to leave a running retrain its files.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
from filelock import ReadWriteLock, Timeout

from recsys.config import Config
from recsys.core.ids import as_ids
from recsys.data.io.sources import read_table
from recsys.data.io.table import TableRequest
from recsys.data.requests import read_ids
from recsys.data.schema.ids import excluding
from recsys.data.settings import InputSettings, Layout
from recsys.erasure import records
from recsys.erasure.forgotten import Forgotten
from recsys.erasure.models import OWN_FOLDER, erase_from_model
from recsys.erasure.records import Mentions
from recsys.errors import RecsysError
from recsys.model.folder import USERS, IncompleteModelError
from recsys.system.failures import error_message
from recsys.system.home import folder, home, tracking_uri
from recsys.system.secrets import redact
from recsys.tracking.client import Files, LocalFiles, client, every_page, files_at
from recsys.tracking.embedded import is_embedded, is_empty
from recsys.tracking.registry import INDEX, Registry, Version, downloads_lock
from recsys.tracking.runs import MODEL, RETRAINS
from recsys.training.store import Store
from recsys.training.workspace import workspace_lock

log = logging.getLogger(__name__)


# Paths within the home.
UNFINISHED = "forgetting"
DATABASES = ("mlflow*", "backups/*", "prefect/*")
DRAFTS = "cache/drafts"
# The last of these has failed runs' exceptions, as pickles.
CACHES = ("store", "mirror", "scratch", DRAFTS, f"cache/{INDEX}", "prefect/storage")

ALL_RUNS = 3  # MLflow's ViewType.ALL. A deleted run keeps its files.


@dataclass
class ErasureReport:
    """What an erasure did, and what it did not."""

    found: set[str] = field(default_factory=set)  # the users of whom something was stored
    forgotten_earlier: set[str] = field(default_factory=set)
    versions: list[Version] = field(default_factory=list)  # those that were rewritten
    other_models: int = 0  # uploads that no version uses, and cached copies, that were rewritten or deleted
    records: int = 0  # reports, results, messages and rows that were changed
    stored_models: int = 0  # all that were looked at
    run_in_progress: bool = False  # if so, the caches are cleared when it ends
    out_of_reach: list[str] = field(default_factory=list)  # places that are not ours to change
    failures: list[str] = field(default_factory=list)  # places that should have been changed, and why they were not


def requested_ids(named: list[str], source: str | None, settings: InputSettings) -> pa.Array:
    """The distinct ids that were typed or are in the table at `source`, normalised as those of events are.

    Raises:
        RecsysError: If the table cannot be read, or it is not certain which of its columns holds the users.
    """
    if source:
        table = read_table(source, TableRequest(Layout(encoding=settings.encoding), every_column=True))
        if not table.headed and len(table.names) > 1:  # an erasure cannot be undone, so `12|345` is not guessed at
            raise RecsysError(
                f"{table.name} has no header, and its lines may be one id each or several fields. Nobody was "
                "forgotten. Add a first line that names the columns, with user_id among them, or user_id alone."
            )
        named = [*named, *read_ids(source, settings, need="user_id")["user_id"]]
    return as_ids(pd.Series(named, dtype="str")).drop_null().unique()


def forget(ids: pa.Array, config: Config) -> ErasureReport:
    """Erase users from everything that this home stores, and keep them out of its later retrains.

    Users who were forgotten earlier are erased again, in case a backup has brought them back.

    Args:
        ids: The users, as `requested_ids` gives them.
        config: It names the store of fits, and a model to look for on a shared MLflow server.

    Returns:
        What was done. A place that fails does not stop the others, and is listed in `failures`.
    """
    with closing(_erasure_lock()) as lock, lock.write_lock():
        folder(UNFINISHED)
        earlier = ids.filter(Forgotten.load().holds(ids)).to_pylist()
        outcome = _Erasure(config, Mentions(Forgotten.add(ids).holds, ids.to_pylist())).run()
    outcome.forgotten_earlier.update(earlier)
    return outcome


def unreachable_places(ids: list[str], config: Config) -> list[str]:
    """The places that may still hold the users and that no erasure can change, each with what to do about it."""
    sources = " and ".join(redact(source) for source in (config.data, config.user_features) if source)
    lists = f" ({redact(config.scoring.out)})" if config.scoring.out else ""
    prefect_home = os.environ.get("PREFECT_HOME", home())
    places = [
        f"the source data{f' ({sources})' if sources else ''}: delete the users there too",
        f"exports, and lists or predictions that were written{lists}: delete them, or write them again",
        "backups and copies of this home: after restoring one, run `recsys forget --again`",
        "a running HTTP server, which keeps the model that it loaded: restart it",
        "what the models have learned from all users together, such as items' vectors and popularity: the next "
        "retrain learns without these users, and older versions keep it until they are deleted",
    ]
    if set(ids) & set(requested_ids(config.input.exclude_users, None, config.input).to_pylist()):
        places.append("`exclude_users` in the config, from which you can now remove them")
    if not is_embedded():
        places.append(
            f"at {redact(tracking_uri())}: models that were not trained from this home (name one with --model), the "
            "store's own history of rows and files, and the copies that other machines have cached"
        )
    if server := os.environ.get("PREFECT_API_URL"):
        places.append(f"logs and failure messages at {redact(server)}, unless this home's `recsys up` runs that server")
    elif not Path(prefect_home).expanduser().resolve().is_relative_to(home()):
        places.append(f"Prefect's logs and failure messages in {prefect_home}")
    if config.resources.dask:
        places.append("the copies of folds and fits that Dask's workers keep in their own homes")
    return places


@contextmanager
def finish_erasure_afterwards(config: Config) -> Iterator[None]:
    """Finish any unfinished erasure when the block ends. A run takes and releases its workspace inside the block."""
    try:
        yield
    finally:
        if is_erasure_unfinished():
            with closing(_erasure_lock()) as lock, lock.write_lock():
                for failure in _Erasure(config, Mentions(Forgotten.load().holds)).run().failures:
                    log.warning("Forgotten users may remain in %s", failure)


def is_erasure_unfinished() -> bool:
    """Whether `forget` was killed, failed somewhere, or has left the files of a running retrain for later."""
    return (home() / UNFINISHED).exists()


@contextmanager
def forgotten_users_erased_from(model: Path) -> Iterator[None]:
    """Erase the forgotten users from a packaged model, and let no more be forgotten until the block ends.

    A retrain uploads and registers its model in this block, since a user may be forgotten after the data was read.
    """
    with closing(_erasure_lock()) as lock, lock.read_lock():
        _erase_forgotten(LocalFiles(model))
        yield


@contextmanager
def version_eraser() -> Iterator[Callable[[Version], None]]:
    """Yield a function that erases the forgotten users from a version, and let no more be forgotten meanwhile.

    A version may hold them if `forget` was killed, or if its files came back from a backup.
    """

    def erase(version: Version) -> None:
        model = files_at(version.source)
        if _is_in_home(model) or not is_embedded():
            with Registry(version.name).lock():
                for copy in dict.fromkeys([model, LocalFiles(version.folder())]):  # a server's, and then the cached one
                    _erase_forgotten(copy)

    with closing(_erasure_lock()) as lock, lock.read_lock():
        yield erase


def export_version(version: Version, destination: Path, exclude_users: list[str]) -> None:
    """Copy a version to a new folder, without the forgotten or the excluded users, and with no excluded id in clear.

    Raises:
        RecsysError: If the version's files are damaged.
    """
    with closing(_erasure_lock()) as lock, lock.read_lock(), TemporaryDirectory(dir=destination.parent) as scratch:
        shutil.copytree(version.folder(), destination, ignore=shutil.ignore_patterns("__pycache__"))
        erase_from_model(LocalFiles(destination), excluding(exclude_users, Forgotten.load().holds), Path(scratch))


def _erasure_lock() -> ReadWriteLock:
    """The lock that an erasure writes under, and a model is published under. Take it before any model's own lock."""
    return ReadWriteLock(folder("locks") / "forget.lock", is_singleton=False)


def _erase_forgotten(model: Files) -> None:
    if forgotten := Forgotten.load():
        erase_from_model(model, forgotten.holds, folder(DRAFTS))


class _Erasure:
    """One pass over everything that is stored."""

    def __init__(self, config: Config, mentions: Mentions) -> None:
        self.config = config
        self.mentions = mentions
        self.scratch = folder(UNFINISHED, "scratch")
        self.outcome = ErasureReport()
        self.models: dict[Files, list[Version]] = {}  # each packaged model, with the versions that use it
        self.run_folders: set[Files] = set()
        self.remote_runs: list[Any] = []  # MLflow's runs, where its database is not the home's

    def run(self) -> ErasureReport:
        with ExitStack() as locks:
            # Tried first: a retrain that holds it now will find the job unfinished when it ends.
            workspace = locks.enter_context(closing(workspace_lock()))
            try:
                locks.enter_context(workspace.write_lock(blocking=False))
            except Timeout:
                self.outcome.run_in_progress = True
            for name in _model_names(self.config):
                locks.enter_context(Registry(name).lock())  # or pruning could delete a model as it is rewritten
            self._find_in_home()
            with self._attempt("MLflow's registry"):
                self._find_in_mlflow()
            self._erase_from_models(registry_was_read=not self.outcome.failures)
            self._scrub_runs()
            self._scrub_home()
            self.outcome.found.update(self.mentions.found)
            if not self.outcome.run_in_progress:
                self._clear_caches()
                self._report_remaining_mentions()
            shutil.rmtree(self.scratch)
            if not (self.outcome.run_in_progress or self.outcome.failures):
                shutil.rmtree(home() / UNFINISHED)
        return self.outcome

    def _find_in_home(self) -> None:
        """Note the runs and models under the home's `artifacts`, whether or not MLflow knows of them."""
        artifacts = home() / "artifacts"
        self.run_folders.update(map(LocalFiles, artifacts.glob("*/*/artifacts")))
        models = {*artifacts.glob(f"*/*/artifacts/{MODEL}"), *(one.parents[1] for one in artifacts.rglob(OWN_FOLDER))}
        self.models.update({LocalFiles(model): [] for model in sorted(models)})

    def _find_in_mlflow(self) -> None:
        """Note the runs and versions that MLflow knows. Of a shared server's, only this home's are taken."""
        if is_empty():
            return
        if not is_embedded():
            for name in _model_names(self.config):
                self._find_remote_runs(name)
        run_ids = {run.info.run_id for run in self.remote_runs}
        for entry in every_page(client().search_model_versions):
            if is_embedded() or entry.run_id in run_ids:
                version = Version.from_mlflow(entry)
                model = files_at(version.source)
                if model in self.models:
                    self.models[model].append(version)
                elif not _is_in_home(model):
                    self.outcome.out_of_reach.append(f"{version.uri}, whose files are in {redact(version.source)}")

    def _find_remote_runs(self, name: str) -> None:
        if experiment := client().get_experiment_by_name(name):
            for run in every_page(client().search_runs, [experiment.experiment_id], RETRAINS, ALL_RUNS):
                files = files_at(run.info.artifact_uri)
                self.remote_runs.append(run)
                self.run_folders.add(files)
                if files.exists(MODEL):
                    self.models.setdefault(files_at(f"{run.info.artifact_uri}/{MODEL}"), [])

    def _erase_from_models(self, registry_was_read: bool) -> None:
        self.outcome.stored_models = len(self.models)
        with downloads_lock():  # so that no version is downloaded while it is rewritten
            for model, versions in self.models.items():
                with self._attempt(", ".join(version.uri for version in versions) or model):
                    self._erase_from(model, versions, disposable=registry_was_read and not versions)
            for copy in home().glob("cache/models/*"):
                with self._attempt(copy):
                    self._erase_from(LocalFiles(copy), [], disposable=True)

    def _erase_from(self, model: Files, versions: list[Version], disposable: bool) -> None:
        try:
            changed = erase_from_model(model, self.mentions.pick, self.scratch)
        except IncompleteModelError:
            if not disposable:
                raise RecsysError("its files are damaged. Restore them, or delete the version in MLflow") from None
            model.delete()  # an upload or a download that was cut short
            changed = True
        if changed and versions:
            self.outcome.versions += versions
        elif changed:
            self.outcome.other_models += 1

    def _scrub_runs(self) -> None:
        for files in [*self.run_folders, LocalFiles(home() / "reports")]:
            with self._attempt(files):
                self.outcome.records += records.scrub_documents(files, self.mentions, self.scratch)
        for run in self.remote_runs:
            with self._attempt(f"the MLflow run {run.info.run_id}"):
                self.outcome.records += records.scrub_tags(run.info.run_id, run.data.tags, self.mentions)
            if records.parameters_name_a_user(run.data.params, self.mentions):
                self.outcome.out_of_reach.append(
                    f"the parameters of the run {run.info.run_id}, which MLflow lets nobody change: "
                    "delete the run, and then run `mlflow gc`"
                )

    def _scrub_home(self) -> None:
        databases = [path for pattern in DATABASES for path in home().glob(pattern) if records.is_database(path)]
        for scrub, paths in (
            (records.scrub_set_aside, list(home().glob("set-aside/*.csv"))),
            (records.scrub_log, list(home().glob("logs/*"))),
            (records.scrub_database, databases),
        ):
            for path in paths:
                with self._attempt(path):
                    self.outcome.records += scrub(path, self.mentions)

    def _clear_caches(self) -> None:
        """Delete the caches whole. Their folds and fits are made from every user's rows, and can be made again."""
        for path in [*(home() / name for name in CACHES), *home().glob("set-aside/.recsys-*")]:
            with self._attempt(path):
                LocalFiles(path).delete()
        if url := self.config.resources.store:
            with self._attempt(redact(url)):
                Store(url).trim(0)

    def _report_remaining_mentions(self) -> None:
        """Name any file that still holds a distinctive id: as an item, in a source's name, or in someone's own file."""
        for path in _files_in_home():
            if path.suffix in (".npy", ".py", ".pyc") or path.name == USERS:
                continue
            with suppress(OSError, pa.ArrowInvalid):  # a server's temporary file, or a damaged model's
                if self.mentions.occur_in_file(path):
                    self.outcome.out_of_reach.append(f"{path}, which has the id's text for another reason")

    @contextmanager
    def _attempt(self, place: object) -> Iterator[None]:
        """Record a failure in the block, and go on."""
        try:
            yield
        except Exception as error:
            self.outcome.failures.append(f"{place}: {error_message(error)}")


def _model_names(config: Config) -> list[str]:
    """The config's model, and every other that has been trained from this home."""
    reported = {path.stem for path in home().glob("reports/*.html")}
    locked = {path.stem.removeprefix("model-") for path in home().glob("locks/model-*.lock")}
    stored = {path.name for path in home().glob("artifacts/*") if path.is_dir()}
    return sorted({config.model} | reported | locked | stored)


def _is_in_home(files: Files) -> bool:
    return isinstance(files, LocalFiles) and files.root.is_relative_to(home() / "artifacts")


def _files_in_home() -> Iterator[Path]:
    """The home's files, but for Prefect's web pages, our drafts, and the locks, which reading would release."""
    skipped = {home() / name for name in ("prefect/ui", UNFINISHED, "locks")}
    for parent, folders, names in os.walk(home()):
        folders[:] = [name for name in folders if Path(parent, name) not in skipped]
        paths = [Path(parent, name) for name in names]
        yield from (path for path in paths if path.is_file() and not path.is_symlink())
