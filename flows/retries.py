"""Which failures are worth another try, for the tasks that cross a network."""

from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from prefect import State, Task
from prefect.client.schemas import TaskRun

DELAYS = [1, 5, 30]  # seconds before each retry

# The libraries are optional or slow to import, so their errors are known by package and class.
_LOST_CONNECTION = {
    ("aiohttp", "ClientConnectionError"),
    ("aiohttp", "ClientPayloadError"),
    ("botocore", "ConnectionError"),
    ("botocore", "HTTPClientError"),
    ("botocore", "IncompleteReadError"),
    ("psycopg", "OperationalError"),
    ("psycopg2", "OperationalError"),
    ("pymysql", "OperationalError"),
    ("socket", "gaierror"),
    ("urllib3", "HTTPError"),
}


def is_transient(error: BaseException | None) -> bool:
    """Whether a lost connection, a timeout or a server's own fault lies behind an error, even one that hides it."""
    while error:
        classes = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
        if isinstance(error, ConnectionError | TimeoutError | HTTPException) or classes & _LOST_CONNECTION:
            return True
        if _http_status(error) >= 500:
            return True
        error = error.__cause__ or error.__context__
    return False


def _http_status(error: BaseException) -> int:
    """That of urllib's and botocore's errors, else 0. MLflow retries a 5xx itself, and then reports urllib3's error."""
    if isinstance(error, HTTPError):
        return error.code
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) if isinstance(response, dict) else 0


def _failed_transiently(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


RETRIES: dict[str, Any] = {
    "retries": len(DELAYS),
    "retry_delay_seconds": DELAYS,
    "retry_condition_fn": _failed_transiently,
}
