"""GroupLens's MovieLens sets (Harper and Konstan 2015): downloaded, checked and cached."""

import hashlib
import logging
import os
import shutil
import tempfile
import zipfile
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from recsys.errors import RecsysError
from recsys.system.home import folder
from recsys.system.secrets import redact, scrub

PREFIX = "movielens:"
SITE = "https://files.grouplens.org/datasets/movielens"

logger = logging.getLogger(__name__)


class File(NamedTuple):
    """A table in a release's archive."""

    name: str
    columns: tuple[str, ...] = ()  # where it has no header


class Release(NamedTuple):
    """One of the MovieLens sets."""

    md5: str  # as GroupLens publishes it beside the archive
    events: File
    items: File
    users: File | None = None


_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
)

RELEASES = {
    "100k": Release(
        "0e33842e24a9c977be4e0107933c0723",
        File("u.data"),
        File("u.item", ("item_id", "title", "released", "video_released", "url", *_GENRES.split())),
        File("u.user", ("user_id", "age", "gender", "occupation", "zip")),
    ),
    "1m": Release(
        "c4d9eecfca2ab87c1945afe126590906",
        File("ratings.dat"),
        File("movies.dat", ("item_id", "title", "genres")),
        File("users.dat", ("user_id", "gender", "age", "occupation", "zip")),
    ),
    "32m": Release("d472be332d4daa821edc399621853b57", File("ratings.csv"), File("movies.csv")),
}


def fetch(source: str) -> tuple[Path, Release]:
    """The cached folder of a source such as `movielens:1m`, which appears whole or not at all, and its release.

    Raises:
        RecsysError: The release is unknown, the download fails, or its checksum is wrong.
    """
    size = source.removeprefix(PREFIX).lower()
    if size not in RELEASES:
        raise RecsysError(f"There is no {source}. Choose one of {', '.join(PREFIX + one for one in RELEASES)}.")
    release = RELEASES[size]
    cached = folder("cache") / f"ml-{size}"
    if not cached.is_dir():
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            archive = cached.with_suffix(".zip")  # where a user with no network saves it by hand
            if not archive.is_file():
                archive = _download(archive, Path(scratch))
            _verify(archive, release, source)
            with zipfile.ZipFile(archive) as packed:
                files = [file for file in (release.events, release.items, release.users) if file]
                packed.extractall(scratch, [f"{cached.name}/{file.name}" for file in files])
            if not cached.is_dir():  # another run may have been quicker
                Path(scratch, cached.name).rename(cached)
    return cached, release


def _download(by_hand: Path, scratch: Path) -> Path:
    url = f"{os.environ.get('RECSYS_MOVIELENS_URL', SITE)}/{by_hand.name}"
    path = scratch / by_hand.name
    logger.info("Downloading %s. GroupLens allows research use, and no redistribution.", redact(url))
    try:
        with urlopen(url, timeout=30) as response, path.open("wb") as file:
            shutil.copyfileobj(response, file)
            if response.length:
                raise OSError(f"it was cut off after {file.tell():,} bytes")
    except (OSError, HTTPException, ValueError) as error:
        raise RecsysError(
            f"Cannot download {redact(url)}: {scrub(str(getattr(error, 'reason', error)), url)}. "
            f"Check the network and run again, or save the archive as {by_hand}."
        ) from None
    return path


def _verify(archive: Path, release: Release, source: str) -> None:
    with archive.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if found != release.md5:
        raise RecsysError(
            f"The archive of {source} has the checksum {found}, not GroupLens's {release.md5}, so it was not used. "
            "Download it again; if this repeats, a proxy may be changing it."
        )
