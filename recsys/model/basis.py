"""What a prediction rests on, in plain words. An id with no events is unknown, even if it has a code."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.catalogue import catalogue, described
from recsys.blending.rating.blend import RatingBlend
from recsys.members.inputs import Pairs
from recsys.model.audience import Audience

USERS = ("", "unknown user", "unknown user (by features)", "passed history", "unknown user (by passed history)")
ITEMS = ("", "unknown item", "unknown item (by features)")
KNOWN, UNKNOWN, BY_FEATURES, KNOWN_WITH_HISTORY, BY_HISTORY = range(5)
PHRASES = pd.CategoricalDtype([", ".join(filter(None, (user, item))) or "personal" for user in USERS for item in ITEMS])
PROBES = 16


@dataclass(frozen=True)
class Basis:
    users: Array  # for each code, a place in USERS
    items: Array

    @classmethod
    def of(cls, rating: RatingBlend, fitted: FittedMembers) -> Self:
        """Features count as used if some who have nothing else get other predictions than a stranger does."""
        training = fitted.training
        users = np.select(
            [training.history.sizes > 0, described(training.user_features)], [KNOWN, BY_FEATURES], UNKNOWN
        )
        items = np.select([catalogue(fitted)["used"], catalogue(fitted)["new"]], [KNOWN, BY_FEATURES], UNKNOWN)
        if BY_FEATURES in users and _alike(_table(rating, fitted, _newcomers(users), _some(items, KNOWN))):
            users[users == BY_FEATURES] = UNKNOWN
        if BY_FEATURES in items and _alike(_table(rating, fitted, _some(users, KNOWN), _newcomers(items)).T):
            items[items == BY_FEATURES] = UNKNOWN
        return cls(users.astype(np.int8), items.astype(np.int8))

    def phrases(self, audience: Audience, user: Array, item: Array) -> pd.Categorical:
        users = np.pad(self.users, (0, len(audience.newcomers)), constant_values=UNKNOWN)
        users[audience.fresh.user] = np.where(users[audience.fresh.user] == KNOWN, KNOWN_WITH_HISTORY, BY_HISTORY)
        codes = users.take(user) * np.int8(len(ITEMS)) + self.items.take(item)
        return pd.Categorical.from_codes(codes, dtype=PHRASES, validate=False)


def _some(kinds: Array, kind: int) -> Array:
    return np.flatnonzero(kinds == kind)[:PROBES].astype(np.int32)


def _newcomers(kinds: Array) -> Array:
    """Some codes with only features, and then the stranger's."""
    return np.append(_some(kinds, BY_FEATURES), np.int32(len(kinds) - 1))


def _table(rating: RatingBlend, fitted: FittedMembers, users: Array, items: Array) -> Array:
    rows = np.repeat(np.arange(len(users), dtype=np.int32), len(items))
    pairs = Pairs(rows, np.tile(items, len(users)), np.full(len(rows), fitted.training.now))
    return rating.predict(fitted, fitted.training.query(users), pairs).prediction.reshape(len(users), len(items))


def _alike(table: Array) -> bool:
    return np.allclose(table, table[-1])
