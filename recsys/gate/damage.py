"""Telling a damaged refit from one whose answers moved for good reason.

Distance from the evaluated model cannot tell them apart: where trends turn over, an honest refit shares no list
with it. Direction can. The refit has seen every event that the evaluated model saw, and the newest too, so none of
its parts should account for the events much worse. These are checks of integrity, and say nothing of accuracy.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.blending.answers import BLEND
from recsys.blending.panel import Holdout
from recsys.evaluation.bootstrap import Tally
from recsys.evaluation.metrics import ndcg
from recsys.events import Events, History
from recsys.gate.comparison import Comparison, Finding
from recsys.members.contract import Ranker, Rater
from recsys.members.inputs import Query

if TYPE_CHECKING:
    from recsys.model.recommender import Recommender

USERS = 300
EVENTS = 5000
MIN_RATINGS = 1000  # on fewer, honest fits differ as much as damaged ones
BATCH = 32
K = 10
CONFIDENCE = 0.99
MAX_ERROR_GROWTH = 0.05  # of the variance of the ratings
MAX_STANDING_LOSS = 0.05  # of the catalogue
MAX_NDCG_LOSS = 0.5  # of the evaluated model's


class Damage(NamedTuple):
    part: str
    after: str
    before: str


def damaged_parts(evaluated: Recommender, refitted: Recommender) -> Iterator[Finding]:
    """Members come first, as a damaged member is the likely cause of a damaged blend."""
    found = [*_damaged_raters(evaluated, refitted), *_damaged_rankers(evaluated, refitted)]
    for part, after, before in sorted(found, key=lambda damage: damage.part == BLEND):
        text = f"The refitted {part} {after}, against {before} for the evaluated one, which had seen less."
        yield Finding(text, f"its refitted {part} is damaged")


def _damaged_raters(evaluated: Recommender, refitted: Recommender) -> Iterator[Damage]:
    training = refitted.panel.training
    rated = training.history.rated
    if evaluated.rating is None or len(rated) < MIN_RATINGS:
        return
    users = np.random.default_rng(0).permutation(np.flatnonzero(rated.sizes))[:USERS]
    events = _events(rated.take(users), users)
    events = events[np.random.default_rng(0).permutation(len(events))[:EVENTS]]
    before, after = _squared_errors(evaluated, events), _squared_errors(refitted, events)
    for name in before:
        found = Comparison.of(after[name], before[name], CONFIDENCE, higher_is_better=False)
        if found.worse_by(MAX_ERROR_GROWTH * training.rating_scale.spread**2):
            yield Damage(name, f"misses known ratings by {found.value**0.5:.2f}", f"{found.reference**0.5:.2f}")


def _squared_errors(model: Recommender, events: Events) -> dict[str, Tally]:
    assert model.rating is not None
    scale = model.panel.training.rating_scale
    query, pairs = Holdout(model.panel, events).rating_questions()
    predictions = {}
    for name in model.rating.members:
        method, state = model.panel.members[name]
        if isinstance(method, Rater) and method.on_scale:
            predictions[name] = method.predict(state, query, pairs).clip(scale.low, scale.high)
    predictions[BLEND] = model.rating.predict(model.panel, query, pairs).prediction
    return {name: Tally.of(events.user, np.square(values - events.rating)) for name, values in predictions.items()}


def _damaged_rankers(evaluated: Recommender, refitted: Recommender) -> Iterator[Damage]:
    """Both are shown the older histories, and should favour what their users liked next."""
    users, wanted = Holdout(evaluated.panel, _newest_events(evaluated, refitted)).wanted
    if not len(users):
        return
    old = evaluated.panel.training.query(users)
    models = (refitted, replace(old, now=refitted.panel.training.now)), (evaluated, old)
    for name, (method, _) in evaluated.panel.members.items():
        judged_by_ratings = isinstance(method, Rater) and method.on_scale and name not in evaluated.ranking.members
        if judged_by_ratings or not isinstance(method, Ranker):
            continue
        after, before = (_standing(model, name, query, wanted) for model, query in models)
        found = Comparison.of(after, before, CONFIDENCE, higher_is_better=True)
        if found.worse_by(MAX_STANDING_LOSS):
            yield Damage(name, f"puts lately liked items above {found.value:.0%} of all", f"{found.reference:.0%}")
    after, before = (
        Tally.of(users, ndcg(model.ranking.top(model.panel, query, K), wanted, K)) for model, query in models
    )
    found = Comparison.of(after, before, CONFIDENCE, higher_is_better=True)
    if found.worse_by(MAX_NDCG_LOSS * found.reference):
        yield Damage(BLEND, f"lists lately liked items with an NDCG of {found.value:.3f}", f"{found.reference:.3f}")


def _newest_events(evaluated: Recommender, refitted: Recommender) -> Events:
    """The events that only the refit has, of the users who were active last; those known to both come first."""
    old, new = evaluated.panel.training.history, refitted.panel.training.history
    active = np.flatnonzero(new.sizes > old.sizes)
    users = active[np.lexsort([new.time[new.indptr[active + 1] - 1], old.sizes[active] > 0])[-USERS:]]
    return _events(new.take(users), users)


def _standing(model: Recommender, name: str, query: Query, wanted: sparse.csr_array) -> Tally:
    """The share of the catalogue that a member scores below a wanted item, with ties counted as half."""
    method, state = model.panel.members[name]
    assert isinstance(method, Ranker)
    shares = []
    for start in range(0, len(query), BATCH):
        rows = np.arange(start, min(start + BATCH, len(query)))
        for scores, row in zip(method.score(state, query.take(rows)), rows, strict=True):
            ordered, asked = np.sort(scores), scores[wanted.indices[wanted.indptr[row] : wanted.indptr[row + 1]]]
            below = ordered.searchsorted(asked, "left") + ordered.searchsorted(asked, "right")
            shares.append(below.mean() / 2 / len(scores))
    return Tally.of(np.arange(len(query)), np.array(shares))


def _events(history: History, users: Array) -> Events:
    return Events.of(users[history.user], history.item, history.rating, history.weight, history.time)
