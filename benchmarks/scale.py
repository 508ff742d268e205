"""Every interface at three sizes, and a retrain at MovieLens-32M's shape."""

import shutil
import sys
from uuid import uuid4

import mlflow

from benchmarks import splits
from benchmarks.bench import Bench, Figures, duration, measure, quickest, size, table
from recsys.tracking.packaging import unpack

# events, users, items
SIZES = {
    "100 thousand": (100_000, 1_000, 2_000),
    "1 million": (1_000_000, 10_000, 20_000),
    "10 million": (10_000_000, 100_000, 20_000),
}
LARGEST = (32_000_000, 200_948, 87_585)


def interfaces(bench: Bench) -> str:
    results = [bench.once(f"interfaces on {label}", lambda: _interfaces(bench, label)) for label in SIZES]  # noqa: B023

    def cell(figures: Figures) -> str:
        return duration(figures["wall"]) + (f", {size(figures['peak'])}" if "peak" in figures else "")

    return table(["Events", *SIZES], [[name, *(cell(result[name]) for result in results)] for name in results[0]])


def largest(bench: Bench) -> str:
    split = splits.generated(bench, *LARGEST)

    def take() -> Figures:
        shutil.rmtree(bench.home("largest"), ignore_errors=True)
        figures = bench.recsys("largest", "retrain", split / "train.csv", "--preset", "fast", "--split", "random")
        bench.recsys("largest", "predict", split / "pairs.csv", "--out", split / "fast.csv")
        return figures | {"rmse": splits.rmse(split, "fast.csv")}

    theirs, ours = bench.peer("surprise-svd", split), bench.once("largest", take)
    error = splits.rmse(split, "surprise-svd.csv")
    rows = [
        ["Surprise SVD, the fit alone", "", duration(theirs["fit_cpu"]), "", ""],
        ["Surprise SVD, file to answers", "", *_costs(theirs)[1:], f"{error:.4f}"],
        ["A whole `fast` retrain", *_costs(ours), f"{ours['rmse']:.4f}"],
    ]
    return table(["", "Wall", "CPU", "Peak", "RMSE"], rows)


def _costs(figures: Figures) -> list[str]:
    return [duration(figures["wall"]), duration(figures["cpu"]), size(figures["peak"])]


def _interfaces(bench: Bench, label: str) -> Figures:
    split = splits.generated(bench, *SIZES[label])
    train, few, out = split / "train.csv", split / "few.csv", split / "out.parquet"
    later = splits.read(split / "pairs.csv")
    later[:3].to_csv(few, index=False)
    many = later.sample(1_000_000, replace=True, random_state=0, ignore_index=True)
    many.to_csv(split / "many.csv", index=False)
    user, item = later.iloc[0, :2]
    shutil.rmtree(bench.home(label), ignore_errors=True)
    commands = {
        "`validate`": ["validate", train],
        "`retrain --preset fast`": ["retrain", train, "--preset", "fast"],
        "The same again": ["retrain", train, "--preset", "fast"],
        "`predict`, 3 pairs": ["predict", few],
        "`predict`, a million pairs": ["predict", split / "many.csv", "--out", out],
        "`recommend`, every user": ["recommend", "--out", out],
        "`similar`, every item": ["similar", "--out", out],
        "`explain`": ["explain", user, item],
        "`status`": ["status"],
    }
    figures = {name: bench.recsys(label, *words) for name, words in commands.items()}
    figures["For comparison, `import mlflow`"] = measure([sys.executable, "-c", "import mlflow"], split)
    folder, saved = bench.champion(label), bench.home(label) / "saved"
    model, served, one = unpack(folder), mlflow.pyfunc.load_model(str(folder)), later[["user_id"]][:1]
    calls = {
        "Python: load": lambda: unpack(folder),
        "Python: save": lambda: model.save(saved / uuid4().hex),
        "Python: a million pairs": lambda: model.predict(many),
        "Python: one user's list": lambda: model.recommend([user]),
        "pyfunc: a million pairs": lambda: served.predict(many),
        "pyfunc: one user's list": lambda: served.predict(one),
    }
    return figures | {name: {"wall": quickest(call, 2 if "million" in name else 5)} for name, call in calls.items()}
