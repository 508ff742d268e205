"""Reading ten million ratings and mapping their ids, beside `pandas.read_csv` with ids as text and nothing more."""

import sys

from benchmarks import splits
from benchmarks.bench import Bench, Figures, duration, measure, size, table
from benchmarks.scale import SIZES

READERS = {
    "recsys": ("from recsys.data.read import read_dataset", "read_dataset('train.csv')"),
    "`pandas.read_csv`": ("import pandas", "pandas.read_csv('train.csv', dtype={'user_id': str, 'item_id': str})"),
}


def readers(bench: Bench) -> str:
    split = splits.generated(bench, *SIZES["10 million"])

    def take(setup: str, call: str) -> Figures:
        """In a process of its own, so that the peak is its own."""
        code = f"import timeit; {setup}; print(min(timeit.repeat(lambda: {call}, number=1, repeat=3)))"
        return measure([sys.executable, "-c", code], split)

    runs = bench.once("reading", lambda: {name: take(*reader) for name, reader in READERS.items()})
    rows = [[name, duration(float(run["output"])), size(run["peak"])] for name, run in runs.items()]
    return table(["", "Wall", "Peak"], rows)
