"""Scoring jobs: a registered version, with the config's filters and exclusions, on users' files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from recsys.config import DEFAULT_PATH, Config
from recsys.data.history import history_settings
from recsys.data.io.sources import is_read_from
from recsys.data.requests import read_history, read_ids, read_pairs
from recsys.data.schema.remembered import Schema
from recsys.errors import RecsysError
from recsys.model.recommender import Recommender
from recsys.system.home import home
from recsys.system.secrets import redact
from recsys.tracking.embedded import look_up
from recsys.tracking.packaging import unpack
from recsys.tracking.version import Version

MODELS = ("artifacts", "cache")  # the folders of the home that hold models and downloaded data
TRAINING_SOURCES = ("data", "item_features", "user_features")


@dataclass(frozen=True)
class Scorer:
    """The version is resolved once, so a promotion meanwhile changes nothing."""

    config: Config
    reference: str = "champion"
    history: str | None = None

    @cached_property
    def version(self) -> Version:
        if row := look_up(self.config.model, self.reference):
            return Version(*row)
        from recsys.tracking.registry import Registry

        return Registry(self.config.model).require(self.reference)

    @cached_property
    def model(self) -> Recommender:
        return unpack(self.version.folder())

    def require_not_read(self, out: str, config_file: Path | str | None, *inputs: str | None) -> None:
        """Refuse a destination that is read as input, or that would be once it exists.

        Args:
            out: Where the results would go.
            config_file: The config, whose sources count even where the command overrides them.
            inputs: The command's own files, other than the history and the filters.

        Raises:
            RecsysError: The command, the config, the champion or the version that scores reads `out`.
        """
        readers = {
            "the config": [str(config_file or DEFAULT_PATH), *_sources(Config.load(config_file))],
            "this command": [*inputs, self.history, *_sources(self.config), *(str(home() / one) for one in MODELS)],
            "the champion": Scorer(self.config)._training_sources(),
            f"version {self.version.number}": self._training_sources(),
        }
        for reader, sources in readers.items():
            for source in filter(None, sources):
                if is_read_from(out, source):
                    raise RecsysError(
                        f"{redact(out)} was not written, because {reader} reads {redact(source)}, "
                        "which that would change. Write the results somewhere else."
                    )

    def predict(self, source: str) -> pd.DataFrame:
        """Every pair keeps its row, but an excluded user or item is answered as an unknown one."""
        model, excluded, pairs = self.model, self.config.input, read_pairs(source, self.config.input, self._schema)
        hidden = {"user_id": excluded.exclude_users, "item_id": excluded.exclude_items}
        masked = pairs.assign(**{name: pairs[name].mask(pairs[name].isin(ids)) for name, ids in hidden.items() if ids})
        return model.predict(masked, self._fresh).assign(user_id=pairs["user_id"], item_id=pairs["item_id"])

    def recommend(self, users: pd.Series) -> Iterator[pd.DataFrame]:
        return self.model.recommend_batches(users, **self.list_options())

    def user_ids(self, source: str | None) -> pd.Series:
        """The distinct users in a file, or everyone, less the excluded."""
        if source:
            users = read_ids(source, self.config.input, need="user_id")["user_id"]
        else:
            users = self.model.everyone(self._fresh)
        return users[~users.isin(self.config.input.exclude_users)].drop_duplicates()

    def list_options(self) -> dict[str, Any]:
        """The arguments of `Recommender.recommend`, but for the users."""
        return {"history": self._fresh, **self._filters()}

    def similar(self, item: str | None) -> Iterator[pd.DataFrame]:
        self._require_not_excluded(item=item)
        for batch in self.model.similar_batches(None if item is None else [item], **self._filters()):
            yield batch[~batch["item_id"].isin(self.config.input.exclude_items)]

    def explain(self, user: str, item: str) -> pd.DataFrame:
        self._require_not_excluded(user, item)
        events = self.model.explain(user, item, self._fresh)
        return events[~events["item_id"].isin(self.config.input.exclude_items)]

    @cached_property
    def _fresh(self) -> pd.DataFrame | None:
        if not self.history:
            return None
        return read_history(self.history, history_settings(self.model.about, self.config.input), self._schema)

    @cached_property
    def _schema(self) -> Schema | None:
        """How the version's events were read, which settles what a short file leaves open."""
        with suppress(RecsysError):
            return self.version.lineage().data_schema
        return None

    def _training_sources(self) -> list[str | None]:
        """What the version learned from, which a retrain reads again. Empty if the version or its lineage is lost."""
        with suppress(RecsysError):
            settings = self.version.lineage().settings
            return [settings.get(name) for name in TRAINING_SOURCES]
        return []

    def _filters(self) -> dict[str, Any]:
        scoring, settings, items = self.config.scoring, self.config.input, self.model.items.ids
        denials = [read_ids(scoring.deny, settings, items=items)] if scoring.deny else []
        if settings.exclude_items:
            denials.append(pd.DataFrame({"item_id": settings.exclude_items}, dtype="str"))
        return {
            "k": scoring.k,
            "allow": read_ids(scoring.allow, settings, "item_id", items) if scoring.allow else None,
            "deny": pd.concat(denials, ignore_index=True) if denials else None,
            "where": scoring.where or None,
        }

    def _require_not_excluded(self, user: str | None = None, item: str | None = None) -> None:
        if user in self.config.input.exclude_users or item in self.config.input.exclude_items:
            raise RecsysError("That user or item is excluded from every output. See [input] in the config.")


def _sources(config: Config) -> list[str | None]:
    filters = config.scoring.users, config.scoring.allow, config.scoring.deny
    return [*(getattr(config, name) for name in TRAINING_SOURCES), *filters, *map(str, config.checks.suites)]
