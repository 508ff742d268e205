"""Bounds on input, far above what real tables need, so that a wrong or hostile file is refused early."""

from recsys.errors import RecsysError

MB = 2**20

MAX_LINE = 4 * MB
MAX_FIELD = 1 * MB
MAX_COLUMNS = 4096
MAX_CELLS = 50_000_000  # in a sheet, which is loaded as one rectangle
MAX_UNPACKED = 32 * 1024 * MB
MAX_RATIO = 200  # of unpacked to packed size; tables come to between 3 and 30
ALWAYS_UNPACKED = 64 * MB


def check_columns(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise RecsysError(
            f"{name} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep the columns you need; events take a row each, not a matrix of users by items."
        )


def check_unpacked(unpacked: int, packed: int, name: str) -> None:
    limit = min(MAX_UNPACKED, max(ALWAYS_UNPACKED, MAX_RATIO * packed))
    if unpacked > limit:
        raise RecsysError(
            f"{name} unpacks to more than {limit // MB:,} MB, the limit for an archive of its size. "
            "If you trust it, unpack it yourself and name the unpacked file."
        )
