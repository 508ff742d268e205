"""A Prefect server for one command, where none is running.

Prefect's own temporary server starts only when the flow does, answers any local page, and outlives a killed run.
This one starts while the flow's libraries are imported, has a password, and ends with its parent.
"""

import gc
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock

from recsys import lifeline
from recsys.home import folder, settle_prefect


@contextmanager
def prefect_api() -> Iterator[None]:
    """Enter this before Prefect is imported. Requests wait in the socket's queue until the server is ready."""
    settle_prefect()
    if os.environ.get("PREFECT_API_URL"):
        yield
        return
    password = f"recsys:{secrets.token_hex()}"
    os.environ.update(PREFECT_API_AUTH_STRING=password, PREFECT_SERVER_API_AUTH_STRING=password)
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder("prefect") / "server.log").open("w") as log:
        os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        server = lifeline.spawn(__name__, str(listener.fileno()), pass_fds=[listener.fileno()], stdout=log, stderr=log)
    try:
        yield
    finally:
        _flush()
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(5)
        server.kill()


def _flush() -> None:
    """Send the logs and task states that Prefect still holds, while there is a server to take them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=5)


def _serve(descriptor: int) -> None:
    lifeline.hold()
    gc.set_threshold(200_000)  # it starts sooner
    import asyncio

    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with FileLock(folder("locks") / "prefect.lock"):  # two first runs must not both make the tables
                await super().startup(sockets)

    config = uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on")
    asyncio.run(Server(config).serve([socket.socket(fileno=descriptor)]))
    os._exit(0)  # unloading the server's modules takes a second


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
