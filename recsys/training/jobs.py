"""The scheduler: jobs run side by side, each in a child process, so that a crash or a hang fails only one member."""

import errno
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import copy_context
from dataclasses import asdict
from threading import Thread
from traceback import format_exc
from typing import NamedTuple

from recsys.system import watchdog
from recsys.training.child import Job, fit_job

THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
MAX_TRACEBACK = 20_000  # characters


class Outcome(NamedTuple):
    """When a job ran, and why it failed if it did."""

    started: float
    ended: float
    error: str | None


class FitError(Exception):
    """A job crashed, hung or was killed. The message holds the child process's traceback."""

    def __init__(self, outcome: Outcome, traceback: str) -> None:
        super().__init__(outcome, traceback)  # so that it can be pickled on its way back from a Dask worker
        self.outcome, self.traceback = outcome, traceback

    def __str__(self) -> str:
        return f"{self.outcome.error}\n{self.traceback}".strip()


Runner = Callable[[Job], Outcome]


def run(job: Job) -> Outcome:
    """Run a job in a child process, and return when it ran.

    Raises:
        FitError: If the job fails.
        OSError: If the disk is full, which would fail the other jobs too.
    """
    started, error = time.time(), None
    environment = os.environ | dict.fromkeys(THREAD_LIMITS, str(job.threads))
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with watchdog.spawn("recsys.training.child", json.dumps(asdict(job)), env=environment, **streams) as child:
        watchdog_pipe, child.stdin = child.stdin, None  # `communicate` would close it, which ends the child
        try:
            stderr = child.communicate(timeout=job.timeout)[1]
        except subprocess.TimeoutExpired:
            error, stderr = f"it hung, and was stopped after {job.timeout:.0f} s", _stop(child)
        finally:
            child.kill()
            child.stdin = watchdog_pipe
    if child.returncode == errno.ENOSPC:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), job.store)
    traceback = stderr.decode(errors="replace").strip()[-MAX_TRACEBACK:]
    outcome = Outcome(started, time.time(), error or _failure(traceback, child.returncode))
    if outcome.error:
        raise FitError(outcome, traceback)
    return outcome


def run_in_process(job: Job) -> Outcome:
    """Run a job in this process, with no timeout and no protection from a crash. Raises FitError if it fails."""
    started = time.time()
    try:
        fit_job(job)
    except Exception as error:
        raise FitError(Outcome(started, time.time(), f"{type(error).__name__}: {error}"), format_exc()) from error
    return Outcome(started, time.time(), None)


def _stop(child: subprocess.Popen[bytes]) -> bytes:
    """End a child that hangs, and return its standard error. On SIGTERM it prints where each thread is."""
    child.terminate()
    try:
        return child.communicate(timeout=5)[1]
    except subprocess.TimeoutExpired as expired:
        return expired.stderr or b""


def _failure(traceback: str, status: int) -> str | None:
    if status < 0:
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return f"it was killed by {signal.Signals(-status).name}{hint}"
    if status == 0:
        return None
    last_line = traceback.rpartition("\n")[2]
    return last_line or f"it ended with status {status}"


def run_all(jobs: Sequence[Job], runner: Runner, cores: int, memory: float) -> Iterator[tuple[Job, Outcome]]:
    """Start the longest jobs first, as many at a time as cores and memory allow, and yield each as it ends."""
    waiting = sorted(jobs, key=lambda job: -job.seconds / job.threads)
    running: dict[Future[Outcome], Job] = {}
    while waiting or running:
        for job in list(waiting):
            together = [*running.values(), job]
            fits = sum(one.threads for one in together) <= cores and sum(one.memory for one in together) <= memory
            if fits or not running:
                waiting.remove(job)
                running[_start(runner, job)] = job
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()


def _start(runner: Runner, job: Job) -> Future[Outcome]:
    """Run a job on a daemon thread. An executor's thread would keep an interrupted run alive until its fits ended."""
    future: Future[Outcome] = Future()

    def work() -> None:
        try:
            future.set_result(runner(job))
        except FitError as error:
            future.set_result(error.outcome)
        except BaseException as error:
            future.set_exception(error)

    Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return future
