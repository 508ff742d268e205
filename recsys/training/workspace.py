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
    store: Store
    scratch: Path


@contextmanager
def workspace(resources: Resources) -> Iterator[Workspace]:
    store = Store(resources.store or str(folder("store")))
    with tidied({store, Store(str(store.local))}, resources), TemporaryDirectory(dir=folder("scratch")) as scratch:
        yield Workspace(store, Path(scratch))


def mirror(store: Store, resources: Resources) -> AbstractContextManager[None]:
    """For a task on a worker, which keeps its own copies of a remote store's entries."""
    return tidied([Store(str(store.local))], resources) if store.remote else nullcontext()


def workspace_lock() -> ReadWriteLock:
    """Runs are its readers, and whatever deletes their files is its writer. Close it after use."""
    return ReadWriteLock(folder("locks") / "workspace.lock", is_singleton=False)


@contextmanager
def tidied(stores: Iterable[Store], resources: Resources) -> Iterator[None]:
    """Runs share a lock, and the last one to leave tidies up: after itself, and after any that were killed.

    The day's entries stay after a failure, for the next try, and in a store that other machines may be using.
    """
    lock, finished = workspace_lock(), False
    try:
        with lock.read_lock():
            yield
        finished = True
    finally:
        with closing(lock), suppress(Timeout), lock.write_lock(blocking=False):
            shutil.rmtree(folder("scratch"))
            for store in stores:
                store.trim(resources.store_gb * GB, 0 if finished and store.url != resources.store else DAY)
