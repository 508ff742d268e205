"""Putting any failure into one plain message."""

import errno
import re
from collections.abc import Iterator

from recsys.errors import RecsysError
from recsys.system.home import home, tracking_uri
from recsys.system.secrets import redact

# SQLite, DuckDB and NumPy report a full disk in words, with no errno.
_DISK_FULL = re.compile(r"database or disk is full|No space left on device|\d+ requested and \d+ written")


def error_message(error: BaseException) -> str:
    """A message for the user that names the remedy, with any password masked."""
    causes = list(_causes(error))
    if any(map(is_disk_full, causes)):
        return (
            f"The disk is full. Free some space for {home()}, or lower `keep_versions` and `resources.store_gb`, "
            "and run the command again."
        )
    if isinstance(error, RecsysError):
        return redact(str(error))
    libraries = {type(cause).__module__.partition(".")[0] for cause in causes}
    detail = str(causes[-1]).strip().partition("\n")[0] or type(causes[-1]).__name__
    if "mlflow" in libraries:
        message = f"MLflow at {tracking_uri()} failed: {detail}. Check that it is up and that your credentials hold."
    elif libraries & {"httpx", "httpcore"} or type(error).__name__ == "PrefectHTTPStatusError":
        message = f"The Prefect server failed: {detail}. Check that it is up, or unset PREFECT_API_URL."
    elif isinstance(error, MemoryError):
        message = "Memory ran out. Use --preset fast, train on a recent window, or move to a larger machine."
    elif isinstance(error, OSError):
        message = f"{error}. Check the path and its permissions."
    else:
        message = f"Unexpected {type(error).__name__}: {error}. Set RECSYS_DEBUG=1 to see where."
    return redact(message)


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or bool(_DISK_FULL.search(str(error)))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it, as a traceback would chain them."""
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
