"""The home, the one folder that holds all state, and the environment in which Prefect and MLflow are reached."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

LOOPBACK = ("localhost", "127.0.0.1", "::1")
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def has_proxy() -> bool:
    return any(value for name, value in os.environ.items() if name.lower() in PROXY_VARIABLES)


def bypass_proxy(*hosts: str) -> None:
    """Add loopback and these hosts to `no_proxy`, for this process and its children."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if has_proxy() and exempt != "*":
        names = dict.fromkeys(filter(None, [*exempt.split(","), *LOOPBACK, *hosts]))
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(names)


def home() -> Path:
    """`RECSYS_HOME`, or `.recsys` in the working folder. It is made by whatever first writes there."""
    return Path(os.environ.get("RECSYS_HOME") or ".recsys").expanduser().resolve()


def folder(*names: str) -> Path:
    """A folder in the home, made if need be. The home holds users' histories, so it is private and git ignores it."""
    path = home().joinpath(*names)
    path.mkdir(parents=True, exist_ok=True)
    make_private(home())
    make_private(home().joinpath(*names[:1]))
    if not (home() / ".gitignore").exists():
        (home() / ".gitignore").write_text("*\n")
    return path


def make_private(path: Path) -> None:
    """Close a file or folder to other accounts, unless one of them owns it or it is everyone's, as /tmp is."""
    found = path.stat()
    if found.st_mode & 0o077 and found.st_uid == os.geteuid() and not found.st_mode & stat.S_ISVTX:
        with suppress(OSError):  # a home on a read-only mount can still be scored from
            path.chmod(stat.S_IMODE(found.st_mode) & ~0o077)


def sqlite_url(path: Path, driver: str = "sqlite") -> str:
    """SQLAlchemy's URL for a database file. The path is escaped, because SQLAlchemy decodes it."""
    return f"{driver}:///{quote(os.fsencode(path))}"


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or the home's own database."""
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_url(home() / "mlflow.db")


def configure_prefect() -> None:
    """Keep Prefect's state in the home and our progress in its logs. Prefect reads these when it is imported."""
    bypass_proxy()
    os.environ["RECSYS_HOME"] = str(home())
    os.environ.setdefault("PREFECT_HOME", str(folder("prefect")))
    os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "recsys")
    os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")
