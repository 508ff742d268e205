"""Replacing a file in one step."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def replace_file(file: Path, draft: Path) -> None:
    """Move a finished draft into a file's place, so that a reader or a crash finds the old content or the new.

    A file that exists keeps its mode and, as far as this account may set them, its group and owner.

    Args:
        file: The file to make or replace.
        draft: The new content. The move is atomic only within one file system, so write it beside `file`.

    Raises:
        OSError: If `file` is not an ordinary file, or cannot be written.
    """
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    if file.exists():
        if not file.is_file():
            raise OSError("it is not an ordinary file")
        before = file.stat()
        with suppress(PermissionError):
            os.chown(draft, -1, before.st_gid)
            os.chown(draft, before.st_uid, -1)
        shutil.copymode(file, draft)
    shutil.move(draft, file)
