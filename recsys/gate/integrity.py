"""Telling a damaged refit from one whose answers moved for good reason.

Distance from the evaluated model cannot tell them apart: where trends turn over, an honest refit shares no list
with it. Direction can. The refit has seen every event that the evaluated model saw, and the newest too, so none of
its parts should account for the events much worse. These are checks of integrity, and say nothing of accuracy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.blending.fitted import Holdout
from recsys.core.events import Events, History
from recsys.core.metrics import ndcg
from recsys.core.results import BLEND
from recsys.evaluation.bootstrap import Comparison, PerUserMetric
from recsys.gate.policy import Finding
from recsys.members.contract import Ranker, Rater
from recsys.members.inputs import Query, Training

if TYPE_CHECKING:
    from recsys.model.recommender import Recommender

SERVED_USERS = 200
MIN_VARIETY = 0.2  # as a share of the evaluated model's, counting the distinct items beyond a single list's


def check_artifact(evaluated: Recommender, load: Callable[[], Recommender]) -> list[Finding]:
    """The first finding is the least that any champion must do: load, and give full lists with finite scores."""
    try:
        refitted = load()
        service = check_service(refitted)
        return [service] if service.fault else [service, *_agreement(evaluated, refitted)]
    except Exception as error:  # a damaged model can fail in any way, and each is a reason to refuse it
        return [
            Finding(f"The refitted model failed with {type(error).__name__}: {error}", "it does not load and score")
        ]


def check_service(model: Recommender) -> Finding:
    for name, member in model.fitted.members.items():
        if not all(np.isfinite(array).all() for array in member.state.values()):
            return Finding(f"The refitted {name} holds numbers that are not finite.", f"its refitted {name} is damaged")
    users = _probed_users(model)
    lists = _recommend(model, users)
    scores = [lists["score"].to_numpy(), _predict(model, lists).ravel()]
    if not np.isfinite(np.concatenate(scores)).all():
        return Finding("The refitted model gives scores that are not finite.", "its scores are not finite")
    lengths = np.bincount(model.users.encode(lists["user_id"]), minlength=model.users.size)[users]
    if short := int((lengths < _eligible(model, users).clip(max=K)).sum()):
        return Finding(f"The refitted model gave {short} of {len(users)} users a short list.", "its lists are not full")
    return Finding(f"The refitted model loads, and gave {len(users)} users full lists with finite scores.")


def _agreement(evaluated: Recommender, refitted: Recommender) -> Iterator[Finding]:
    """Its answers must be close to the evaluated model's, unless the newer events are why they moved."""
    if part := _altered(evaluated, refitted):
        yield Finding(f"The refitted model does not have the evaluated model's {part}.", f"its {part} are damaged")
        return
    yield from damaged_parts(evaluated, refitted)
    users = _probed_users(evaluated)
    before, after = _recommend(evaluated, users), _recommend(refitted, users)
    if before.empty or after.empty:
        return
    was, now = before["item_id"].nunique(), after["item_id"].nunique()
    collapsed = was > 5 * K and now - K < MIN_VARIETY * (was - K)
    yield Finding(
        f"Its lists for {len(users)} users span {now:,} items, where the evaluated model's span {was:,}"
        f"{': far too few' if collapsed else ''}.",
        "its lists cover too little of the catalogue" if collapsed else None,
    )
    shared = len(before.merge(after, on=["user_id", "item_id"])) / len(after)
    text = f"Those lists share {shared:.0%} of their items with the evaluated model's"
    if refitted.rating and evaluated.rating:
        gap = np.abs(_predict(refitted, before) - _predict(evaluated, before))[:, 0].mean()
        text += f", and predicted ratings differ by {gap:.2g} on average"
    yield Finding(f"{text}.")


def _altered(evaluated: Recommender, refitted: Recommender) -> str | None:
    """Which of the parts that a refit only carries over has changed, if any."""
    if not (refitted.users.ids.equals(evaluated.users.ids) and refitted.items.ids.equals(evaluated.items.ids)):
        return "ids"
    training = refitted.fitted.training  # a later dislike or return takes an item out of a history
    if (training.history.sizes + _rejections(training) < evaluated.fitted.training.history.sizes).any():
        return "histories"
    for before, after in ((evaluated.rating, refitted.rating), (evaluated.ranking, refitted.ranking)):
        if before and not (after and all(np.array_equal(after.arrays[key], one) for key, one in before.arrays.items())):
            return "blend weights"
    return None


def _probed_users(model: Recommender) -> Array:
    return some_users(model.fitted.training.history, SERVED_USERS)


def _recommend(model: Recommender, users: Array) -> pd.DataFrame:
    return model.recommend(model.users.decode(users), K)


def _predict(model: Recommender, pairs: pd.DataFrame) -> Array:
    if model.rating is None or pairs.empty:
        return np.empty((0, 3))
    return model.predict(pairs[["user_id", "item_id"]])[["prediction", "lower", "upper"]].to_numpy()


def _eligible(model: Recommender, users: Array) -> Array:
    training = model.fitted.training
    seen = 0 if training.repeats else training.history.sizes[users]
    return np.count_nonzero(training.item_sizes) - seen - _rejections(training)[users]


def _rejections(training: Training) -> Array:
    """The number of items that each user disliked or returned in full."""
    return np.zeros(training.n_users, int) if training.rejected is None else np.diff(training.rejected.indptr)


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
    training = refitted.fitted.training
    rated = training.history.rated
    if evaluated.rating is None or len(rated) < MIN_EVENTS:
        return
    events = _events_of(rated, some_users(rated, USERS))
    events = events[np.random.default_rng(0).permutation(len(events))[:RATINGS]]
    before, after = _squared_errors(evaluated, events), _squared_errors(refitted, events)
    growth = max(MAX_ERROR_GROWTH, 1 - len(evaluated.fitted.training.history.rated) / len(rated))
    for name in before:
        found = Comparison.of(after[name], before[name], CONFIDENCE, higher_is_better=False)
        if found.worse_by(growth * training.rating_scale.spread**2):
            yield Damage(name, f"misses known ratings by {found.value**0.5:.2f}", f"{found.reference**0.5:.2f}")


def _squared_errors(model: Recommender, events: Events) -> dict[str, PerUserMetric]:
    assert model.rating is not None
    scale = model.fitted.training.rating_scale
    query, pairs = Holdout(model.fitted, events).rating_pairs()
    predictions = {BLEND: model.rating.predict(model.fitted, query, pairs).prediction}
    for name in model.rating.members:
        method, state = model.fitted.members[name]
        if isinstance(method, Rater) and method.on_scale:
            predictions[name] = method.predict(state, query, pairs).clip(scale.low, scale.high)
    errors = {name: np.nan_to_num(one - events.rating, nan=scale.high - scale.low) for name, one in predictions.items()}
    return {name: PerUserMetric.of(events.user, np.square(one)) for name, one in errors.items()}


def _damaged_rankers(evaluated: Recommender, refitted: Recommender) -> Iterator[Damage]:
    """Both are shown the older histories, and should favour what their users liked next."""
    old = evaluated.fitted.training
    users, relevant = Holdout(evaluated.fitted, _newest_events(old.history, refitted.fitted.training.history)).relevant
    if len(old.history) < MIN_EVENTS or not len(users):
        return
    active, anyone, models = old.query(users), old.query(some_users(old.history, USERS)), (refitted, evaluated)
    for name in _rankers(evaluated):
        liked = _compare_standings(models, name, active, np.split(relevant.indices, relevant.indptr[1:-1]))
        favourites = [np.argsort(scores)[-K:].copy() for scores in _scores(evaluated, name, anyone)]
        kept = _compare_standings(models, name, anyone, favourites)
        # A sale's deals go with everything, so an honest refit may rank them lower. It keeps its favourites, though.
        if liked.worse_by(MAX_LIKED_FALL) and kept.worse_by(MAX_LIKED_FALL):
            yield Damage(name, f"puts lately liked items above {liked.value:.0%} of all", f"{liked.reference:.0%}")
        elif kept.worse_by(MAX_FAVOURITE_FALL) and liked.shortfall > -MAX_LIKED_FALL:
            yield Damage(name, f"puts its former favourites above {kept.value:.0%} of all", f"{kept.reference:.0%}")
    after, before = (
        PerUserMetric.of(users, ndcg(one.ranking.top(one.fitted, active, K), relevant, K)) for one in models
    )
    found = Comparison.of(after, before, CONFIDENCE, higher_is_better=True)
    if found.worse_by(MAX_NDCG_LOSS * found.reference):
        yield Damage(BLEND, f"lists lately liked items with an NDCG of {found.value:.3f}", f"{found.reference:.3f}")


def _rankers(model: Recommender) -> Iterator[str]:
    """With those that give the rating blend a mere signal, which has no error to measure."""
    for name, (method, _) in model.fitted.members.items():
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
        PerUserMetric.of(np.arange(len(query)), np.fromiter(map(_standing, _scores(model, name, query), items), float))
        for model in models
    )
    return Comparison.of(after, before, CONFIDENCE, higher_is_better=True)


def _standing(scores: Array, items: Array) -> float:
    """Ties count as half."""
    ordered, asked = np.sort(scores), scores[items]
    return (ordered.searchsorted(asked, "left") + ordered.searchsorted(asked, "right")).mean() / 2 / len(scores)


def _scores(model: Recommender, name: str, query: Query) -> Iterator[Array]:
    method, state = model.fitted.members[name]
    assert isinstance(method, Ranker)
    for rows in np.split(np.arange(len(query)), range(BATCH, len(query), BATCH)):
        yield from method.score(state, query.take(rows))


def _events_of(history: History, users: Array) -> Events:
    taken = history.take(users)
    return Events.of(users[taken.user], taken.item, taken.rating, taken.weight, taken.time)
