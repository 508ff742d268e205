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
from typing import Any, NamedTuple, Self

import numpy as np

from recsys.arrays import load_arrays, save_arrays
from recsys.members import build
from recsys.members.contract import Fitting, Method
from recsys.members.inputs import Training
from recsys.system import watchdog
from recsys.system.failures import is_disk_full
from recsys.training.store import Store

STATS_FILE = "stats.json"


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
    store, method = Store(job.store), build(job.method)
    for fold_key, fit_key in job.fits.items():
        if not store.find(fit_key):
            _fit(store, method, Fitting(job.seed), fold_key, fit_key)


def _fit(store: Store, method: Method, fitting: Fitting, fold_key: str, fit_key: str) -> None:
    data = Training.from_arrays(load_arrays(store.open(fold_key)))
    started, cpu_started = time.time(), time.process_time()
    state = method.fit(data, fitting)
    stats = FitStats(time.time() - started, time.process_time() - cpu_started, _peak_memory(), fitting.curves)
    if broken := [name for name, array in state.items() if not np.isfinite(array).all()]:
        raise FloatingPointError(f"the fit diverged, and `{broken[0]}` is not finite")
    with store.writing(fit_key) as folder:
        save_arrays(folder, state)
        (folder / STATS_FILE).write_text(json.dumps(stats._asdict()))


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
