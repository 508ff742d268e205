"""Grouping a test by how much the model had seen of each user or item."""

import numpy as np

from recsys.arrays import Array


def by_acquaintance(sizes: Array) -> dict[str, Array]:
    """Masks over `sizes`, the number of events that training had for each row's user. Empty groups are left out."""
    return _occupied({"known": sizes > 0, "new": sizes == 0})


def by_activity(sizes: Array) -> dict[str, Array]:
    """The same, with the known rows cut into thirds."""
    known = sizes > 0
    low, high = np.quantile(sizes[known], [1 / 3, 2 / 3]) if known.any() else (0, 0)
    thirds = {"light": known & (sizes <= low), "middling": (sizes > low) & (sizes <= high), "heavy": sizes > high}
    return _occupied({"new": ~known} | thirds)


def _occupied(groups: dict[str, Array]) -> dict[str, Array]:
    return {name: rows for name, rows in groups.items() if rows.any()}
