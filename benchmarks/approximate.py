"""Approximate search for each user's ten best items, beside exact search: its recall and its speed.

    python benchmarks/approximate.py [--items 500000]

Exact search skips every vector that is too short to win, so its speed depends on how much their lengths vary. Vectors
are drawn around clusters, with a narrow spread of lengths and with a long tail, which is what `als` tends to learn.
The exit status is 1 if a recall is under 0.95.
"""

import argparse
import sys
import time

import numpy as np

from recsys.arrays import Array
from recsys.kernels.selection import Eligible
from recsys.members.approximate import Indexed, build_index
from recsys.members.signals import Factored, longest_first

K, FACTORS, CLUSTERS, MIN_RECALL = 10, 64, 1000, 0.95
SPREADS = {"alike": 0.05, "varied": 0.2, "long tail": 1.0}  # of the logarithm of a vector's length


def vectors(n: int, spread: float, seed: int) -> Array:
    centres = np.random.default_rng(0).standard_normal((CLUSTERS, FACTORS), np.float32)
    rng = np.random.default_rng(seed)
    directions = centres[rng.integers(CLUSTERS, size=n)] + rng.standard_normal((n, FACTORS), np.float32)
    return directions * np.exp(spread * rng.standard_normal((n, 1), np.float32))


def search(signal: Factored) -> tuple[Array, float]:
    """The lists, and the users served in a second. The first search loads kernels and the index, and is not timed."""
    anything = Eligible.anything(len(signal.users), len(signal.items))
    signal.top(K, anything)
    start = time.perf_counter()
    return signal.top(K, anything).item, len(signal.users) / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=500_000)
    parser.add_argument("--users", type=int, default=2000)
    options = parser.parse_args()
    print(
        "| Lengths | Exact, users/s | Approximate, users/s | Ratio | Recall | Chosen by default |\n" + "|---" * 6 + "|"
    )
    recalls = []
    for name, spread in SPREADS.items():
        items = vectors(options.items, spread, 1)
        fitted, asked = (Factored(vectors(options.users, spread, n), items, longest_first(items)) for n in (2, 3))
        chosen = build_index(fitted, always=False, seed=0)
        index = chosen or build_index(fitted, always=True, seed=0)
        (truth, exact), (found, approximate) = search(asked), search(Indexed(**vars(asked), index=index))
        recalls.append((truth[:, :, None] == found[:, None]).any(axis=2).mean())
        speeds = f"{exact:,.0f} | {approximate:,.0f} | {approximate / exact:.1f}×"
        print(f"| {name} | {speeds} | {recalls[-1]:.3f} | {'approximate' if chosen else 'exact'} |", flush=True)
    return int(min(recalls) < MIN_RECALL)


if __name__ == "__main__":
    sys.exit(main())
