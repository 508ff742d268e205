"""Keeping calls to our own servers, and their passwords, away from an HTTP proxy."""

import os

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def has_proxy() -> bool:
    return any(
        value for name, value in os.environ.items() if name.lower() in ("http_proxy", "https_proxy", "all_proxy")
    )


def bypass_proxy(*hosts: str) -> None:
    """Add loopback and these hosts to `no_proxy`, for this process and its children."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if has_proxy() and exempt != "*":
        names = dict.fromkeys(filter(None, [*exempt.split(","), *LOOPBACK, *hosts]))
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(names)))
