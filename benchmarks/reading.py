"""Reading a CSV file of ratings into mapped ids, beside `pandas.read_csv` with ids as text and nothing more.

    python benchmarks/reading.py [--rows 10000000]

Each reader runs in a fresh process, so that its peak memory is its own. The exit status is 1 if ours is the slower.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from recsys.data.read import read_dataset

USERS, ITEMS = 200_000, 88_000


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float
    rows: int


def write_ratings(path: Path, rows: int) -> None:
    """In order of time, as a log is, which leaves both ids in no order."""
    rng = np.random.default_rng(0)
    columns = {
        "user_id": rng.integers(0, USERS, rows),
        "item_id": (ITEMS * rng.random(rows) ** 3).astype(int),
        "rating": rng.integers(1, 11, rows) / 2,
        "timestamp": np.sort(rng.integers(1_000_000_000, 1_700_000_000, rows)),
    }
    csv.write_csv(pa.table(columns), path)


def with_recsys(path: Path) -> int:
    return len(read_dataset(path)[0].events)


def with_pandas(path: Path) -> int:
    return len(pd.read_csv(path, dtype={"user_id": str, "item_id": str}))


def measure(read: Callable[[Path], int], path: Path) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    rows = read(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, peak, rows)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        apart(write_ratings, path := Path(folder, "ratings.csv"), options.rows)
        ours, theirs = (
            min(apart(measure, read, path) for _ in range(options.repeats)) for read in (with_recsys, with_pandas)
        )
    print("| Reader | Rows | Wall time | CPU time | Peak memory |\n|---|---|---|---|---|")
    for name, cost in (("recsys", ours), ("pandas.read_csv", theirs)):
        print(f"| {name} | {cost.rows:,} | {cost.wall:.2f} s | {cost.cpu:.2f} s | {cost.peak_mb:,.0f} MB |")
    return int(ours.wall > theirs.wall)


if __name__ == "__main__":
    sys.exit(main())
