"""Which rows are left out, and why. A row counts once, for the first reason that applies."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.columns import as_text
from recsys.data.table import Table, listed
from recsys.errors import RecsysError

MISFIT = "wrong number of fields"


class Sieve:
    def __init__(self, table: Table, shown: Sequence[str], private: Collection[str] = ()) -> None:
        """Rows that are set aside show the `shown` columns, and never one of the `private` ids."""
        self.table, self.shown = table, shown
        self.kept = np.ones(len(table), bool)
        self.dropped: Counter[str] = Counter({MISFIT: len(table.misfits)} if table.misfits else {})
        self._private = set(private)
        self._aside: list[tuple[Array, str]] = []

    def drop(self, rows: Array, reason: str) -> None:
        """Leave out rows that are in order, but of no use."""
        if count := int(np.count_nonzero(rows & self.kept)):
            self.dropped[reason] += count
            self.kept &= ~rows

    def set_aside(self, rows: Array, reason: str) -> None:
        """Leave out rows that cannot be read, and keep them to show."""
        if len(indices := np.flatnonzero(rows & self.kept)):
            self._aside.append((indices, reason))
            self.drop(rows, reason)

    def aside(self) -> pd.DataFrame:
        """The rows that were set aside: their number, the reason, their values, and their file."""
        table = self.table
        found = [(one.row, MISFIT, self._public(one.text), one.part) for one in table.misfits]
        for indices, reason in self._aside:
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
        count = len(table.misfits) + sum(len(indices) for indices, _ in self._aside)
        if count <= share * (len(table) + len(table.misfits)):
            return
        reasons = [f"{MISFIT}, in rows {listed([one.row for one in table.misfits], 5)}"] if table.misfits else []
        reasons += [
            f"{reason}, in rows {listed(table.rows[indices].tolist(), 5)}" for indices, reason in self._aside[:5]
        ]
        raise RecsysError(
            f"{count:,} of the {len(table) + len(table.misfits):,} rows of {table.name} cannot be read: "
            f"{'; '.join(reasons)}. Correct them, or check the roles of columns, which [input.columns] sets."
        )

    def _public(self, line: str) -> str:
        return "" if self._private.intersection(re.split(r'[\s,;|"]+|::', line)) else line[:1000]
