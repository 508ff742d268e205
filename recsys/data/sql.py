"""The result of a query on any database that SQLAlchemy reaches."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError

from recsys.columns import as_column, as_text
from recsys.data.secrets import expand, redact, scrub
from recsys.data.table import Request, Table, column_names
from recsys.errors import RecsysError

BATCH = 50_000


def read_sql(source: str, request: Request) -> Table:
    """The query is the layout's, or follows the URL after a `#`. Nothing is ever committed."""
    address, query = re.fullmatch(r"(?s)(.*?)(?:#([\w.]+|\s*\w+\s.*))?", source).groups()  # type: ignore[union-attr]
    name, url = redact(address), expand(address)
    if not (query := query or request.layout.query):
        raise RecsysError(f"{name} is a database. Set query under [input], or end the URL in #TABLE or #SELECT ....")
    try:
        with _engine(url, name).connect() as connection:
            connection.execution_options(stream_results=True, no_parameters=True, postgresql_readonly=True)
            return _fetch(_run(connection, query.strip()), name, request)
    except ImportError as error:
        raise RecsysError(f"{name} needs the driver {error.name}. Install it.") from None
    except (SQLAlchemyError, ValueError) as error:
        reason = " ".join(scrub(str(getattr(error, "orig", error)), url).split())[:400]
        raise RecsysError(f"Cannot read from {name}: {reason}. Check the URL, the password and the query.") from None


def _engine(url: str, name: str) -> sqlalchemy.Engine:
    parsed = sqlalchemy.make_url(re.sub(r"^postgres://", "postgresql://", url))
    if "@" in (parsed.host or ""):
        raise RecsysError(f"The password in {name} holds an @. Write ${{NAME}} there, and set NAME in the environment.")
    backend = parsed.get_backend_name()
    if backend == "sqlite" and not Path(parsed.database or "").is_file():  # connecting would create it
        raise RecsysError(
            f"There is no database at {name}. A path from the root takes four slashes: sqlite:////data.db."
        )
    if backend == "postgresql" and "connect_timeout" not in parsed.query:
        parsed = parsed.update_query_dict({"connect_timeout": "30"})
    return sqlalchemy.create_engine(parsed, poolclass=sqlalchemy.NullPool)


def _run(connection: sqlalchemy.Connection, query: str) -> sqlalchemy.CursorResult:
    if not re.fullmatch(r"[\w.]+", query):
        return connection.exec_driver_sql(query)
    schema, _, table = query.rpartition(".")
    return connection.execute(
        sqlalchemy.select(sqlalchemy.text("*")).select_from(sqlalchemy.table(table, schema=schema or None))
    )


def _fetch(result: sqlalchemy.CursorResult, name: str, request: Request) -> Table:
    """As text, since SQLite lets a column's type change from row to row."""
    names = column_names(list(result.keys()), name)
    chunks: dict[str, list[pa.Array]] = {one: [] for one in request.wanted(names)}
    for batch in result.partitions(BATCH):
        for one, values in zip(names, zip(*batch, strict=True), strict=True):
            if one in chunks:
                chunks[one].append(as_text(as_column(pd.Series(values, dtype=object))))
    return Table.of(name, "SQL", names, {one: pa.chunked_array(chunks[one], pa.string()) for one in chunks})
