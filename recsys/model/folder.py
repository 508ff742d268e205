"""A model on disk: JSON, NumPy arrays and Arrow text. Nothing in it is a pickle, and it is read memory-mapped."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from recsys.arrays import load_arrays, save_arrays
from recsys.blending.panel import Panel
from recsys.blending.ranking.blend import RankingBlend
from recsys.blending.rating.blend import RatingBlend
from recsys.errors import RecsysError
from recsys.ids import Vocabulary
from recsys.members import build, describe
from recsys.members.contract import Member
from recsys.members.inputs import Training
from recsys.model.catalogue import Catalogue

FORMAT = 1
MANIFEST = "model.json"


@dataclass(frozen=True, repr=False, eq=False)
class Stored:
    """All that a model consists of."""

    users: Vocabulary
    catalogue: Catalogue
    panel: Panel
    rating: RatingBlend | None
    ranking: RankingBlend
    about: dict[str, Any]

    def save(self, folder: Path | str) -> None:
        """Members and statistics are filed by number, since their names need not be valid in a path."""
        folder, panel = Path(folder), self.panel
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise RecsysError(f"{folder} is in use, and a model is never written over. Choose a new or empty folder.")
        arrays = {"training": panel.training.arrays(), "ranking": self.ranking.arrays}
        arrays |= {"rating": self.rating.arrays} if self.rating else {}
        arrays |= {f"members/{n}": member.state for n, member in enumerate(panel.members.values())}
        arrays |= {f"derived/{n}": statistics for n, statistics in enumerate(panel.derived.values())}
        for name, part in arrays.items():
            save_arrays(folder / name, part)
        _save_text(folder, self.users, self.catalogue)
        manifest = {
            "format": FORMAT,
            "members": [[name, describe(member.method)] for name, member in panel.members.items()],
            "derived": list(panel.derived),
            "rating": self.rating.summary if self.rating else None,
            "ranking": self.ranking.summary,
            "about": self.about,
            "files": {path.relative_to(folder).as_posix(): path.stat().st_size for path in sorted(folder.rglob("*.*"))},
        }
        # Written last, so that a folder whose saving was cut short is not taken for a model.
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        folder = Path(folder)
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
            rating = manifest["rating"] and RatingBlend(manifest["rating"], load_arrays(folder / "rating"))
            ranking = RankingBlend(manifest["ranking"], load_arrays(folder / "ranking"))
            return cls(*_load_text(folder), _load_panel(folder, manifest), rating, ranking, manifest["about"])
        except (OSError, ValueError, KeyError) as error:
            raise RecsysError(f"{folder} is not a whole model ({error}). Check the path, or copy it again.") from error


def _load_panel(folder: Path, manifest: dict[str, Any]) -> Panel:
    members = {
        name: Member(build(description), load_arrays(folder / f"members/{n}"))
        for n, (name, description) in enumerate(manifest["members"])
    }
    derived = {name: load_arrays(folder / f"derived/{n}") for n, name in enumerate(manifest["derived"])}
    return Panel(Training.from_arrays(load_arrays(folder / "training")), members, derived)


def _save_text(folder: Path, users: Vocabulary, catalogue: Catalogue) -> None:
    titles = {} if catalogue.titles is None else {"title": catalogue.titles}
    tables = {"users": pa.table({"id": users.ids}), "items": pa.table({"id": catalogue.items.ids, **titles})}
    tables |= {} if catalogue.attributes is None else {"attributes": catalogue.attributes}
    for name, table in tables.items():
        with pa.ipc.new_file(folder / f"{name}.arrow", table.schema) as file:
            file.write_table(table)


def _load_text(folder: Path) -> tuple[Vocabulary, Catalogue]:
    tables = {path.stem: pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in folder.glob("*.arrow")}
    users, items = (Vocabulary(tables[name]["id"].combine_chunks()) for name in ("users", "items"))
    titles = tables["items"]["title"].combine_chunks() if "title" in tables["items"].column_names else None
    return users, Catalogue(items, titles, tables.get("attributes"))
