"""The same metrics for answers that come as tables: another system's, or a champion's in service."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from recsys.arrays import Array, offsets
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.core.events import History
from recsys.core.feedback import split_feedback
from recsys.core.ids import Vocabulary, as_ids
from recsys.core.results import Lists
from recsys.data.history import interpret_frame
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError
from recsys.evaluation.evaluate import ListTest, RatingTest
from recsys.members.inputs import Scale, Training, without_rejected

PAIR = ["user_id", "item_id"]
NAME = "answers"


def evaluate_answers(
    answers: pd.DataFrame,
    events: pd.DataFrame,
    earlier: pd.DataFrame | None = None,
    k: int = 10,
    repeats: bool = False,
    liked_from: float | None = None,
) -> dict[str, float]:
    """Score lists, which have a `rank` or a `score`, or else each `prediction`, against later events.

    The answers have `user_id` and `item_id`, and events are read as a history is. With the `earlier` events, which
    the system learned from, seen items no longer count as hits unless `repeats` is set, known and new users are also
    measured apart, and catalogue coverage and novelty are added.
    """
    _require_ids(answers, "answers")
    key = GroundTruth.of(events, earlier, answers["item_id"], repeats, liked_from)
    if len(answers) and (key.users.encode(answers["user_id"]) == key.users.unknown).all():
        raise RecsysError("No user of the answers is in the events. Check that both files use the same ids.")
    if "rank" in answers or "score" in answers:
        if not (lists := key.mark_lists(answers, k)):
            raise RecsysError(
                "No event shows a user liking an item that was new to them, so a list has nothing to hit. "
                "Give later events, lower `liked_from`, or set `repeats = true`."
            )
        return lists.overall(NAME) | ({} if earlier is None else lists.variety(NAME) | lists.by_group(NAME))
    if "prediction" not in answers:
        raise RecsysError("The answers need a `prediction` column, or for lists a `rank` or a `score`. Add one.")
    if not (ratings := key.mark_ratings(answers)):
        raise RecsysError("The events have no ratings to compare predictions with. Give rated events, or lists.")
    return ratings.overall(NAME) | ({} if earlier is None else ratings.by_group(NAME))


@dataclass(frozen=True)
class GroundTruth:
    """Later events, as a hold-out with ids of its own."""

    users: Vocabulary
    items: Vocabulary
    test: Holdout

    @classmethod
    def of(
        cls,
        events: pd.DataFrame,
        earlier: pd.DataFrame | None,
        listed: pd.Series,
        repeats: bool,
        liked_from: float | None,
    ) -> Self:
        later = interpret_frame(events, InputSettings(), "the events")
        known = interpret_frame(events[:0] if earlier is None else earlier, InputSettings(), "the earlier events")
        users, items = _vocabulary(later.users, known.users), _vocabulary(later.items, known.items, listed)
        before, after = (one.recoded(users.encode(one.users), items.encode(one.items)) for one in (known, later))
        rated = before if before.rated.any() else after
        scale = Scale.of(rated.rating[rated.rated], liked_from) if rated.rated.any() else None
        user_features, item_features = (sparse.csr_array((ids.size, 0)) for ids in (users, items))
        before, rejected = split_feedback(before, users.size, items.size)
        history = without_rejected(History.of(before, users.size, items.size), rejected, scale)
        training = Training(history, scale, 0, user_features, item_features, repeats, rejected)
        return cls(users, items, Holdout(FittedMembers(training, {}), after))

    def mark_ratings(self, answers: pd.DataFrame) -> RatingTest | None:
        """Where a pair is rated more than once, its predictions are taken in turn, and the last serves for the rest."""
        truth = self.test.rated
        if not len(truth):
            return None
        given = self._pairs(self.users.encode(answers["user_id"]), self.items.encode(answers["item_id"]))
        order, asked = np.argsort(given, kind="stable"), self._pairs(self.test.events.user, self.test.events.item)
        turn = pd.Series(asked).groupby(asked).cumcount().to_numpy()
        first, stop = (np.searchsorted(given[order], asked, side) for side in ("left", "right"))
        if (missing := (first == stop)[self.test.events.rated]).any():
            user, item = self.users.ids[truth.user[missing][0]], self.items.ids[truth.item[missing][0]]
            raise RecsysError(
                f"{missing.sum():,} of {len(truth):,} rated events have no prediction, such as user {user} with item "
                f"{item}. Predict every pair, since leaving out the hard ones would flatter the result."
            )
        matched = answers.iloc[order[np.minimum(first + turn, stop - 1)[self.test.events.rated]]]
        bounded = "lower" in answers and "upper" in answers
        intervals = {NAME: (_numbers(matched, "lower"), _numbers(matched, "upper"))} if bounded else {}
        return RatingTest.of(self.test.fitted.training, truth, {NAME: _numbers(matched, "prediction")}, intervals)

    def mark_lists(self, answers: pd.DataFrame, k: int) -> ListTest | None:
        """A rank that is skipped stays an empty place."""
        if k < 1:
            raise RecsysError(f"k is {k}. Choose 1 or more.")
        users, relevant = self.test.relevant
        if not len(users):
            return None
        user, item, rank = self.users.encode(answers["user_id"]), self.items.encode(answers["item_id"]), _ranks(answers)
        kept = np.isin(user, users) & (rank <= k)
        row, place = np.searchsorted(users, user[kept]), rank[kept].astype(np.int64) - 1
        lengths = np.zeros(len(users), np.int64)
        np.maximum.at(lengths, row, place + 1)
        indptr = offsets(lengths)
        listed = np.full(indptr[-1], self.items.unknown, np.int32)
        listed[indptr[row] + place] = item[kept]
        lists = Lists(indptr, listed, np.zeros(len(listed), np.float32))
        return ListTest.of(self.test.fitted.training, users, relevant, {NAME: lists}, k)

    def _pairs(self, user: Array, item: Array) -> Array:
        return user.astype(np.int64) * self.items.size + item


def _require_ids(table: pd.DataFrame, what: str) -> None:
    for column in PAIR:
        if column not in table or table[column].isna().any():
            raise RecsysError(
                f"The {what} need a `{column}` in every row. Add the column, or drop the rows without one."
            )


def _vocabulary(*columns: pd.Series | pa.Array) -> Vocabulary:
    return Vocabulary(pa.chunked_array([as_ids(column) for column in columns]).unique())


def _numbers(answers: pd.DataFrame, column: str) -> Array:
    values = pd.to_numeric(answers[column], errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (bad := ~np.isfinite(values)).any():
        example = answers[bad].iloc[0]
        raise RecsysError(
            f"{bad.sum():,} of the answers have a `{column}` that is not a finite number, such as {example[column]} "
            f"for user {example['user_id']}. Give each a number."
        )
    return values


def _ranks(answers: pd.DataFrame) -> Array:
    """Equal scores keep the table's order."""
    if "rank" in answers:
        rank = _numbers(answers, "rank")
    else:
        scores = pd.Series(_numbers(answers, "score")).groupby(answers["user_id"].to_numpy())
        rank = scores.rank(method="first", ascending=False).to_numpy()
    if ((rank < 1) | (rank % 1 != 0)).any():
        raise RecsysError(
            "Some ranks are not whole numbers from 1. Number each list 1, 2, 3, or give a `score` instead."
        )
    for column in ("item_id", "rank"):
        if (repeated := answers.assign(rank=rank).duplicated(["user_id", column])).any():
            user = answers["user_id"][repeated].iloc[0]
            raise RecsysError(f"The list of user {user} has the same `{column}` twice. Remove the repeats.")
    return rank
