"""Erasing users from one packaged model while it goes on serving.

Neither a file system nor an object store can replace a folder in one step, so the rewrite has three:

1. The new model is written beside the old, as a standby. It counts once its manifest, the last file, is there.
2. `MLmodel` is pointed at the standby, and the old files are replaced one by one. `Recommender.load` also prefers it.
3. `MLmodel` is pointed back, and the standby is deleted.

A kill in step 1 leaves the old model. After that it leaves the new one, and the next call does steps 2 and 3 again.
"""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from recsys.data.schema.row_filter import IdFilter
from recsys.erasure.files import Files
from recsys.erasure.forgotten import hashed_ids
from recsys.erasure.profiles import profile_without_users
from recsys.model.folder import MANIFEST, STANDBY, USERS, IncompleteModelError, Stored, copy_without_users, user_ids
from recsys.tracking import lineage, packaging
from recsys.validation.profile import Profile

MLMODEL = "MLmodel"
OWN_FOLDER, STANDBY_FOLDER = f"data/{packaging.MODEL}", f"data/{STANDBY}{packaging.MODEL}"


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
        ids = user_ids(model.fetch(f"{OWN_FOLDER}/{USERS}", work))
        if not (erased := users(ids)).any():
            return False
        source, draft = model.fetch(OWN_FOLDER, work), work / "draft"
        before = Stored.load(source)
        copy_without_users(source, draft, erased)
        if origin := _read_lineage(model, work):
            profile = profile_without_users(Profile.model_validate(origin["profile"]), before, erased)
            removed = origin["profile"]["events"] - profile.events
            origin["forgotten_events"] = origin.get("forgotten_events", 0) + removed
            origin["profile"] = profile.model_dump(mode="json", exclude_unset=True)
            (draft / lineage.FILE).write_text(json.dumps(origin))  # in the standby, so that both change or neither
        for file_name in _manifest_last(draft):
            model.put(f"{STANDBY_FOLDER}/{file_name}", draft / file_name)
        _replace_own_folder(model, draft, work)
        return True


def _replace_own_folder(model: Files, standby: Path, scratch: Path) -> None:
    """Steps 2 and 3. `standby` is a local folder with the standby's files."""
    _point_at(model, STANDBY_FOLDER, scratch)
    for name in _manifest_last(standby):
        model.put(name if name == lineage.FILE else f"{OWN_FOLDER}/{name}", standby / name)
    _point_at(model, OWN_FOLDER, scratch)
    model.delete(f"{STANDBY_FOLDER}/{MANIFEST}")
    model.delete(STANDBY_FOLDER)


def _point_at(model: Files, folder: str, scratch: Path) -> None:
    if (file := model.fetch(MLMODEL, scratch)).exists():
        model.write(MLMODEL, re.sub(r"(?m)^( +data: ).*$", rf"\g<1>{folder}", file.read_text("utf-8")), scratch)


def _manifest_last(folder: Path) -> list[str]:
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return sorted(names, key=lambda name: (name == MANIFEST, name))


def _read_lineage(model: Files, scratch: Path) -> dict[str, Any] | None:
    """As plain JSON, so that what is written back has the fields of the release that made it."""
    try:
        return json.loads(model.fetch(lineage.FILE, scratch).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise IncompleteModelError(str(model), f"{lineage.FILE}: {error}") from error


def _hash_exclusions(model: Files, scratch: Path) -> None:
    if origin := _read_lineage(model, scratch):
        excluded = origin["settings"].get("input", {}).get("exclude_users", [])
        if (hashed := hashed_ids(excluded)) != excluded:
            origin["settings"]["input"]["exclude_users"] = hashed
            model.write(lineage.FILE, json.dumps(origin), scratch)
