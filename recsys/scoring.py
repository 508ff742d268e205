"""Scoring jobs: a registered version, with the config's filters and exclusions, on users' files."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from recsys.config import Config
from recsys.data.questions import read_history, read_ids, read_pairs
from recsys.errors import RecsysError
from recsys.model.recommender import Recommender
from recsys.tracking.embedded import look_up
from recsys.tracking.packaging import unpack
from recsys.tracking.version import Version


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

    def predict(self, source: str) -> pd.DataFrame:
        """Every pair keeps its row, but an excluded user or item is answered as an unknown one."""
        model, excluded, pairs = self.model, self.config.input, read_pairs(source, self.config.input)
        hidden = {"user_id": excluded.exclude_users, "item_id": excluded.exclude_items}
        masked = pairs.assign(**{name: pairs[name].mask(pairs[name].isin(ids)) for name, ids in hidden.items() if ids})
        return model.predict(masked, self._fresh).assign(user_id=pairs["user_id"], item_id=pairs["item_id"])

    def recommend(self, users: pd.Series) -> Iterator[pd.DataFrame]:
        return self.model.recommend_batches(users, **self.list_options())

    def audience(self, source: str | None) -> pd.Series:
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
        return read_history(self.history, self.config.input) if self.history else None

    def _filters(self) -> dict[str, Any]:
        scoring, settings = self.config.scoring, self.config.input
        denials = [read_ids(scoring.deny, settings)] if scoring.deny else []
        if settings.exclude_items:
            denials.append(pd.DataFrame({"item_id": settings.exclude_items}, dtype="str"))
        return {
            "k": scoring.k,
            "allow": read_ids(scoring.allow, settings, need="item_id") if scoring.allow else None,
            "deny": pd.concat(denials, ignore_index=True) if denials else None,
            "where": scoring.where or None,
        }

    def _require_not_excluded(self, user: str | None = None, item: str | None = None) -> None:
        if user in self.config.input.exclude_users or item in self.config.input.exclude_items:
            raise RecsysError("That user or item is excluded from every output. See [input] in the config.")
