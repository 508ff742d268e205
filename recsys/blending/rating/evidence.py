"""The held-out ratings that a blend learns from, sorted by situation.

Hold-outs may lack a situation that users will ask about: a random split has no new users, and no pair without a
timestamp. Its questions are then asked again, with the history or the moment taken away.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recsys.arrays import Array
from recsys.blending.panel import Holdout
from recsys.blending.rating.linear import FOLDS
from recsys.blending.rating.questions import BATCH, Questions, Situation

MOST_ROWS, MOST_STAGED = 400_000, 40_000
ENOUGH = 500  # real rows that make a situation count in validation
KNOWN = slice(Situation.NEW_USER)


@dataclass(frozen=True)
class Part:
    """Questions to one panel, with their answers."""

    questions: Questions
    rating: Array
    user: Array  # codes, which are the same in every hold-out

    def only(self, kept: Array) -> "Part":
        return Part(self.questions.only(kept), self.rating[kept], self.user[kept])


@dataclass(frozen=True)
class Evidence:
    """The rows of one situation, in standard units."""

    parts: list[Part]
    validates: bool  # whether they are all real, and count in the validation scores
    lottery: Array  # a random number from 0 to 1 for each user code

    def __len__(self) -> int:
        return len(self.user)

    def column(self, of: Callable[[Part], Array]) -> Array:
        return np.concatenate([of(part) for part in self.parts])

    @cached_property
    def user(self) -> Array:
        return self.column(lambda part: part.user)

    @cached_property
    def fold(self) -> Array:
        """Users take turns, in the lottery's order, so that few users still fill several folds."""
        return np.unique(self.lottery[self.user], return_inverse=True)[1] % FOLDS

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
    usable = [holdout for holdout in holdouts if len(holdout.rated) and holdout.panel.training.scale]
    if not usable:
        return {}
    lottery = np.random.default_rng(seed).random(usable[0].panel.training.n_users)
    asked = [Part(Questions(one.panel, *one.rating_questions()), one.rated.rating, one.rated.user) for one in usable]
    real = _at_most(MOST_ROWS, asked, lottery)
    counts = np.bincount(np.concatenate([part.questions.situation for part in real]), minlength=len(Situation))
    usual, found = (counts[KNOWN] if counts[KNOWN].any() else counts).argmax(), {}
    for situation in sorted(Situation, key=lambda situation: situation != usual):
        validates, parts = situation == usual or counts[situation] >= ENOUGH, real
        if not validates and situation in STAGINGS:
            parts = [STAGINGS[situation](part) for part in _at_most(MOST_STAGED, real, lottery)]
        if pieces := [piece for part in parts for piece in _pieces(part, situation)]:
            found[situation] = Evidence(pieces, bool(validates), lottery)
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
    return [Part(batch, part.rating[places], part.user[places]) for places, batch in part.questions.batches(BATCH)]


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
