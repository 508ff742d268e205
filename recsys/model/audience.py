"""Whom a call is about: the users that the model knows, and those whose history was passed with it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.blending.ranking.catalogue import described
from recsys.core.columns import flags
from recsys.core.dataset import ANONYMOUS
from recsys.core.events import Events
from recsys.core.feedback import apply_returns, is_rejected
from recsys.core.ids import Vocabulary
from recsys.data.history import history_settings, interpret_frame
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError
from recsys.members.inputs import Query, Scale, Training

_DEFAULTS = history_settings({})


@dataclass(frozen=True)
class Audience:
    """Newcomers, who occur only in the passed history, have the codes after the stranger's."""

    training: Training
    users: Vocabulary
    newcomers: Vocabulary
    fresh: Events  # those of the passed history that the model was not trained on

    @classmethod
    def of(
        cls,
        training: Training,
        users: Vocabulary,
        items: Vocabulary,
        history: pd.DataFrame | None,
        settings: InputSettings = _DEFAULTS,
    ) -> Self:
        """`history` is read by these settings, as a file of events would be."""
        nobody = cls(training, users, Vocabulary(users.ids[:0]), Events.of(np.empty(0), np.empty(0)))
        if history is None or not len(history):
            return nobody
        passed = interpret_frame(history, settings)
        codes = users.encode(passed.users).copy()
        unknown = np.flatnonzero((codes == users.unknown) & flags(passed.users.is_valid()))
        unknown = unknown[np.argsort(np.unique(passed.events.user, return_index=True)[1][unknown])]  # as they came
        codes[unknown] = users.size + np.arange(len(unknown))
        audience = replace(nobody, newcomers=Vocabulary(passed.users.take(unknown).cast(users.ids.type)))
        events = passed.recoded(codes, items.encode(passed.items))
        events = replace(events, rating=_on_scale(events.rating, training.scale))
        events = apply_returns(events[(events.user != users.unknown) & (events.item != items.unknown)])
        return replace(audience, fresh=_fresh(events, training))

    @property
    def size(self) -> int:
        """The number of codes."""
        return self.users.size + len(self.newcomers)

    def encode(self, user_ids: pd.Series) -> Array:
        codes = self.users.encode(user_ids)
        if len(self.newcomers):
            strangers = np.flatnonzero(codes == self.users.unknown)
            places = self.newcomers.encode(user_ids.iloc[strangers])
            found = places != self.newcomers.unknown
            codes[strangers[found]] = self.users.size + places[found]
        return codes

    def everyone(self) -> tuple[pa.Array, Array]:
        """The ids and codes of all who have events or features. An anonymous session is no one."""
        known = (self.training.history.sizes > 0) | described(self.training.user_features)
        if self.training.rejected is not None:
            known |= described(self.training.rejected)
        known[:-1] &= ~flags(pc.starts_with(self.users.ids, ANONYMOUS))
        known[self.fresh.user[self.fresh.user < self.users.size]] = True
        codes = np.flatnonzero(known)
        ids = pa.concat_arrays([self.users.ids.take(codes), self.newcomers.ids])
        return ids, np.concatenate([codes, np.arange(self.users.size, self.size)]).astype(np.int32)

    def query(self, codes: Array) -> Query:
        """A row for each code. Only the stranger's may repeat."""
        fresh = None
        if len(self.fresh):
            row = np.full(self.size, -1, np.int32)
            row[codes] = np.arange(len(codes))
            fresh = self.fresh[row[self.fresh.user] >= 0]
            fresh = replace(fresh, user=row[fresh.user])
        return self.training.query(np.minimum(codes, self.users.unknown), fresh)


def _on_scale(ratings: Array, scale: Scale | None) -> Array:
    """A model without ratings takes every row as a bare event. Ratings far off the scale come from another one."""
    if scale is None:
        return np.full_like(ratings, np.nan)
    slack = (scale.high - scale.low) / 2
    if (off := (ratings < scale.low - slack) | (ratings > scale.high + slack)).any():
        raise RecsysError(
            f"The history has the rating {ratings[off][0]:g}, but the model's ratings run from {scale.low:g} "
            f"to {scale.high:g}. Convert them to that scale."
        )
    return ratings.clip(scale.low, scale.high)


def _fresh(events: Events, training: Training) -> Events:
    """Oldest first, without what the model was trained on.

    A row of a pair that the model knows is fresh if it is dated after the pair's last event. Of the rows that are
    undated or simultaneous with it, only the last rating counts, and only if it differs from the known one.
    Negative feedback counts whatever its date, and nothing counts for an item that the user had already rejected.
    """
    events = events[~is_rejected(training.rejected, events.user, events.item)]
    events = events[np.argsort(events.time, kind="stable")]
    pair = events.user.astype(np.int64) * training.n_items + events.item
    known_time, known_rating = _known(pair, training)
    time = events.time if training.timed else np.full(len(events), np.nan)
    kept = np.isnan(known_time) | (time > known_time)
    undecided = np.flatnonzero(~kept & ~(time < known_time) & events.rated)[::-1]
    last = undecided[np.unique(pair[undecided], return_index=True)[1]]
    kept[last] = events.rating[last] != known_rating[last]
    kept |= events.negative
    return replace(events, time=np.where(np.isnan(time), training.now, time))[kept]


def _known(pair: Array, training: Training) -> tuple[Array, Array]:
    """The time and the rating that training had for each pair, or NaN."""
    users = np.unique(pair // training.n_items)
    users = users[users < training.n_users]
    history = training.history.take(users)
    entry = pd.Index(users[history.user] * training.n_items + history.item).get_indexer(pair)
    return np.append(history.time, np.nan)[entry], np.append(history.rating, np.nan)[entry]
