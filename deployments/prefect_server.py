"""Our own Prefect server: a lasting one for `up`, and a temporary one for a single command.

Both are handed a socket that already listens, so requests wait in its queue until the server is ready.
"""

import gc
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock

from recsys.deployments.network import listen, same_site_only, url_of
from recsys.deployments.services import Service, service
from recsys.system import watchdog
from recsys.system.home import bypass_proxy, folder, make_private, settle_prefect, sqlite_url

PASSWORD = "PREFECT_SERVER_API_AUTH_STRING"
LASTING, TEMPORARY = "lasting", "temporary"


def prefect_server(host: str, port: int) -> AbstractContextManager[Service]:
    """With the scheduler and the UI."""
    return _launched(listen(host, port, "prefect_port"), host, LASTING, log="prefect.log")


@contextmanager
def prefect_api() -> Iterator[None]:
    """A temporary server, unless PREFECT_API_URL names one. Enter this before Prefect is imported.

    Prefect's own temporary server starts only when the flow does, answers any local page, and outlives a killed run.
    This one starts while the flow's libraries are imported, has a password, and ends with its parent.
    """
    settle_prefect()
    if os.environ.get("PREFECT_API_URL"):
        yield
        return
    os.environ[PASSWORD] = f"recsys:{secrets.token_hex()}"
    with _launched(socket.create_server(("127.0.0.1", 0)), "127.0.0.1", TEMPORARY, log="prefect-temporary.log"):
        try:
            yield
        finally:
            _flush()


@contextmanager
def _launched(listener: socket.socket, host: str, kind: str, log: str) -> Iterator[Service]:
    """From here on, this process and its children use the server."""
    os.environ["PREFECT_API_URL"] = f"{url_of(host, listener.getsockname()[1])}/api"
    bypass_proxy(host)
    if password := os.environ.get(PASSWORD):
        os.environ["PREFECT_API_AUTH_STRING"] = password
    database = Path(os.environ["PREFECT_HOME"]).expanduser().absolute() / "prefect.db"
    database.parent.mkdir(parents=True, exist_ok=True)
    database.touch(0o600)
    make_private(database)
    defaults = {
        "PREFECT_API_DATABASE_CONNECTION_URL": sqlite_url(database, "sqlite+aiosqlite"),  # Prefect does not escape it
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder("prefect") / "ui"),  # else among the installed packages
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    arguments = host, str(listener.fileno()), kind
    options = {"env": defaults | os.environ, "pass_fds": [listener.fileno()]}
    with listener, service("Prefect server", __name__, *arguments, log=folder("logs") / log, **options) as server:
        listener.close()  # or requests would go on waiting after the server died
        yield server


def _flush() -> None:
    """Send the logs and task states that Prefect still holds, while there is a server to take them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=5)


def _serve(host: str, descriptor: str, kind: str) -> None:
    watchdog.exit_with_parent()
    gc.set_threshold(200_000)  # with fewer collections, it starts sooner
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with FileLock(folder("locks") / "prefect.lock"):  # two first starts must not both make the tables
                await super().startup(sockets)

    app = same_site_only(create_app(ephemeral=kind == TEMPORARY, final=True), host)
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=3)
    Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    _serve(*sys.argv[1:])
