"""The background processes that `recsys up` keeps running, and the addresses at which its servers listen."""

import errno
import ipaddress
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from recsys.errors import RecsysError
from recsys.system import watchdog
from recsys.system.home import home
from recsys.system.secrets import redact

GRACE_SECONDS = 20  # between SIGTERM and SIGKILL


class Service(NamedTuple):
    """A background process, with the name that messages call it and the file that takes its output."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path | None


@contextmanager
def service(name: str, module: str, *arguments: str, log: Path | None = None, **options: Any) -> Iterator[Service]:
    """Run `python -m module` for the length of the block, then end it and its children. `options` go to `Popen`."""
    with log.open("w") if log else nullcontext() as output:
        process = watchdog.spawn(module, *arguments, **{"stdout": output, "stderr": output} | options)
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
    """Wait until a condition holds, by default for ever, and raise `RecsysError` as soon as a service ends."""
    while not until():
        for one in services:
            if (status := one.process.poll()) is not None:
                message = f"The {one.name} stopped with status {status}."
                if one.log and (lines := one.log.read_text(errors="replace").strip().splitlines()):
                    message += f" Its log, {one.log}, ends: {redact(lines[-1].strip())}"
                raise RecsysError(f"{message}\nEverything else was stopped too. Run `recsys up` again.")
        time.sleep(0.25)


def address_file() -> Path:
    """The file that holds the URL of Prefect's API while `recsys up` runs that server."""
    return home() / "prefect" / "api-url"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def url_of(host: str, port: int) -> str:
    """The URL at which this machine reaches a server that listens on this host and port."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def listen(host: str, port: int, setting: str) -> socket.socket:
    """Open a listening socket, or raise a `RecsysError` that names the `setting` which chose the port."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use. Stop what uses it, or set `{setting}` under [servers] in the config."
        else:
            message = f"Cannot listen on {host}:{port}: {error.strerror}. Correct [servers] in the config."
        raise RecsysError(message) from None
