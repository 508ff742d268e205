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

from recsys.arrays import Array, Arrays, load_arrays, save_arrays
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
    """Try a user's method on a few pairs. A mistake found here fails one member, and later would fail the retrain."""
    if not isinstance(state, dict):
        raise TypeError("`fit` must return a dict of NumPy arrays")
    for name, array in state.items():
        if not (re.fullmatch(r"\w[\w. -]*", name) and isinstance(array, np.ndarray) and array.dtype.kind in "biuf"):
            raise TypeError(f"`fit` must return numeric NumPy arrays under plain names, and {name!r} is not one")
    if data.n_users != data.n_items:  # otherwise an array by item would look the same
        for name, array in method.take_users(state, np.arange(1, data.n_users)).items():
            if array.shape[:1] == (data.n_users,) and not name.endswith((".indptr", ".indices", ".data")):
                raise ValueError(f"`{name}` has a row for each user, so `recsys forget` needs it in `user_arrays`")
    known_user, unknown_user = data.history.user[0], data.n_users - 1
    query = data.query(np.array([known_user, unknown_user]))
    answers: dict[str, tuple[Array, tuple[int, ...]]] = {}  # each with the shape that it must have
    if isinstance(method, Rater) and data.scale:
        items = np.array([data.history.item[0], data.n_items - 1] * 2, np.int32)
        pairs = Pairs(np.array([0, 0, 1, 1], np.int32), items, np.full(4, data.now))
        answers["predict"] = method.predict(state, query, pairs), (4,)
    if isinstance(method, Ranker):
        answers["score"] = method.score(state, query), (2, data.n_items)
    for name, (values, shape) in answers.items():
        if not (isinstance(values, np.ndarray) and values.shape == shape and np.isfinite(values).all()):
            raise ValueError(f"`{name}` must return a finite array of shape {shape}, for unknown users and items too")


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
