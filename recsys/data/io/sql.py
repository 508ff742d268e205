"""The result of a query on any database that SQLAlchemy reaches. The database is only ever read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError
from sqlparse import lexer, tokens

from recsys.core.columns import Column, as_column, as_text
from recsys.data.io.table import SAMPLE_ROWS, Table, TableRequest, column_names, concatenate
from recsys.errors import RecsysError
from recsys.system.secrets import expand, redact, scrub

BATCH_ROWS = 50_000

# These refuse every write themselves, once opened as `_connected` opens them.
_ENFORCE_READ_ONLY = ("sqlite", "postgresql")
_READ_ONLY_STATEMENTS = {
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
}
_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "TABLE", "FROM")
_WRITING_WORDS = re.compile(
    r"(INSERT|UPDATE|DELETE|MERGE|UPSERT|INTO|CREATE|ALTER|DROP|TRUNCATE|GRANT|REVOKE|COMMIT|EXEC|EXECUTE|CALL)\b"
)


def read_sql(source: str, request: TableRequest) -> Table:
    """Run the query that follows the URL after a `#`, or else the layout's. A bare name stands for a whole table.

    Raises:
        RecsysError: The query could write, or the database cannot be reached or refuses it.
    """
    address, query = re.fullmatch(r"(?s)(.*?)(?:#([\w.]+|\s*\w+\s.*))?", source).groups()  # type: ignore[union-attr]
    name, url = redact(address), expand(address)
    query = query or request.layout.query
    if not query:
        raise RecsysError(f"{name} is a database. Set query under [input], or end the URL in #TABLE or #SELECT ....")
    try:
        parsed = _parse_url(url, name)
        statement = _statement(query.strip(), parsed.get_backend_name(), name)
        with _connected(parsed) as connection:
            streaming = connection.execution_options(stream_results=True, no_parameters=True)
            if isinstance(statement, str):
                return _fetch(streaming.exec_driver_sql(statement), name, request)
            return _fetch(streaming.execute(statement), name, request)
    except ImportError as error:
        raise RecsysError(f"{name} needs the driver {error.name}. Install it.") from None
    except (SQLAlchemyError, ValueError) as error:
        reason = " ".join(scrub(str(getattr(error, "orig", error)), url).split())[:400]
        raise RecsysError(f"Cannot read from {name}: {reason}. Check the URL, the password and the query.") from None


def _parse_url(url: str, name: str) -> sqlalchemy.URL:
    parsed = sqlalchemy.make_url(re.sub(r"^postgres://", "postgresql://", url))
    if "@" in (parsed.host or ""):
        raise RecsysError(f"The password in {name} holds an @. Write ${{NAME}} there, and set NAME in the environment.")
    if parsed.get_backend_name() == "postgresql" and "connect_timeout" not in parsed.query:
        return parsed.update_query_dict({"connect_timeout": "30"})
    if parsed.get_backend_name() != "sqlite":
        return parsed
    # SQLAlchemy decodes %41 as A, but a folder may really be called so.
    as_written = url.partition(":///")[2].partition("?")[0]
    for path in (Path(as_written), Path(parsed.database or "")):
        if path.is_file():
            return parsed.set(database=path.resolve().as_uri()).update_query_dict({"mode": "ro", "uri": "true"})
    raise RecsysError(f"There is no database at {name}. A path from the root takes four slashes: sqlite:////data.db.")


def _statement(query: str, backend: str, name: str) -> str | sqlalchemy.Select:
    """The query, if it is a single one that only reads. A second statement could end the read-only transaction."""
    if re.fullmatch(r"[\w.]+", query):
        schema, _, table = query.rpartition(".")
        return sqlalchemy.select(sqlalchemy.text("*")).select_from(sqlalchemy.table(table, schema=schema or None))
    code = [(kind, text.upper()) for kind, text in lexer.tokenize(query) if text.strip() and kind not in tokens.Comment]
    words = [text for _, text in code if text != "("]
    writing = [text for kind, text in code if kind in tokens.Keyword and _WRITING_WORDS.match(text)]
    if ";" in words[:-1]:
        problem = "holds several statements"
    elif not words or words[0] not in _QUERY_STARTS:
        problem = "is not a SELECT"
    elif writing and backend not in _ENFORCE_READ_ONLY:
        problem = f"holds {writing[0]} (put it in quotes if it is a name)"
    else:
        return query
    raise RecsysError(f"The query for {name} {problem}. A source is read-only: give one SELECT, or a table's name.")


@contextmanager
def _connected(url: sqlalchemy.URL) -> Iterator[sqlalchemy.Connection]:
    """A connection that is read-only where the database has such a mode, and is rolled back in any case."""
    backend = url.get_backend_name()
    arguments = {"read_only": True} if backend == "duckdb" else {}
    url = url.difference_update_query(["autocommit"])
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=arguments).connect() as connection:
        connection.execution_options(postgresql_readonly=True)
        if backend in _READ_ONLY_STATEMENTS:
            connection.exec_driver_sql(_READ_ONLY_STATEMENTS[backend])
        yield connection


def _fetch(result: sqlalchemy.CursorResult, name: str, request: TableRequest) -> Table:
    names = column_names(list(result.keys()), name)
    batch = result.fetchmany(BATCH_ROWS)
    loaded = request.to_load(names, lambda one: _column([row[names.index(one)] for row in batch[:SAMPLE_ROWS]]))
    chunks: dict[str, list[Column]] = {one: [] for one in loaded}
    while batch:
        for one, values in zip(names, zip(*batch, strict=True), strict=True):
            if one in chunks:
                chunks[one].append(_column(values))
        batch = result.fetchmany(BATCH_ROWS)
    return Table.of(name, "SQL", names, {one: concatenate(chunks[one]) for one in chunks})


def _column(values: Sequence[object]) -> Column:
    """The values as text, since SQLite lets a type change from row to row. Dates and intervals keep their type."""
    column = as_column(pd.Series(values, dtype=object))
    typed = pa.types.is_null(column.type) or (pa.types.is_temporal(column.type) and not pa.types.is_time(column.type))
    return column if typed else as_text(column)
