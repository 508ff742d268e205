"""The versions of a model, and which of them is the champion."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from filelock import FileLock
from mlflow.exceptions import MlflowException

from recsys.errors import RecsysError
from recsys.system.home import folder, tracking_uri
from recsys.tracking.client import client, delete_files, every_page, location
from recsys.tracking.embedded import is_empty
from recsys.tracking.lineage import Lineage
from recsys.tracking.version import Version

CHAMPION, CHALLENGER = "champion", "challenger"
HOLD, PREDECESSOR, SAMPLE = "hold", "predecessor", "sample"


@dataclass(frozen=True)
class Registry:
    name: str

    def find(self, reference: str | int = CHAMPION) -> Version | None:
        """By number or alias. A command resolves the alias once, and so sees one version throughout."""
        number = str(reference) if str(reference).isdigit() else self.aliases().get(str(reference).lstrip("@"))
        entry = self._get(client().get_model_version, str(number)) if number and not is_empty() else None
        return Version.of(entry) if entry else None

    def require(self, reference: str | int = CHAMPION) -> Version:
        if version := self.find(reference):
            return version
        if not (numbers := [str(version.number) for version in self.versions()]):
            raise RecsysError(f"There is no model {self.name!r} at {tracking_uri()} yet. Run `recsys retrain DATA`.")
        choices = ", ".join([*self.aliases(), *numbers[:10]])
        raise RecsysError(f"The model {self.name!r} has no version {str(reference)!r}. Choose from {choices}.")

    def versions(self) -> list[Version]:
        """The newest first."""
        entries = [] if is_empty() else every_page(client().search_model_versions, f"name = '{self.name}'")
        return sorted(map(Version.of, entries), key=lambda version: -version.number)

    def aliases(self) -> dict[str, int]:
        model = self._model()
        return {alias: int(number) for alias, number in model.aliases.items()} if model else {}

    def hold(self) -> str | None:
        """Why no challenger is being promoted, if so."""
        model = self._model()
        return model.tags.get(HOLD) if model else None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held while the champion changes. It dies with its holder."""
        with FileLock(folder("locks") / f"model-{self.name}.lock", is_singleton=True):
            yield

    def register(self, run_id: str, source: str, description: str, is_sample: bool) -> Version:
        if not self._model():
            about = "A recommender. Load `@champion`; give it pairs for ratings, or users for lists."
            client().create_registered_model(self.name, description=about)
        tags = {SAMPLE: "true"} if is_sample else {}
        return Version.of(client().create_model_version(self.name, source, run_id, tags, description=description))

    def tag(self, version: Version, **tags: str) -> None:
        for key, value in tags.items():
            client().set_model_version_tag(self.name, str(version.number), key, value)

    def alias(self, version: Version, alias: str) -> None:
        client().set_registered_model_alias(self.name, alias, str(version.number))

    def promote(self, reference: str | int) -> Version:
        """Make a version the champion, and lift any hold."""
        with self.lock():
            version, aliases = self.require(reference), self.aliases()
            if aliases.get(CHAMPION, version.number) != version.number:
                self.tag(version, **{PREDECESSOR: str(aliases[CHAMPION])})
            self.alias(version, CHAMPION)
            if CHALLENGER in aliases and aliases[CHALLENGER] <= version.number:
                client().delete_registered_model_alias(self.name, CHALLENGER)
            if self.hold():
                client().delete_registered_model_tag(self.name, HOLD)
            return version

    def rollback(self, vet: Callable[[Version], None]) -> Version:
        """Return to the champion's predecessor, and hold promotion so that tonight's retrain does not undo it."""
        with self.lock():
            champion = self.require()
            earlier = self.find(champion.tags[PREDECESSOR]) if PREDECESSOR in champion.tags else None
            if earlier is None:
                raise RecsysError(
                    f"Version {champion.number} has no predecessor to return to. `recsys promote VERSION` picks any."
                )
            if SAMPLE in earlier.tags and SAMPLE not in champion.tags:
                raise RecsysError(f"Version {earlier.number} learned from the sample, which never replaces real data.")
            vet(earlier)
            reason = f"version {champion.number} was rolled back on {datetime.now(UTC):%Y-%m-%d}"
            client().set_registered_model_tag(self.name, HOLD, reason)
            self.alias(earlier, CHAMPION)
            return earlier

    def prune(self, keep: int) -> list[int]:
        """Delete all but the newest versions, sparing any with an alias and the champion's predecessor.

        Files stay for as long as any other version uses them, under any name: a copy shares its original's.
        """
        with self.lock():
            champion = self.find()
            spared = {*self.aliases().values(), int(champion.tags.get(PREDECESSOR, 0)) if champion else 0}
            doomed = [version for version in self.versions()[keep:] if version.number not in spared]
            in_use = self._files_in_use(without=doomed) if doomed else set()
            for version in doomed:
                if not any(_overlap(version.source, other) for other in in_use):
                    delete_files(version.source)  # deleting a version frees no files
                client().delete_model_version(self.name, str(version.number))
            return [version.number for version in doomed]

    def _files_in_use(self, without: list[Version]) -> set[str]:
        """The locations of every other version in the whole registry."""
        left_out = {(version.name, version.number) for version in without}
        locations = set()
        for entry in every_page(client().search_model_versions):
            if (entry.name, int(entry.version)) not in left_out:
                with _unless_missing():  # someone else's version may name a run that is gone
                    locations.add(location(entry))
        return locations

    def _model(self) -> Any:
        return None if is_empty() else self._get(client().get_registered_model)

    def _get(self, getter: Any, *arguments: str) -> Any:
        with _unless_missing():
            return getter(self.name, *arguments)
        return None


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


def _overlap(one: str, other: str) -> bool:
    """Whether two folders are the same, or one holds the other."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


class Champion(NamedTuple):
    """The version that is being served, and where it came from."""

    version: Version
    lineage: Lineage


def find_champion(model: str, ignore_damaged: bool = False) -> Champion | None:
    """The champion of a registered model, or None if it has none.

    Raises:
        RecsysError: If the champion's files are lost or damaged. With `ignore_damaged`, that gives None instead.
    """
    if (version := Registry(model).find()) is None:
        return None
    try:
        return Champion(version, version.lineage())
    except RecsysError:
        if not ignore_damaged:
            raise
        return None
