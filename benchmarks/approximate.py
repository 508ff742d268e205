"""Approximate search for each user's ten best of 500,000 items, beside exact search.

Exact search skips every vector that is too short to win, so its speed depends on how much their lengths vary. Vectors
are drawn around clusters, with a narrow spread of lengths and with a long tail, which is what `als` tends to learn.
"""

import numpy as np

from benchmarks.bench import Bench, Figures, quickest, table
from recsys.arrays import Array
from recsys.kernels.selection import Eligible
from recsys.members.signals import Factored, Indexed, build_index, longest_first

USERS, ITEMS, K, FACTORS, CLUSTERS = 2000, 500_000, 10, 64, 1000
SPREADS = {"alike": 0.05, "varied": 0.2, "long tail": 1.0}  # of the logarithm of a vector's length


def searches(bench: Bench) -> str:
    runs = bench.once("approximate search", lambda: {name: _race(spread) for name, spread in SPREADS.items()})
    rows = [
        [name, f"{run['exact']:,.0f}", f"{run['approximate']:,.0f}", f"{run['recall']:.3f}", run["chosen"]]
        for name, run in runs.items()
    ]
    return table(["Vectors' lengths", "Exact, users/s", "Approximate, users/s", "Recall", "Chosen by default"], rows)


def _race(spread: float) -> Figures:
    items, anything = _vectors(ITEMS, spread, 1), Eligible.anything(USERS, ITEMS)
    fitted, exact = (Factored(_vectors(USERS, spread, seed), items, longest_first(items)) for seed in (2, 3))
    chosen = build_index(fitted, always=False, seed=0)
    indexed = Indexed(**vars(exact), index=chosen or build_index(fitted, always=True, seed=0))
    truth, found = exact.top(K, anything).item, indexed.top(K, anything).item
    return {
        "exact": USERS / quickest(lambda: exact.top(K, anything), 1),
        "approximate": USERS / quickest(lambda: indexed.top(K, anything), 1),
        "recall": (truth[:, :, None] == found[:, None]).any(axis=2).mean(),
        "chosen": "approximate" if chosen else "exact",
    }


def _vectors(n: int, spread: float, seed: int) -> Array:
    centres = np.random.default_rng(0).standard_normal((CLUSTERS, FACTORS), np.float32)
    rng = np.random.default_rng(seed)
    directions = centres[rng.integers(CLUSTERS, size=n)] + rng.standard_normal((n, FACTORS), np.float32)
    return directions * np.exp(spread * rng.standard_normal((n, 1), np.float32))
