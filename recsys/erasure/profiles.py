"""Taking users out of the profile that a version keeps of its data.

The profile's sketches hold hashes of some users, with their events. Its counts matter too: the next retrain's data
lacks these users, and must not look as if it had lost rows.
"""

from dataclasses import replace

import numpy as np

from recsys.arrays import Array
from recsys.core.events import History
from recsys.model.folder import Stored
from recsys.validation.profile import IdSketch, PairSketch, Profile, Ratings, Times


def profile_without_users(profile: Profile, model: Stored, erased: Array) -> Profile:
    """The profile as it would be without some users.

    A model's histories have only the latest time of a repeated pair, and no dislikes or returns. Where the data has
    these, the counts are estimates.

    Args:
        profile: That of the data that the model was fitted on.
        model: The model, with the users still in it.
        erased: A mask over the model's user ids.
    """
    history = model.fitted.training.history
    theirs = history.take(np.flatnonzero(erased))
    theirs = replace(theirs, count=theirs.count * (profile.events / max(1, history.count.sum(dtype=float))))
    remaining = history.take(np.flatnonzero(~erased))
    user_hashes = model.users.hashes[erased].astype(np.uint32)
    item_hashes = model.catalogue.items.hashes.astype(np.uint32)
    events = max(1, profile.events - round(float(theirs.count.sum(dtype=float))))
    changes = {
        "events": events,
        "ratings": profile.ratings and _ratings(profile.ratings, profile.events, events, theirs, remaining),
        "times": profile.times and _times(profile.times, theirs),
        "users": _users(profile.users, user_hashes, int(np.count_nonzero(theirs.sizes))),
        "items": _items(profile.items, item_hashes[theirs.item], theirs.count),
        "pairs": _pairs(profile.pairs, user_hashes),
    }
    return profile.model_copy(update=changes)


def _ratings(ratings: Ratings, events_before: int, events: int, theirs: History, remaining: History) -> Ratings | None:
    if not len(theirs.rated):
        return ratings.model_copy(update={"share": min(1.0, ratings.share * events_before / events)})
    if not len(remaining.rated):
        return None
    share = np.clip((ratings.share * events_before - len(theirs.rated)) / events, len(remaining.rated) / events, 1)
    percentiles = np.quantile(remaining.rated.rating, np.linspace(0, 1, len(ratings.percentiles)), method="lower")
    return ratings.model_copy(update={"share": float(share), "percentiles": percentiles.tolist()})


def _times(times: Times, theirs: History) -> Times:
    last_mark = (np.searchsorted(times.marks, theirs.time, "right") - 1).clip(min=0)
    since = np.bincount(last_mark, theirs.count, len(times.marks))[::-1].cumsum()[::-1]
    return times.model_copy(
        update={"events_since": (times.events_since - since).clip(min=0).round().astype(int).tolist()}
    )


def _users(sketch: IdSketch, hashes: Array, with_events: int) -> IdSketch:
    events = np.where(np.isin(sketch.hashes, hashes), 0, sketch.events)
    return _with_events(sketch, events).model_copy(update={"distinct": max(0, sketch.distinct - with_events)})


def _items(sketch: IdSketch, hashes: Array, counts: Array) -> IdSketch:
    sketched = np.isin(hashes, sketch.hashes)
    removed = np.bincount(np.searchsorted(sketch.hashes, hashes[sketched]), counts[sketched], len(sketch.hashes))
    return _with_events(sketch, sketch.events - removed.round().astype(int))


def _with_events(sketch: IdSketch, events: Array) -> IdSketch:
    kept = events > 0
    return sketch.model_copy(update={"hashes": np.array(sketch.hashes)[kept].tolist(), "events": events[kept].tolist()})


def _pairs(sketch: PairSketch, hashes: Array) -> PairSketch:
    kept = np.flatnonzero(~np.isin(sketch.user, hashes))
    columns = {name: column for name, column in sketch if isinstance(column, list)}
    return sketch.model_copy(update={name: [column[row] for row in kept] for name, column in columns.items()})
