"""Attribute filters written as text, as the command line and MLflow's params take them."""

from collections.abc import Iterable

from recsys.errors import RecsysError


def parse_where(conditions: Iterable[str]) -> dict[str, list[str]]:
    """Values of one column are alternatives, and every column must match."""
    where: dict[str, list[str]] = {}
    for condition in conditions:
        column, equals, value = condition.partition("=")
        if not (column and equals):
            raise RecsysError(f"A `where` filter has the form COLUMN=VALUE, such as genres=Comedy, not {condition!r}.")
        where.setdefault(column, []).append(value)
    return where
