"""The disk space that runs share, and keeping it bounded."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import ReadWriteLock, Timeout

from recsys.config import Resources
from recsys.home import folder
from recsys.training.plan import GB
from recsys.training.store import Store


class Workspace(NamedTuple):
    store: Store
    scratch: Path


@contextmanager
def workspace(resources: Resources) -> Iterator[Workspace]:
    """Runs share a lock, and the last one to leave tidies up: after itself, and after any that were killed."""
    store = Store(resources.store or str(folder("store")))
    lock = ReadWriteLock(folder("locks") / "workspace.lock", is_singleton=False)
    try:
        with lock.read_lock(), TemporaryDirectory(dir=folder("scratch")) as scratch:
            yield Workspace(store, Path(scratch))
    finally:
        with suppress(Timeout), lock.write_lock(blocking=False):
            shutil.rmtree(folder("scratch"))
            store.trim(resources.store_gb * GB)
        lock.close()
