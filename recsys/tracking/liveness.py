"""Telling a retrain that is running from one that was killed, whatever host or container it ran in.

A retrain holds a file lock in its home, which dies with it. Those who share its MLflow server but not its home cannot
see that lock, so there it also renews a heartbeat tag.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from recsys.system.home import folder
from recsys.tracking.client import client
from recsys.tracking.embedded import is_embedded

LOCK, HEARTBEAT = "lock", "heartbeat"
HEARTBEAT_SECONDS = 60
SILENCE_SECONDS = 15 * 60


@contextmanager
def run_lock() -> Iterator[dict[str, str]]:
    """Hold a new lock, and give the tags that name it. Create the run with them, inside the block."""
    tags = {LOCK: uuid4().hex}
    try:
        with FileLock(_lock_file(tags)):
            yield tags
    finally:
        _lock_file(tags).unlink(missing_ok=True)


@contextmanager
def heartbeat(run_id: str) -> Iterator[None]:
    """Renew the run's heartbeat for the length of the block."""
    connection, ended = client(), threading.Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # if MLflow stays down, the retrain's own calls will say so
                connection.set_tag(run_id, HEARTBEAT, str(int(time.time())))

    if not is_embedded():
        threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def is_abandoned(run: Any) -> bool:
    """Whether the process of an MLflow run that has no outcome is gone."""
    tags = run.data.tags
    if _lock_file(tags).exists():
        try:
            with FileLock(_lock_file(tags), blocking=False):
                return True
        except Timeout:
            return False
    last_sign = float(tags.get(HEARTBEAT, run.info.start_time / 1000))
    return is_embedded() or time.time() - last_sign > SILENCE_SECONDS


def remove_lock(run: Any) -> None:
    """Delete the lock file that an abandoned run left."""
    _lock_file(run.data.tags).unlink(missing_ok=True)


def _lock_file(tags: dict[str, str]) -> Path:
    name = tags.get(LOCK, "")
    return folder("locks") / f"run-{name if name.isalnum() else ''}.lock"  # anyone on the server can edit a tag
