"""The held-out ratings that a blend learns from, sorted by situation.

Hold-outs may lack a situation that users will ask about: a random split has no new users, and no pair without a
timestamp. Its questions are then asked again, with the history or the moment taken away.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recsys.arrays import Array
from recsys.blending.fitted import Holdout
from recsys.blending.rating.questions import BATCH, Questions, Situation

FOLDS = 4  # where the hold-outs are not themselves the folds
MAX_WINDOW = 0.8  # of all rows; the other windows would be too little to fit on
MOST_ROWS, MOST_STAGED = 400_000, 40_000
ENOUGH = 500  # real rows that make a situation count in validation
KNOWN = slice(Situation.NEW_USER)


@dataclass(frozen=True)
class Part:
    """Questions to one panel, with their answers."""

    questions: Questions
    rating: Array
    user: Array  # codes, which are the same in every hold-out
    holdout: int  # the number of the hold-out that the rows come from

    def only(self, kept: Array) -> "Part":
        return Part(self.questions.only(kept), self.rating[kept], self.user[kept], self.holdout)


class Gain(NamedTuple):
    """The squared error that one answer saves over another in each row, with the row's user and fold."""

    saved: Array
    user: Array
    fold: Array

    def exceeds(self, standard_errors: float) -> bool:
        """Whether the total is so many standard errors above 0. A user's rows count as one observation."""
        return bool(self.saved.sum() > standard_errors * np.linalg.norm(np.bincount(self.user, self.saved)))

    def in_most_folds(self) -> bool:
        """Whether more folds gain than lose, so that no single window decides."""
        return bool(np.sign(np.bincount(self.fold, self.saved)).sum() > 0)

    def in_every_fold(self) -> bool:
        return bool(np.bincount(self.fold, self.saved).min() > 0)


@dataclass(frozen=True)
class Evidence:
    """The rows of one situation, in standard units."""

    parts: list[Part]
    validates: bool  # whether they are all real, and count in the validation scores
    lottery: Array  # a random number from 0 to 1 for each user code
    by_time: bool  # whether each hold-out is a window of time after its panel's rows

    def __len__(self) -> int:
        return len(self.user)

    def column(self, of: Callable[[Part], Array]) -> Array:
        return np.concatenate([of(part) for part in self.parts])

    @cached_property
    def user(self) -> Array:
        return self.column(lambda part: part.user)

    @cached_property
    def fold(self) -> Array:
        """Each row's fold for cross-fitting, from 0.

        Rows of one window share its passing effects, so under a time split each window is a fold. A window that has
        nearly all the rows is cut into periods, with each user in the period of their first rating. Under other
        splits, users are assigned to folds round-robin (grouped k-fold).
        """
        if not self.by_time:
            return np.unique(self.lottery[self.user], return_inverse=True)[1] % FOLDS
        window = np.unique(self.column(lambda part: np.full(len(part.user), part.holdout)), return_inverse=True)[1]
        if np.bincount(window).max() <= MAX_WINDOW * len(self):
            return window
        order = np.argsort(self.column(lambda part: part.questions.pairs.time), kind="stable")
        users, first = np.unique(self.user[order], return_index=True)
        period = first.argsort().argsort() * min(FOLDS, len(users)) // len(users)
        return period[np.searchsorted(users, self.user)]

    def gain(self, answer: Array, other: Array) -> Gain:
        """How much less `answer` errs than `other`. Both are predictions for these rows."""
        return Gain(np.square(self.truth - other) - np.square(self.truth - answer), self.user, self.fold)

    @cached_property
    def truth(self) -> Array:
        return self.column(lambda part: part.questions.scale.standard(part.rating))

    @cached_property
    def limits(self) -> Array:
        """The scale's two ends and its spread, for each row: folds differ slightly in them."""

        def of(part: Part) -> Array:
            scale = part.questions.scale
            return np.tile([*scale.standard(np.array([scale.low, scale.high])), scale.spread], (len(part.user), 1))

        return self.column(of).T

    def squared_error(self, prediction: Array) -> float:
        """Their sum, on the ratings' own scale, after clipping to it."""
        low, high, spread = self.limits
        return float(np.square((prediction.clip(low, high) - self.truth) * spread).sum())


def gather(holdouts: Sequence[Holdout], seed: int) -> dict[Situation, Evidence]:
    """Only the situations that have rows. The first is the usual one: the commonest, with known users if any."""
    usable = [holdout for holdout in holdouts if len(holdout.rated) and holdout.fitted.training.scale]
    if not usable:
        return {}
    lottery = np.random.default_rng(seed).random(usable[0].fitted.training.n_users)
    asked = [
        Part(Questions(one.fitted, *one.rating_pairs()), one.rated.rating, one.rated.user, number)
        for number, one in enumerate(usable)
    ]
    by_time = all(one.fitted.training.timed and one.rated.time.min() >= one.fitted.training.now for one in usable)
    real = _at_most(MOST_ROWS, asked, lottery)
    counts = np.bincount(np.concatenate([part.questions.situation for part in real]), minlength=len(Situation))
    usual, found = (counts[KNOWN] if counts[KNOWN].any() else counts).argmax(), {}
    for situation in sorted(Situation, key=lambda situation: situation != usual):
        validates, parts = situation == usual or counts[situation] >= ENOUGH, real
        if not validates and situation in STAGINGS:
            parts = [STAGINGS[situation](part) for part in _at_most(MOST_STAGED, real, lottery)]
        if pieces := [piece for part in parts for piece in _pieces(part, situation)]:
            found[situation] = Evidence(pieces, bool(validates), lottery, by_time)
    return found


def _at_most(rows: int, parts: list[Part], lottery: Array) -> list[Part]:
    """About so many rows, and all those of at least one user."""
    tickets = np.sort(np.concatenate([lottery[part.user] for part in parts]))
    return parts if len(tickets) <= rows else [part.only(lottery[part.user] <= tickets[rows]) for part in parts]


def _pieces(part: Part, situation: Situation) -> list[Part]:
    """The rows that are in this situation, in batches."""
    if not len(kept := np.flatnonzero(part.questions.situation == situation)):
        return []
    part = part.only(kept)
    batches = part.questions.batches(BATCH)
    return [Part(batch, part.rating[places], part.user[places], part.holdout) for places, batch in batches]


def _undated(part: Part) -> Part:
    questions = part.questions
    pairs = replace(questions.pairs, time=np.full(len(questions.pairs), questions.query.now))
    return replace(part, questions=replace(questions, pairs=pairs))


def _forgotten(part: Part) -> Part:
    query = part.questions.query
    blank = query.history.where(np.zeros(len(query.history), bool))
    query = replace(query, history=blank, trained=np.full(len(query), -1, np.int32))
    return replace(part, questions=replace(part.questions, query=query))


STAGINGS = {Situation.AHEAD: _undated, Situation.NEW_USER: _forgotten, Situation.BOTH_NEW: _forgotten}
