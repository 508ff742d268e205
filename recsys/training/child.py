"""The unit of work, in its own process: fit a method on folds, and put each result in the store."""

import errno
import faulthandler
import json
import re
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from recsys.arrays import load_arrays, save_arrays
from recsys.members import build
from recsys.members.contract import Fitting, Method
from recsys.members.inputs import Training
from recsys.system import watchdog
from recsys.system.failures import is_disk_full
from recsys.training.store import Store

FACTS = "facts.json"


def fit_unit(store: Store, method: Method, seed: int, fold: str, unit: str) -> None:
    data = Training.from_arrays(load_arrays(store.open(fold)))
    fitting, started, cpu = Fitting(seed), time.time(), time.process_time()
    state = method.fit(data, fitting)
    facts: dict[str, Any] = {
        "seconds": time.time() - started,
        "cpu_seconds": time.process_time() - cpu,
        "peak_memory": _peak_memory(),
        "curves": fitting.curves,
    }
    if broken := [name for name, array in state.items() if not np.isfinite(array).all()]:
        raise FloatingPointError(f"the fit diverged, and `{broken[0]}` is not finite")
    with store.writing(unit) as folder:
        save_arrays(folder, state)
        (folder / FACTS).write_text(json.dumps(facts))


def _peak_memory() -> int:
    """On Linux `getrusage` starts from the parent's peak, so ask the kernel for this program's own."""
    if sys.platform == "linux":
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(job: dict[str, Any]) -> None:
    watchdog.exit_with_parent()
    faulthandler.enable()  # a crash in compiled code, or a hang, leaves a traceback too
    faulthandler.register(signal.SIGTERM, chain=True)
    with suppress(OSError):  # when memory runs out, Linux should end a member and not the flow
        Path("/proc/self/oom_score_adj").write_text("1000")
    store, method = Store(job["store"]), build(job["method"])
    try:
        for fold, unit in job["units"].items():
            if not store.find(unit):
                fit_unit(store, method, job["seed"], fold, unit)
    except OSError as error:
        if is_disk_full(error):
            sys.exit(errno.ENOSPC)
        raise


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
