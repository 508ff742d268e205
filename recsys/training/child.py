"""A job, and the child process that does it: fit one member on some folds, and put each result in the store."""

import errno
import faulthandler
import json
import re
import resource
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from recsys.arrays import Arrays, Indices, arrays_with_axis, load_arrays, save_arrays
from recsys.members import build, restore
from recsys.members.contract import Fitting, Method, Ranker, Rater
from recsys.members.inputs import Pairs, Training
from recsys.system import watchdog
from recsys.system.failures import is_disk_full
from recsys.training.store import Store

if TYPE_CHECKING:
    from recsys.core.ids import Vocabulary

STATS_FILE = "stats.json"
ID_FILES = ("users.json", "items.json")
MAX_CHECKED_IDS, MAX_CHECKED_SCORES = 1000, 2**22  # on which a user's method is tried after each fit


@dataclass(frozen=True)
class Job:
    """One member to fit on one or more folds. It only names entries of the store, and so can travel to any worker."""

    label: str
    member: str
    method: dict[str, Any]  # as `describe` gives it
    seed: int
    store: str
    fits: dict[str, str]  # from the key of each fold to the key of its result
    seconds: float  # estimated
    memory: float  # estimated
    timeout: float
    threads: int = 1
    code: str | None = None  # for a user's own method: the key of its code
    ids: str | None = None  # and of the dataset's ids


class FitStats(NamedTuple):
    """What one fit cost, and the learning curves that it recorded. It is stored beside the fitted arrays."""

    seconds: float
    cpu_seconds: float
    peak_memory: int  # bytes
    curves: dict[str, list[float]]

    @classmethod
    def load(cls, entry: Path) -> Self:
        return cls(**json.loads((entry / STATS_FILE).read_text()))


def fit_job(job: Job) -> None:
    """Do those of the job's fits that are not in the store yet."""
    store = Store(job.store)
    method = restore(job.method, store.open(job.code)) if job.code else build(job.method)
    for fold_key, fit_key in job.fits.items():
        if not store.find(fit_key):
            _fit(store, method, job, fold_key, fit_key)


def _fit(store: Store, method: Method, job: Job, fold_key: str, fit_key: str) -> None:
    data = Training.from_arrays(load_arrays(store.open(fold_key)))
    fitting = Fitting(job.seed)
    if job.ids:
        fitting.users, fitting.items = (_load_ids(store.open(job.ids) / name) for name in ID_FILES)
    started, cpu_started = time.time(), time.process_time()
    state = method.fit(data, fitting)
    stats = FitStats(time.time() - started, time.process_time() - cpu_started, _peak_memory(), fitting.curves)
    if job.code:
        _check_custom_fit(method, state, data)
    if broken := [name for name, array in state.items() if not np.isfinite(array).all()]:
        raise FloatingPointError(f"the fit diverged, and `{broken[0]}` is not finite")
    with store.writing(fit_key) as folder:
        save_arrays(folder, state)
        (folder / STATS_FILE).write_text(json.dumps(stats._asdict()))


def _load_ids(file: Path) -> "Vocabulary":
    import pyarrow as pa

    from recsys.core.ids import Vocabulary

    return Vocabulary(pa.array(json.loads(file.read_bytes()), pa.string()))


def _check_custom_fit(method: Method, state: Arrays, data: Training) -> None:
    """Check a user's method before its fit is stored. A mistake fails one member here, and the retrain later."""
    if not isinstance(state, dict):
        raise TypeError("`fit` must return a dict of NumPy arrays")
    for name, array in state.items():
        if not (re.fullmatch(r"\w[\w. -]*", name) and isinstance(array, np.ndarray) and array.dtype.kind in "biuf"):
            raise TypeError(f"`fit` must return numeric NumPy arrays under plain names, and {name!r} is not one")
    left = arrays_with_axis(method.take_users(state, np.arange(1, data.n_users)), data.n_users)
    if left and data.n_users != data.n_items:  # otherwise an array by item would look the same
        raise ValueError(f"`{left[0]}` has an entry for each user. `recsys forget` needs `user_arrays` or `take_users`")

    users, items = _spread_by_activity(data.history.sizes), _spread_by_activity(data.item_sizes)
    if isinstance(method, Rater) and data.scale:
        # Every one of these users with the first and the last item, and every item with the first and the last user.
        rows, ends = np.arange(len(users), dtype=np.int32), [0, -1]
        row = np.concatenate([np.tile(rows, 2), np.repeat(rows[ends], len(items))])
        item = np.concatenate([np.repeat(items[ends], len(users)), np.tile(items, 2)])
        predictions = method.predict(state, data.query(users), Pairs(row, item, np.full(len(row), data.now)))
        _require_finite("predict", predictions, row.shape)
    if isinstance(method, Ranker):
        batch = np.append(users[:: len(users) * data.n_items // MAX_CHECKED_SCORES + 1], users[-1])
        _require_finite("score", method.score(state, data.query(batch)), (len(batch), data.n_items))


def _spread_by_activity(sizes: Indices) -> Indices:
    """A sample of the codes of users or items, from the one with the most events to that of unknown ids."""
    order = np.argsort(-sizes, kind="stable")
    return order[np.linspace(0, len(order) - 1, min(len(order), MAX_CHECKED_IDS)).astype(int)].astype(np.int32)


def _require_finite(function: str, values: object, shape: tuple[int, ...]) -> None:
    if not (isinstance(values, np.ndarray) and values.shape == shape and np.isfinite(values).all()):
        raise ValueError(f"`{function}` must return a finite array of shape {shape}, also for ids with no events")


def _peak_memory() -> int:
    """This process's peak memory in bytes. On Linux `getrusage` would start from the parent's peak."""
    if sys.platform == "linux":
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(job: Job) -> None:
    watchdog.exit_with_parent()
    faulthandler.enable()  # a crash in compiled code, or a hang, leaves a traceback too
    faulthandler.register(signal.SIGTERM, chain=True)
    with suppress(OSError):  # when memory runs out, Linux should end a member and not the flow
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        fit_job(job)
    except OSError as error:
        if is_disk_full(error):
            sys.exit(errno.ENOSPC)
        raise


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])))
