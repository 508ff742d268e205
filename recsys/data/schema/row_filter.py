"""Which rows are left out, and why. A row counts once, for the first reason that applies."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.arrays import Array
from recsys.core.columns import as_text
from recsys.core.ids import as_ids
from recsys.data.io.table import Table, listed
from recsys.errors import RecsysError

MALFORMED = "wrong number of fields"

IdFilter = Callable[[pa.Array], Array]  # from normalised ids to a mask


def nobody(ids: pa.Array) -> Array:
    """The filter that picks no id."""
    return np.zeros(len(ids), bool)


def lines_naming(lines: Sequence[str], users: IdFilter) -> Array:
    """A mask of the raw lines in which any field, under any usual delimiter, is the id of one of these users."""
    fields = [(place, field) for place, line in enumerate(lines) for field in _possible_fields(line)]
    table = pd.DataFrame(fields, columns=["line", "field"])
    return np.isin(np.arange(len(lines)), table["line"][users(as_ids(table["field"].astype("str")))])


def _possible_fields(line: str) -> set[str]:
    delimiters = (",", ";", "\t", r"\|", "::", '"', r"\s", r'[\s,;|":{}]+')
    return {field for delimiter in delimiters for field in re.split(delimiter, line)}


class RowFilter:
    def __init__(self, table: Table, shown: Sequence[str], private: IdFilter = nobody) -> None:
        """Rows that are set aside show the `shown` columns, and never one of the `private` ids."""
        self.table, self.shown = table, shown
        self.kept = np.ones(len(table), bool)
        self.dropped: Counter[str] = Counter({MALFORMED: len(table.malformed)} if table.malformed else {})
        self._private = private
        self._aside: list[tuple[Array, str, str | None]] = []

    def drop(self, rows: Array, reason: str) -> None:
        """Leave out rows that are in order, but of no use."""
        if count := int(np.count_nonzero(rows & self.kept)):
            self.dropped[reason] += count
            self.kept &= ~rows

    def set_aside(self, rows: Array, reason: str, column: str | None = None) -> None:
        """Leave out rows that cannot be read, and keep them to show. A refusal quotes a value of their `column`."""
        if len(indices := np.flatnonzero(rows & self.kept)):
            self._aside.append((indices, reason, column))
            self.drop(rows, reason)

    def aside(self) -> pd.DataFrame:
        """The rows that were set aside: their number, the reason, their values, and their file."""
        table = self.table
        private = lines_naming([one.text for one in table.malformed], self._private)
        found = [
            (one.row, MALFORMED, "" if hidden else one.text[:1000], one.part)
            for one, hidden in zip(table.malformed, private, strict=True)
        ]
        for indices, reason, _ in self._aside:
            columns = [as_text(table.columns[name].take(indices)).to_pylist() for name in self.shown]
            for index, *cells in zip(indices, *columns, strict=True):
                values = ", ".join(f"{name}={cell or ''}" for name, cell in zip(self.shown, cells, strict=True))
                found.append((int(table.rows[index]), reason, values, table.part(index)))
        return pd.DataFrame(found, columns=["row", "reason", "values", "file"]).sort_values(
            ["file", "row"], ignore_index=True
        )

    def refuse(self, share: float = 0) -> None:
        """Fail if more than this share of the rows was set aside."""
        table = self.table
        count = len(table.malformed) + sum(len(indices) for indices, _, _ in self._aside)
        if count <= share * (len(table) + len(table.malformed)):
            return
        reasons = [self._misfits()] if table.malformed else []
        for indices, reason, column in self._aside[:5]:
            reasons.append(f"{reason}, in rows {listed(table.rows[indices].tolist(), 5)}")
            if column is not None:
                value = as_text(table.columns[column].take(indices[:1]))[0].as_py()
                reasons[-1] += f" (the first has '{listed([value or ''])}' in {listed([column])})"
        raise RecsysError(
            f"{count:,} of the {len(table) + len(table.malformed):,} rows of {table.name} cannot be read: "
            f"{'; '.join(reasons)}. Correct them, or check the roles of columns, which [input.columns] sets."
        )

    def _misfits(self) -> str:
        malformed = self.table.malformed
        reason = f"{MALFORMED}, in rows {listed([one.row for one in malformed], 5)}"
        if lines_naming([malformed[0].text], self._private).any():
            return reason
        return f"{reason} (the first is '{listed([malformed[0].text])}')"
