"""A model on disk: JSON, NumPy arrays and Arrow text. Nothing in it is a pickle, and large arrays are memory-mapped."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.arrays import Arrays, Indices, Mask, load_arrays, save_arrays
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.blend import RankingBlend
from recsys.blending.rating.blend import RatingBlend
from recsys.core.ids import Vocabulary
from recsys.errors import RecsysError
from recsys.members import describe, restore, save_code
from recsys.members.contract import Member, Method
from recsys.members.inputs import Training

# Format 1 lacks dislikes and returns, retired items, how the events were read, and intervals in whole levels.
FORMAT = 2
MANIFEST = "model.json"
USERS = "users.arrow"
STANDBY = "standby."  # the prefix of the folder beside a model's own that stands in for it while it is rewritten


class IncompleteModelError(RecsysError):
    """Some of a model's files are missing or cut short."""

    def __init__(self, folder: Path | str, reason: object) -> None:
        super().__init__(f"{folder} is not a whole model ({reason}). Check the path, or copy it again.")


class Catalogue(NamedTuple):
    """The items as users speak of them: by id, title and attribute."""

    items: Vocabulary
    titles: pa.Array | None  # an entry for each item id
    attributes: pa.Table | None  # a row for each item id, as text or lists of text

    def columns(self, codes: Indices, prefix: str = "") -> dict[str, pd.Series]:
        """Output columns for these items: the id, and the title if the model has titles."""
        titles = {} if self.titles is None else {f"{prefix}title": pd.Series(self.titles.take(codes), dtype="str")}
        return {f"{prefix}item_id": self.items.decode(codes), **titles}


@dataclass(frozen=True, repr=False, eq=False)
class StoredModel:
    """The parts of a model, which can be saved and loaded. `Recommender` adds the methods that score."""

    users: Vocabulary
    catalogue: Catalogue
    fitted: FittedMembers
    rating: RatingBlend | None
    ranking: RankingBlend
    about: dict[str, Any]  # JSON, such as the metrics on the test, and how the events were read

    def save(self, folder: Path | str) -> None:
        """Write the model, which holds every user's history, to a new or empty folder.

        Raises:
            RecsysError: If the folder is in use.
        """
        folder, fitted = Path(folder), self.fitted
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise RecsysError(f"{folder} is in use, and a model is never written over. Choose a new or empty folder.")
        arrays = {"training": fitted.training.arrays(), "ranking": self.ranking.arrays}
        if self.rating:
            arrays["rating"] = self.rating.arrays
        # Members and statistics are filed by number, since their names need not be valid in a path.
        arrays |= {f"members/{n}": member.state for n, member in enumerate(fitted.members.values())}
        arrays |= {f"derived/{n}": statistics for n, statistics in enumerate(fitted.derived.values())}
        for name, part in arrays.items():
            save_arrays(folder / name, part)
        for n, member in enumerate(fitted.members.values()):
            save_code(member.method, folder / f"members/{n}/code")
        _save_text(folder, self.users, self.catalogue)
        manifest = {
            "format": FORMAT,
            "members": [[name, describe(member.method)] for name, member in fitted.members.items()],
            "derived": list(fitted.derived),
            "rating": self.rating.summary if self.rating else None,
            "ranking": self.ranking.summary,
            "about": self.about,
        }
        _save_manifest(folder, manifest)

    @classmethod
    def load(cls, folder: Path | str, trust: bool = False) -> Self:
        """Read what `save` wrote. If users are being erased from it meanwhile, this gives the old or the new model.

        Args:
            folder: The model's folder.
            trust: Whether code in the folder may run. Only a model with a member of a user's own holds any, and
                needs it only where that member is not installed, or has been changed since.

        Raises:
            RecsysError: If the folder is not a whole model, a newer recsys wrote it, or it needs to be trusted.
        """
        given = Path(folder).absolute()
        name = given.name.removeprefix(STANDBY)
        own, standby = given.parent / name, given.parent / f"{STANDBY}{name}"
        while True:
            before = _manifests(own, standby)  # if they change during the read, it may have mixed two models
            try:
                model = cls._read(standby if standby in before else own, trust)
            except RecsysError:
                if _manifests(own, standby) == before:
                    raise
            else:
                if _manifests(own, standby) == before:
                    return model

    @classmethod
    def _read(cls, folder: Path, trust: bool) -> Self:
        manifest = _load_manifest(folder)
        try:
            rating = None
            if manifest["rating"]:
                rating = RatingBlend.from_stored(manifest["rating"], load_arrays(folder / "rating"))
            ranking = RankingBlend.from_stored(manifest["ranking"], load_arrays(folder / "ranking"))
            fitted = _load_members(folder, manifest, trust)
            return cls(*_load_text(folder), fitted, rating, ranking, manifest["about"])
        except (OSError, ValueError, KeyError) as error:
            raise IncompleteModelError(folder, error) from error


def copy_without_users(source: Path, destination: Path, erased: Mask, trust: bool = False) -> None:
    """Copy a stored model, less some users' ids and all their rows. The other users get new codes.

    The copy has the format and the files of the original, so the code that was packaged with it still reads it.

    Args:
        source: A folder that `save` wrote.
        destination: A new folder.
        erased: A mask over the model's user ids.
        trust: As for `load`.

    Raises:
        RecsysError: If the source is not a whole model, or this recsys cannot read it.
    """
    manifest = _load_manifest(source)
    kept = np.flatnonzero(np.append(~erased, True))  # the last code is that of unknown ids
    stored = load_arrays(source / "training")
    training = Training.from_arrays(stored).take_users(kept).arrays()
    save_arrays(destination / "training", {name: training[name] for name in stored})
    for n, (_, description) in enumerate(manifest["members"]):
        state = _load_method(source, n, description, trust).take_users(load_arrays(source / f"members/{n}"), kept)
        save_arrays(destination / f"members/{n}", state)
    for n in range(len(manifest["derived"])):
        save_arrays(destination / f"derived/{n}", _take_users(load_arrays(source / f"derived/{n}"), kept))
    _save_table(destination / USERS, _load_table(source / USERS).filter(~erased))
    for name in manifest["files"]:
        if not (destination / name).exists():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, destination / name)
    _save_manifest(destination, manifest)


def user_ids(file: Path) -> pa.Array:
    """The ids in a model's `USERS` file, which can be read without the rest of the model."""
    try:
        return _load_table(file)["id"].combine_chunks()
    except (FileNotFoundError, ValueError) as error:
        raise IncompleteModelError(file.parent, error) from error


def _take_users(statistics: Arrays, users: Indices) -> Arrays:
    """Of the derived statistics, those that have a row for each user are named `users.*`."""
    return {name: array[users] if name.startswith("users.") else array for name, array in statistics.items()}


def _save_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Write the manifest. It comes last, so that a folder whose saving was cut short is not taken for a model."""
    files = {path.relative_to(folder).as_posix(): path.stat().st_size for path in sorted(folder.rglob("*.*"))}
    (folder / MANIFEST).write_text(json.dumps(manifest | {"files": files}, indent=1), encoding="utf-8")


def _load_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, once every file that it lists is found to be whole."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] > FORMAT:
            raise RecsysError(
                f"The model in {folder} has format {manifest['format']}, and this recsys reads up to {FORMAT}. "
                "Upgrade recsys."
            )
        for name, size in manifest["files"].items():
            if (folder / name).stat().st_size != size:
                raise ValueError(f"{name} should have {size} bytes")
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError) as error:
        raise IncompleteModelError(folder, error) from error
    return manifest


def _manifests(*folders: Path) -> dict[Path, bytes]:
    """The manifest of each folder that has one. Every rewrite of a model changes them."""
    found = {}
    for folder in folders:
        with suppress(OSError):
            found[folder] = (folder / MANIFEST).read_bytes()
    return found


def _load_method(folder: Path, number: int, description: dict[str, Any], trust: bool) -> Method:
    packaged = folder.parent.parent  # the MLflow folder round the model, if there is one
    whole = packaged if (packaged / "MLmodel").exists() else folder
    return restore(description, folder / f"members/{number}/code", untrusted=None if trust else whole)


def _load_members(folder: Path, manifest: dict[str, Any], trust: bool) -> FittedMembers:
    members = {
        name: Member(_load_method(folder, n, description, trust), load_arrays(folder / f"members/{n}"))
        for n, (name, description) in enumerate(manifest["members"])
    }
    derived = {name: load_arrays(folder / f"derived/{n}") for n, name in enumerate(manifest["derived"])}
    return FittedMembers(Training.from_arrays(load_arrays(folder / "training")), members, derived)


def _save_text(folder: Path, users: Vocabulary, catalogue: Catalogue) -> None:
    titles = {} if catalogue.titles is None else {"title": catalogue.titles}
    _save_table(folder / USERS, pa.table({"id": users.ids}))
    _save_table(folder / "items.arrow", pa.table({"id": catalogue.items.ids, **titles}))
    if catalogue.attributes is not None:
        _save_table(folder / "attributes.arrow", catalogue.attributes)


def _save_table(path: Path, table: pa.Table) -> None:
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table)


def _load_table(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def _load_text(folder: Path) -> tuple[Vocabulary, Catalogue]:
    tables = {path.stem: _load_table(path) for path in folder.glob("*.arrow")}
    users, items = (Vocabulary(tables[name]["id"].combine_chunks()) for name in ("users", "items"))
    titles = tables["items"]["title"].combine_chunks() if "title" in tables["items"].column_names else None
    return users, Catalogue(items, titles, tables.get("attributes"))
