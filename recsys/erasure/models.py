"""Erasing users from one packaged model while it goes on serving.

Neither a file system nor an object store can replace a folder in one step, so the rewrite has three:

1. The new model is written beside the old, as a standby. It counts once its manifest, the last file, is there.
2. `MLmodel` is pointed at the standby, and the old files are replaced one by one. `Recommender.load` also prefers it.
3. `MLmodel` is pointed back, and the standby is deleted.

A kill in step 1 leaves the old model. After that it leaves the new one, and the next call does steps 2 and 3 again.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from recsys.arrays import Floats, Indices, Mask
from recsys.core.events import History
from recsys.data.schema.rows import IdFilter
from recsys.erasure.forgotten import hashed_ids
from recsys.model.folder import (
    MANIFEST,
    STANDBY,
    USERS,
    IncompleteModelError,
    StoredModel,
    copy_without_users,
    user_ids,
)
from recsys.tracking import lineage, packaging
from recsys.tracking.client import Files, put_text
from recsys.validation.profile import IdSketch, PairSketch, Profile, Ratings, Times

MLMODEL = "MLmodel"
OWN_FOLDER = f"data/{packaging.MODEL}"  # where a packaged model keeps the recommender's files
STANDBY_FOLDER = f"data/{STANDBY}{packaging.MODEL}"


def erase_from_model(model: Files, users: IdFilter, scratch: Path) -> bool:
    """Remove some users from a packaged model and its lineage, and hash any `exclude_users` that are in clear.

    Args:
        model: The folder that holds `MLmodel`.
        users: Whom to remove.
        scratch: A folder with room for two copies of the model.

    Returns:
        Whether the model held any of them.

    Raises:
        IncompleteModelError: If it is damaged, so that it cannot be rewritten.
    """
    with TemporaryDirectory(dir=scratch) as name:
        work = Path(name)
        if model.exists(f"{STANDBY_FOLDER}/{MANIFEST}"):
            _replace_own_folder(model, model.fetch(STANDBY_FOLDER, work), work)
        model.delete(STANDBY_FOLDER)
        _hash_exclusions(model, work)
        erased = users(user_ids(model.fetch(f"{OWN_FOLDER}/{USERS}", work)))
        if not erased.any():
            return False
        source = model.fetch(OWN_FOLDER, work)
        draft = work / "draft"
        before = StoredModel.load(source, packaging.registry_is_trusted())
        copy_without_users(source, draft, erased, packaging.registry_is_trusted())
        if stored := _read_lineage(model, work):
            profile = profile_without_users(Profile.model_validate(stored["profile"]), before, erased)
            removed = stored["profile"]["events"] - profile.events
            stored["forgotten_events"] = stored.get("forgotten_events", 0) + removed
            stored["profile"] = profile.model_dump(mode="json", exclude_unset=True)
            (draft / lineage.FILE).write_text(json.dumps(stored))  # in the standby, so that both change or neither
        for file_name in _manifest_last(draft):
            model.put(f"{STANDBY_FOLDER}/{file_name}", draft / file_name)
        _replace_own_folder(model, draft, work)
        return True


def _replace_own_folder(model: Files, standby: Path, scratch: Path) -> None:
    """Replace the model's own files with those in the local folder `standby`: steps 2 and 3 of the rewrite."""
    _point_at(model, STANDBY_FOLDER, scratch)
    for name in _manifest_last(standby):
        model.put(name if name == lineage.FILE else f"{OWN_FOLDER}/{name}", standby / name)
    _point_at(model, OWN_FOLDER, scratch)
    model.delete(f"{STANDBY_FOLDER}/{MANIFEST}")
    model.delete(STANDBY_FOLDER)


def _point_at(model: Files, folder: str, scratch: Path) -> None:
    """Make `MLmodel` name the folder that MLflow is to load."""
    file = model.fetch(MLMODEL, scratch)
    if file.exists():
        put_text(model, MLMODEL, re.sub(r"(?m)^( +data: ).*$", rf"\g<1>{folder}", file.read_text("utf-8")), scratch)


def _manifest_last(folder: Path) -> list[str]:
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return sorted(names, key=lambda name: (name == MANIFEST, name))


def _read_lineage(model: Files, scratch: Path) -> dict[str, Any] | None:
    """The model's lineage as plain JSON, so that what is written back has the fields of the release that made it."""
    file = model.fetch(lineage.FILE, scratch)
    try:
        return json.loads(file.read_bytes()) if file.exists() else None
    except ValueError as error:
        raise IncompleteModelError(str(model), f"{lineage.FILE}: {error}") from error


def _hash_exclusions(model: Files, scratch: Path) -> None:
    """Hash the `exclude_users` in the model's lineage, which release 0.1 stored in clear."""
    if stored := _read_lineage(model, scratch):
        excluded = stored["settings"].get("input", {}).get("exclude_users", [])
        hashed = hashed_ids(excluded)
        if hashed != excluded:
            stored["settings"]["input"]["exclude_users"] = hashed
            put_text(model, lineage.FILE, json.dumps(stored), scratch)


def profile_without_users(profile: Profile, model: StoredModel, erased: Mask) -> Profile:
    """The profile that a version keeps of its data, as it would be without some users.

    Its sketches hold hashes of users, with their events. Its counts matter too: the next retrain's data lacks these
    users, and must not look as if it had lost rows. A model's histories have only the latest time of a repeated pair,
    and no dislikes or returns. Where the data has these, the counts are estimates.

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
        "ratings": _ratings_without(profile, events, theirs, remaining),
        "times": _times_without(profile.times, theirs) if profile.times else None,
        "users": _users_without(profile.users, user_hashes, int(np.count_nonzero(theirs.sizes))),
        "items": _items_without(profile.items, item_hashes[theirs.item], theirs.count),
        "pairs": _pairs_without(profile.pairs, user_hashes),
    }
    return profile.model_copy(update=changes)


def _ratings_without(profile: Profile, events: int, theirs: History, remaining: History) -> Ratings | None:
    ratings = profile.ratings
    if ratings is None:
        return None
    if not len(theirs.rated):
        return ratings.model_copy(update={"share": min(1.0, ratings.share * profile.events / events)})
    if not len(remaining.rated):
        return None
    share = np.clip((ratings.share * profile.events - len(theirs.rated)) / events, len(remaining.rated) / events, 1)
    percentiles = np.quantile(remaining.rated.rating, np.linspace(0, 1, len(ratings.percentiles)), method="lower")
    return ratings.model_copy(update={"share": float(share), "percentiles": percentiles.tolist()})


def _times_without(times: Times, theirs: History) -> Times:
    last_mark = (np.searchsorted(times.marks, theirs.time, "right") - 1).clip(min=0)
    since = np.bincount(last_mark, theirs.count, len(times.marks))[::-1].cumsum()[::-1]
    remaining = (times.events_since - since).clip(min=0).round().astype(int)
    return times.model_copy(update={"events_since": remaining.tolist()})


def _users_without(sketch: IdSketch, hashes: Indices, n_erased: int) -> IdSketch:
    events = np.where(np.isin(sketch.hashes, hashes), 0, sketch.events)
    return _with_events(sketch, events).model_copy(update={"distinct": max(0, sketch.distinct - n_erased)})


def _items_without(sketch: IdSketch, hashes: Indices, counts: Floats) -> IdSketch:
    sketched = np.isin(hashes, sketch.hashes)
    removed = np.bincount(np.searchsorted(sketch.hashes, hashes[sketched]), counts[sketched], len(sketch.hashes))
    return _with_events(sketch, sketch.events - removed.round().astype(int))


def _with_events(sketch: IdSketch, events: Indices) -> IdSketch:
    kept = events > 0
    return sketch.model_copy(update={"hashes": np.array(sketch.hashes)[kept].tolist(), "events": events[kept].tolist()})


def _pairs_without(sketch: PairSketch, hashes: Indices) -> PairSketch:
    kept = np.flatnonzero(~np.isin(sketch.user, hashes))
    columns = {name: column for name, column in sketch if isinstance(column, list)}
    return sketch.model_copy(update={name: [column[row] for row in kept] for name, column in columns.items()})
