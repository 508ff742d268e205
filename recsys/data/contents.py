"""What a column plainly holds, judged by a sample of its values."""

import numpy as np

from recsys.columns import Column

SAMPLE = 5000


def sample(column: Column) -> Column:
    """Up to `SAMPLE` values from all over the column, from the same rows for every column of a table."""
    if len(column) <= SAMPLE:
        return column
    return column.take(np.linspace(0, len(column) - 1, SAMPLE).astype(np.int64))
