"""Our own Prefect server: a lasting one for `up`, and a temporary one for a single command.

Both are handed a socket that already listens, so requests wait in its queue until the server is ready.
"""

import gc
import os
import secrets
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from recsys.deployments.services import Service, is_loopback, listen, service, url_of
from recsys.system import watchdog
from recsys.system.home import bypass_proxy, configure_prefect, folder, make_private, sqlite_url

PASSWORD_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"
LASTING, TEMPORARY = "lasting", "temporary"

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]


def prefect_server(host: str, port: int) -> AbstractContextManager[Service]:
    """Run the lasting server, which has the scheduler and the UI, for the length of the block."""
    return _launch(listen(host, port, "prefect_port"), host, LASTING, log="prefect.log")


@contextmanager
def prefect_api() -> Iterator[None]:
    """Run a temporary server, unless PREFECT_API_URL names a server. Enter this before Prefect is imported.

    Prefect's own temporary server starts only when the flow does, answers any local page, and outlives a killed run.
    This one starts while the flow's libraries are imported, has a password, and ends with its parent.
    """
    configure_prefect()
    if os.environ.get("PREFECT_API_URL"):
        yield
        return
    os.environ[PASSWORD_VARIABLE] = f"recsys:{secrets.token_hex()}"
    with _launch(socket.create_server(("127.0.0.1", 0)), "127.0.0.1", TEMPORARY, log="prefect-temporary.log"):
        try:
            yield
        finally:
            _flush()


@contextmanager
def _launch(listener: socket.socket, host: str, kind: str, log: str) -> Iterator[Service]:
    """Start a server on the socket, and point this process and its children at it."""
    os.environ["PREFECT_API_URL"] = f"{url_of(host, listener.getsockname()[1])}/api"
    bypass_proxy(host)
    if password := os.environ.get(PASSWORD_VARIABLE):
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
    """Be the server's process, on the socket with this file descriptor."""
    watchdog.exit_with_parent()
    gc.set_threshold(200_000)  # with fewer collections, it starts sooner
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with FileLock(folder("locks") / "prefect.lock"):  # two first starts must not both make the tables
                await super().startup(sockets)

    app = _same_site_only(create_app(ephemeral=kind == TEMPORARY, final=True), host)
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=3)
    Server(config).run([socket.socket(fileno=int(descriptor))])


def _same_site_only(app: AsgiApp, host: str) -> AsgiApp:
    """Wrap an app so that it refuses what other sites' pages can make a browser send.

    CORS would only hide the answer: a plain POST or a WebSocket still arrives, with a foreign Origin. A page whose
    own name was rebound to loopback arrives with a foreign Host.
    """

    def is_same_site(scope: Any) -> bool:
        headers = {name: value.decode("latin-1") for name, value in scope.get("headers", [])}
        authority, origin = headers.get(b"host", ""), headers.get(b"origin")
        rebound = is_loopback(host) and not is_loopback(urlsplit(f"//{authority}").hostname or "")
        return not rebound and (origin is None or urlsplit(origin).netloc == authority)

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or is_same_site(scope):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send({"type": "http.response.body", "body": b"This server answers only its own pages."})

    return guarded


if __name__ == "__main__":
    _serve(*sys.argv[1:])
