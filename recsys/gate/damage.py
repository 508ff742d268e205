"""Telling a damaged refit from one whose answers moved for good reason.

Distance from the evaluated model cannot tell them apart: where trends turn over, an honest refit shares no list
with it. Direction can. The refit has seen every event that the evaluated model saw, and the newest too, so none of
its parts should account for the events much worse. These are checks of integrity, and say nothing of accuracy.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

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
RATINGS = 5000
MIN_EVENTS = 1000  # on fewer, honest fits differ as much as damaged ones
BATCH = 32
K = 10
CONFIDENCE = 0.99
MAX_ERROR_GROWTH = 0.1  # of the ratings' variance; or the share of the ratings that are new, if that is more
MAX_NDCG_LOSS = 0.5  # of the evaluated model's
# An item's standing is the share of the catalogue that a member scores below it.
MAX_LIKED_FALL = 0.05
MAX_FAVOURITE_FALL = 0.25


class Damage(NamedTuple):
    part: str
    after: str
    before: str


def damaged_parts(evaluated: Recommender, refitted: Recommender) -> Iterator[Finding]:
    """Members come first, as a damaged member is the likely cause of a damaged blend."""
    found = [*_damaged_raters(evaluated, refitted), *_damaged_rankers(evaluated, refitted)]
    for part, after, before in sorted(found, key=lambda damage: damage.part == BLEND):
        text = f"The refitted {part} {after}, against {before} for the evaluated one."
        yield Finding(text, f"its refitted {part} is damaged")


def some_users(history: History, count: int) -> Array:
    return np.random.default_rng(0).permutation(np.flatnonzero(history.sizes))[:count]


def _damaged_raters(evaluated: Recommender, refitted: Recommender) -> Iterator[Damage]:
    training = refitted.panel.training
    rated = training.history.rated
    if evaluated.rating is None or len(rated) < MIN_EVENTS:
        return
    events = _events_of(rated, some_users(rated, USERS))
    events = events[np.random.default_rng(0).permutation(len(events))[:RATINGS]]
    before, after = _squared_errors(evaluated, events), _squared_errors(refitted, events)
    growth = max(MAX_ERROR_GROWTH, 1 - len(evaluated.panel.training.history.rated) / len(rated))
    for name in before:
        found = Comparison.of(after[name], before[name], CONFIDENCE, higher_is_better=False)
        if found.worse_by(growth * training.rating_scale.spread**2):
            yield Damage(name, f"misses known ratings by {found.value**0.5:.2f}", f"{found.reference**0.5:.2f}")


def _squared_errors(model: Recommender, events: Events) -> dict[str, Tally]:
    assert model.rating is not None
    scale = model.panel.training.rating_scale
    query, pairs = Holdout(model.panel, events).rating_questions()
    predictions = {BLEND: model.rating.predict(model.panel, query, pairs).prediction}
    for name in model.rating.members:
        method, state = model.panel.members[name]
        if isinstance(method, Rater) and method.on_scale:
            predictions[name] = method.predict(state, query, pairs).clip(scale.low, scale.high)
    errors = {name: np.nan_to_num(one - events.rating, nan=scale.high - scale.low) for name, one in predictions.items()}
    return {name: Tally.of(events.user, np.square(one)) for name, one in errors.items()}


def _damaged_rankers(evaluated: Recommender, refitted: Recommender) -> Iterator[Damage]:
    """Both are shown the older histories, and should favour what their users liked next."""
    old = evaluated.panel.training
    users, wanted = Holdout(evaluated.panel, _newest_events(old.history, refitted.panel.training.history)).wanted
    if len(old.history) < MIN_EVENTS or not len(users):
        return
    active, anyone, models = old.query(users), old.query(some_users(old.history, USERS)), (refitted, evaluated)
    for name in _rankers(evaluated):
        liked = _compare_standings(models, name, active, np.split(wanted.indices, wanted.indptr[1:-1]))
        favourites = [np.argsort(scores)[-K:].copy() for scores in _scores(evaluated, name, anyone)]
        kept = _compare_standings(models, name, anyone, favourites)
        # A sale's deals go with everything, so an honest refit may rank them lower. It keeps its favourites, though.
        if liked.worse_by(MAX_LIKED_FALL) and kept.worse_by(MAX_LIKED_FALL):
            yield Damage(name, f"puts lately liked items above {liked.value:.0%} of all", f"{liked.reference:.0%}")
        elif kept.worse_by(MAX_FAVOURITE_FALL) and liked.shortfall > -MAX_LIKED_FALL:
            yield Damage(name, f"puts its former favourites above {kept.value:.0%} of all", f"{kept.reference:.0%}")
    after, before = (Tally.of(users, ndcg(one.ranking.top(one.panel, active, K), wanted, K)) for one in models)
    found = Comparison.of(after, before, CONFIDENCE, higher_is_better=True)
    if found.worse_by(MAX_NDCG_LOSS * found.reference):
        yield Damage(BLEND, f"lists lately liked items with an NDCG of {found.value:.3f}", f"{found.reference:.3f}")


def _rankers(model: Recommender) -> Iterator[str]:
    """With those that give the rating blend a mere signal, which has no error to measure."""
    for name, (method, _) in model.panel.members.items():
        signal = isinstance(method, Rater) and not method.on_scale
        if isinstance(method, Ranker) and (signal or name in model.ranking.members):
            yield name


def _newest_events(old: History, new: History) -> Events:
    """The events of the users who were active last, of those with something new; known users come first."""
    active = np.flatnonzero(new.sizes > old.sizes)
    order = np.lexsort([new.time[new.indptr[active + 1] - 1], old.sizes[active] > 0])
    return _events_of(new, active[order[-USERS:]])


def _compare_standings(models: tuple[Recommender, ...], name: str, query: Query, items: list[Array]) -> Comparison:
    after, before = (
        Tally.of(np.arange(len(query)), np.fromiter(map(_standing, _scores(model, name, query), items), float))
        for model in models
    )
    return Comparison.of(after, before, CONFIDENCE, higher_is_better=True)


def _standing(scores: Array, items: Array) -> float:
    """Ties count as half."""
    ordered, asked = np.sort(scores), scores[items]
    return (ordered.searchsorted(asked, "left") + ordered.searchsorted(asked, "right")).mean() / 2 / len(scores)


def _scores(model: Recommender, name: str, query: Query) -> Iterator[Array]:
    method, state = model.panel.members[name]
    assert isinstance(method, Ranker)
    for rows in np.split(np.arange(len(query)), range(BATCH, len(query), BATCH)):
        yield from method.score(state, query.take(rows))


def _events_of(history: History, users: Array) -> Events:
    taken = history.take(users)
    return Events.of(users[taken.user], taken.item, taken.rating, taken.weight, taken.time)
