"""The disk space that runs share, and keeping it bounded."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import ReadWriteLock, Timeout

from recsys.config import Resources
from recsys.core.events import DAY
from recsys.system.home import folder
from recsys.training.plan import GB
from recsys.training.store import Store


class Workspace(NamedTuple):
    """The store, which runs share, and a temporary folder for one run."""

    store: Store
    scratch: Path


@contextmanager
def workspace(resources: Resources) -> Iterator[Workspace]:
    """Open the workspace for a run. Afterwards the store is trimmed to its limit."""
    store = Store(resources.store or str(folder("store")))
    with (
        _trimmed_afterwards({store, Store(str(store.local))}, resources),
        TemporaryDirectory(dir=folder("scratch")) as scratch,
    ):
        yield Workspace(store, Path(scratch))


def mirror(store: Store, resources: Resources) -> AbstractContextManager[None]:
    """Trim a Dask worker's own copies of a remote store's entries, after the task that runs in this block."""
    return _trimmed_afterwards([Store(str(store.local))], resources) if store.remote else nullcontext()


def workspace_lock() -> ReadWriteLock:
    """The lock that runs hold for reading, and that is held for writing to delete their files. Close it after use."""
    return ReadWriteLock(folder("locks") / "workspace.lock", is_singleton=False)


@contextmanager
def _trimmed_afterwards(stores: Iterable[Store], resources: Resources) -> Iterator[None]:
    """Hold the workspace lock. The last run to release it trims the stores, and deletes what killed runs left.

    The day's entries stay after a failure, for the next try, and in a store that other machines may be using.
    """
    lock = workspace_lock()
    finished = False
    try:
        with lock.read_lock():
            yield
        finished = True
    finally:
        with closing(lock), suppress(Timeout), lock.write_lock(blocking=False):
            shutil.rmtree(folder("scratch"))
            for store in stores:
                spare_today = not finished or store.url == resources.store
                store.trim(resources.store_gb * GB, spare_seconds=DAY if spare_today else 0)
