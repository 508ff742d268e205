"""Where the local servers listen, and whom they answer."""

import errno
import ipaddress
import os
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from recsys.errors import RecsysError
from recsys.system.home import home

App = Callable[[Any, Any, Any], Awaitable[None]]


def address_file() -> Path:
    """While `up` runs a Prefect server, this holds its API's URL."""
    return home() / "prefect" / "api-url"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def url_of(host: str, port: int) -> str:
    """The address to reach a server at from this machine."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def require_authentication(host: str, *variables: str) -> None:
    if not is_loopback(host) and (missing := [name for name in variables if not os.environ.get(name)]):
        raise RecsysError(
            f"servers.host is {host!r}, which other machines can reach, so the servers need passwords. "
            f"Set {', '.join(missing)} in the environment, or remove servers.host."
        )


def listen(host: str, port: int, setting: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use. Stop what uses it, or set `{setting}` under [servers] in the config."
        else:
            message = f"Cannot listen on {host}:{port}: {error.strerror}. Correct [servers] in the config."
        raise RecsysError(message) from None


def same_site_only(app: App, host: str) -> App:
    """Refuse what other sites' pages can make a browser send.

    CORS would only hide the answer: a plain POST or a WebSocket still arrives, with a foreign Origin. A page whose
    own name was rebound to loopback arrives with a foreign Host.
    """

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope.get("headers", [])}
        if scope["type"] == "lifespan" or _is_own(headers.get(b"host", ""), headers.get(b"origin"), host):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send({"type": "http.response.body", "body": b"This server answers only its own pages."})

    return guarded


def _is_own(authority: str, origin: str | None, host: str) -> bool:
    rebound = is_loopback(host) and not is_loopback(urlsplit(f"//{authority}").hostname or "")
    return not rebound and (origin is None or urlsplit(origin).netloc == authority)
