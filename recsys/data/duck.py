"""DuckDB, which sniffs delimiters and parses JSON."""

from typing import Any


def connect() -> Any:
    """A database in memory that never downloads or loads an extension."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
