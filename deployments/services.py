"""The processes that `up` keeps running."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys.errors import RecsysError
from recsys.system import watchdog
from recsys.system.secrets import redact

GRACE_SECONDS = 20


@dataclass(frozen=True)
class Service:
    name: str
    process: "subprocess.Popen[bytes]"
    log: Path | None

    def require_alive(self) -> None:
        if (status := self.process.poll()) is None:
            return
        message = f"The {self.name} stopped with status {status}."
        if self.log and (lines := self.log.read_text(errors="replace").strip().splitlines()):
            message += f" Its log, {self.log}, ends: {redact(lines[-1].strip())}"
        raise RecsysError(f"{message}\nEverything else was stopped too. Run `recsys up` again.")


@contextmanager
def service(name: str, module: str, *arguments: str, log: Path | None = None, **options: Any) -> Iterator[Service]:
    """Run a module for the length of the block. It is asked to stop, and then it and its children are made to."""
    if log:
        with log.open("w") as output:
            process = watchdog.spawn(module, *arguments, stdout=output, stderr=output, **options)
    else:
        process = watchdog.spawn(module, *arguments, **options)
    try:
        yield Service(name, process, log)
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group that has ended
                os.killpg(process.pid, signal.SIGKILL)


def watch(services: Sequence[Service], until: Callable[[], object] = lambda: False) -> None:
    """Wait, and fail as soon as one of the services ends."""
    while not until():
        for one in services:
            one.require_alive()
        time.sleep(0.25)
