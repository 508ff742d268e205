"""The versions of a model, and which of them is the champion.

MLflow's registry is the one source of truth. So that scoring need not import MLflow, the home keeps an index of what
the registry last answered. The index counts only for as long as MLflow's database has not been written to.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

from filelock import FileLock
from pydantic import ValidationError

from recsys.errors import RecsysError
from recsys.system.files import replace_file
from recsys.system.home import folder, home, tracking_uri
from recsys.tracking import lineage
from recsys.tracking.client import client, delete_files, every_page, files_at, make_store_private, suppress_missing
from recsys.tracking.embedded import database_stamp, is_empty, is_read_only, local_path
from recsys.tracking.lineage import Lineage

CACHED_MODELS = 3  # the most versions that a home keeps of those that it downloads
REMEDY = "Restore its files, `recsys promote` another version, or start afresh: `recsys retrain DATA --accept-change`."


class Version(NamedTuple):
    """A numbered version of a registered model."""

    name: str
    number: int
    run_id: str
    source: str  # the URI of its files
    created_ms: int
    tags: dict[str, str]

    @classmethod
    def from_mlflow(cls, entry: Any) -> Self:
        """Convert MLflow's `ModelVersion`, whose `source` may only name another version or a run, as a copy's does."""
        uri = entry.source
        if uri.startswith("models:"):
            uri = client().get_model_version_download_uri(entry.name, entry.version)
        if uri.startswith("runs:"):
            run_id, _, within = uri.removeprefix("runs:").lstrip("/").partition("/")
            uri = f"{client().get_run(run_id).info.artifact_uri}/{within}"
        path = local_path(uri)
        source = path.as_uri() if path else uri.rstrip("/")
        return cls(entry.name, int(entry.version), entry.run_id, source, entry.creation_timestamp, entry.tags)

    @property
    def created(self) -> datetime:
        return datetime.fromtimestamp(self.created_ms / 1000, UTC)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    def folder(self) -> Path:
        """The packaged model's folder: where it lies or, from a server, a cached copy."""
        if path := local_path(self.source):
            return path
        cache = folder("cache", "models")
        copy = cache / self.run_id
        with downloads_lock():
            if not copy.exists():
                last_used_first = sorted(cache.iterdir(), key=lambda path: -path.stat().st_mtime)
                for old in last_used_first[CACHED_MODELS - 1 :]:
                    shutil.rmtree(old)
                with TemporaryDirectory(dir=cache) as scratch:
                    files_at(self.source).fetch("", Path(scratch)).rename(copy)
            copy.touch()
        return copy

    def lineage(self) -> Lineage:
        """Read where the version came from, without fetching its model.

        Raises:
            RecsysError: If the lineage is missing or damaged.
        """
        stored = files_at(self.source).read(lineage.FILE)
        if stored is None:
            raise RecsysError(f"The files of version {self.number} are missing from {self.source}. {REMEDY}")
        try:
            return Lineage.model_validate_json(stored)
        except ValidationError as error:
            raise RecsysError(
                f"The {lineage.FILE} of version {self.number}, in {self.source}, is damaged or comes from "
                f"another release. {REMEDY}"
            ) from error


def downloads_lock() -> FileLock:
    """The lock on the home's cached copies of a server's versions."""
    return FileLock(folder("locks") / "models.lock")


CHAMPION = "champion"  # the alias of the version that serves
CHALLENGER = "challenger"  # the alias of the newest version that the gate refused
HOLD = "hold"  # a model's tag: why nothing is promoted
PREDECESSOR = "predecessor"  # a version's tag: the number of the champion that it replaced
SAMPLE = "sample"  # a version's tag: it learned from the generated sample
INDEX = "registry.json"  # in the home's cache


@dataclass(frozen=True)
class Registry:
    """One registered model. A `version_name` is a number or an alias."""

    name: str

    def find(self, version_name: str | int = CHAMPION) -> Version | None:
        """The version that this name stands for now, or None if there is none."""
        number = version_name if str(version_name).isdigit() else self.aliases().get(str(version_name).lstrip("@"))
        if number and not is_empty():
            with suppress_missing():
                entry = client().get_model_version(self.name, str(number))
                return Version.from_mlflow(entry)
        return None

    def require(self, version_name: str | int = CHAMPION) -> Version:
        """The version that this name stands for now.

        Raises:
            RecsysError: If there is none. The message lists those that there are.
        """
        if version := self.find(version_name):
            return version
        numbers = [str(version.number) for version in self.versions()]
        if not numbers:
            raise RecsysError(f"There is no model {self.name!r} at {tracking_uri()} yet. Run `recsys retrain DATA`.")
        choices = ", ".join([*self.aliases(), *numbers[:10]])
        raise RecsysError(f"The model {self.name!r} has no version {str(version_name)!r}. Choose from {choices}.")

    def resolve(self, version_name: str = CHAMPION) -> Version:
        """What `require` gives, but without importing MLflow if the index is current."""
        make_store_private()
        uri = f"models:/{self.name}/{version_name}" if version_name.isdigit() else f"models:/{self.name}@{version_name}"
        if version := _read_index().get(uri):
            return version
        refresh_index()
        return self.require(version_name)

    def versions(self) -> list[Version]:
        """Every version, the newest first."""
        entries = [] if is_empty() else every_page(client().search_model_versions, f"name = '{self.name}'")
        return sorted(map(Version.from_mlflow, entries), key=lambda version: -version.number)

    def aliases(self) -> dict[str, int]:
        """The number of the version that each alias names."""
        model = self._model()
        return {alias: int(number) for alias, number in model.aliases.items()} if model else {}

    def hold(self) -> str | None:
        """The reason why promotion is held, or None if it is not."""
        model = self._model()
        return model.tags.get(HOLD) if model else None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep others from changing the model's versions during the block, and then refresh the index."""
        with FileLock(folder("locks") / f"model-{self.name}.lock", is_singleton=True):
            yield
        refresh_index()

    def register(self, run_id: str, source: str, description: str, is_sample: bool) -> Version:
        """Add a version with no alias, whose files are those at the URI `source`."""
        if not self._model():
            about = "A recommender. Load `@champion`; give it pairs for ratings, or users for lists."
            client().create_registered_model(self.name, description=about)
        tags = {SAMPLE: "true"} if is_sample else {}
        entry = client().create_model_version(self.name, source, run_id, tags, description=description)
        return Version.from_mlflow(entry)

    def tag(self, version: Version, **tags: str) -> None:
        for key, value in tags.items():
            client().set_model_version_tag(self.name, str(version.number), key, value)

    def alias(self, version: Version, alias: str) -> None:
        client().set_registered_model_alias(self.name, alias, str(version.number))

    def promote(self, version_name: str | int) -> Version:
        """Make a version the champion, and lift any hold."""
        with self.lock():
            version = self.require(version_name)
            aliases = self.aliases()
            if CHAMPION in aliases and aliases[CHAMPION] != version.number:
                self.tag(version, **{PREDECESSOR: str(aliases[CHAMPION])})
            self.alias(version, CHAMPION)
            if CHALLENGER in aliases and aliases[CHALLENGER] <= version.number:
                client().delete_registered_model_alias(self.name, CHALLENGER)
            if self.hold():
                client().delete_registered_model_tag(self.name, HOLD)
            return version

    def rollback(self, check: Callable[[Version], None]) -> Version:
        """Return to the champion's predecessor, and hold promotion so that tonight's retrain does not undo it.

        Raises:
            RecsysError: If there is no predecessor that may serve. `check` is given it first, and may raise too.
        """
        with self.lock():
            champion = self.require()
            earlier = self.find(champion.tags[PREDECESSOR]) if PREDECESSOR in champion.tags else None
            if earlier is None:
                raise RecsysError(
                    f"Version {champion.number} has no predecessor to return to. `recsys promote VERSION` picks any."
                )
            if SAMPLE in earlier.tags and SAMPLE not in champion.tags:
                raise RecsysError(f"Version {earlier.number} learned from the sample, which never replaces real data.")
            check(earlier)
            reason = f"version {champion.number} was rolled back on {datetime.now(UTC):%Y-%m-%d}"
            client().set_registered_model_tag(self.name, HOLD, reason)
            self.alias(earlier, CHAMPION)
            return earlier

    def prune(self, keep: int) -> list[int]:
        """Delete all but the newest `keep` versions, and return the numbers of those deleted.

        A version with an alias stays, as does the champion's predecessor. Files stay for as long as any other version
        uses them, under any name: a copy shares its original's.
        """
        with self.lock():
            champion = self.find()
            spared = set(self.aliases().values())
            if champion and PREDECESSOR in champion.tags:
                spared.add(int(champion.tags[PREDECESSOR]))
            old = {version.uri: version for version in self.versions()[keep:] if version.number not in spared}
            in_use = {version.source for version in _all_versions() if version.uri not in old} if old else set()
            for version in old.values():
                if not any(_overlap(version.source, other) for other in in_use):
                    delete_files(version.source)  # deleting a version frees no files
                client().delete_model_version(self.name, str(version.number))
            return [version.number for version in old.values()]

    def _model(self) -> Any:
        """MLflow's `RegisteredModel`, or None before the first version."""
        if not is_empty():
            with suppress_missing():
                return client().get_registered_model(self.name)
        return None


class Champion(NamedTuple):
    """The version that is being served, and where it came from."""

    version: Version
    lineage: Lineage


def find_champion(model: str, ignore_damaged: bool = False) -> Champion | None:
    """The champion of a registered model, or None if it has none.

    Raises:
        RecsysError: If the champion's files are lost or damaged. With `ignore_damaged`, that gives None instead.
    """
    version = Registry(model).find()
    try:
        return Champion(version, version.lineage()) if version else None
    except RecsysError:
        if not ignore_damaged:
            raise
        return None


def refresh_index() -> None:
    """Write down every version and alias of the embedded store, unless the index is current."""
    if database_stamp() is None or is_read_only() or _read_index():
        return
    with suppress(Exception):  # the index only saves time, so a failure here must not stop a command
        connection = client()  # before the stamp is taken, since the first connection may write
        stamp = database_stamp()  # before the registry is read, so that a write meanwhile outdates the index
        versions = {version.uri: version for version in _all_versions()}
        for model in every_page(connection.search_registered_models):
            for alias, number in model.aliases.items():
                if version := versions.get(f"models:/{model.name}/{number}"):
                    versions[f"models:/{model.name}@{alias}"] = version
        with FileLock(folder("locks") / "index.lock"):
            draft = folder("cache") / f"{INDEX}.draft"
            draft.write_text(json.dumps({"stamp": stamp, "versions": versions}))
            replace_file(draft.with_name(INDEX), draft)


def _read_index() -> dict[str, Version]:
    """The versions by their `models:/` URIs. Empty if the index is outdated, missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        index = json.loads((home() / "cache" / INDEX).read_bytes())
        if index["stamp"] is not None and index["stamp"] == database_stamp():
            return {uri: Version(*fields) for uri, fields in index["versions"].items()}
    return {}


def _all_versions() -> Iterator[Version]:
    """The versions of every model in the registry."""
    for entry in every_page(client().search_model_versions):
        with suppress_missing():  # someone else's version may name a run that is gone
            yield Version.from_mlflow(entry)


def _overlap(one: str, other: str) -> bool:
    """Whether two folders are the same, or one holds the other."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")
