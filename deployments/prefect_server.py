"""The local Prefect server, with its scheduler and UI."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from recsys import lifeline
from recsys.config import Servers
from recsys.deployments.network import listen, same_site_only, url_of
from recsys.deployments.services import Service, service
from recsys.home import folder

PASSWORD = "PREFECT_SERVER_API_AUTH_STRING"


@contextmanager
def prefect_server(servers: Servers) -> Iterator[Service]:
    """Later children use this server. Their requests wait in the socket's queue until it is ready."""
    url, home = url_of(servers.host, servers.prefect_port), folder("prefect")
    os.environ["PREFECT_API_URL"] = f"{url}/api"
    if password := os.environ.get(PASSWORD):
        os.environ["PREFECT_API_AUTH_STRING"] = password
    defaults = {
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),  # else it is written among the installed packages
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    with listen(servers.host, servers.prefect_port, "prefect_port") as listener:
        arguments = (servers.host, str(listener.fileno()))
        options = {"env": defaults | os.environ, "pass_fds": [listener.fileno()]}
        with service("Prefect server", __name__, *arguments, log=folder("logs") / "prefect.log", **options) as server:
            listener.close()
            yield server


def _serve(host: str, descriptor: str) -> None:
    lifeline.hold()
    import uvicorn
    from prefect.server.api.server import create_app

    app = same_site_only(create_app(final=True), host)
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    _serve(*sys.argv[1:])
