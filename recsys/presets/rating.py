"""Which members predict ratings under each preset, and how many rows their blend learns from."""

from typing import Any

from recsys.members import build
from recsys.members.contract import Method
from recsys.members.inputs import Shape
from recsys.split import Holdouts, Strategy

SMALL, MIDDLING, LARGE = 30_000, 300_000, 3_000_000  # ratings
THE_REST = ["neighbors", "wals", "svdpp", "bayesnet", "clusters", "baseline"]


def members(preset: str, shape: Shape, strategy: Strategy) -> dict[str, Method]:
    """The most valuable first. Each is scaled down to a time that suits the preset and the data's size."""
    bpmf, ahead = _bpmf(preset, shape), strategy != "random"
    if preset == "fast":
        quick = bpmf | {"moods": not ahead, "sweeps": min(bpmf["sweeps"], 60)}
        chosen = {"bpmf": _within(quick, shape, min(1.5 + 4e-6 * shape.ratings, 65))}
    else:
        seconds = (1 if preset == "default" else 4) * min(4.5 + 1.1e-5 * shape.ratings, 150)
        wishes = _companions(preset, shape, ahead, bpmf)
        chosen = {"bpmf": _within(bpmf, shape, (1.2 if ahead else 2) * seconds)}
        chosen |= {name: _within(wish, shape, seconds) for name, wish in wishes.items()}
    if preset == "best" or shape.user_features or shape.item_features:
        chosen["content"] = build({"method": "content"})
    return chosen


def holdouts(preset: str, shape: Shape, strategy: Strategy) -> Holdouts:
    """Trees need many rows, so middling data lends all of its own, fold by fold. Older periods soon grow stale."""
    if preset == "fast" or shape.ratings > LARGE:
        return Holdouts(1)
    if strategy != "random":
        return Holdouts(4 if preset == "best" or SMALL < shape.ratings <= MIDDLING else 3)
    if shape.ratings > MIDDLING:
        return Holdouts(4 if preset == "best" else 2)
    return Holdouts(9) if preset == "best" or shape.ratings > SMALL else Holdouts(3, 0.15)


def _bpmf(preset: str, shape: Shape) -> dict[str, Any]:
    """As many factors as the ratings of an average user or item can pin down."""
    density = shape.ratings / (shape.users + shape.items)
    rank, implicit, sweeps = (6, 32, 60) if density < 10 else (14, 128, 120) if density < 60 else (38, 128, 90)
    if preset == "best" and density >= 10:
        rank, implicit, sweeps = rank + 16, 2 * implicit, 2 * sweeps
    return {"method": "bpmf", "rank": rank, "implicit": implicit, "sweeps": sweeps if shape.ratings > SMALL else 60}


def _companions(preset: str, shape: Shape, ahead: bool, bpmf: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Moods tell little of a later day, so a version of `bpmf` without them helps to look ahead."""
    wishes = {}
    if shape.timed and (ahead or preset == "best"):
        calm = {"moods": False, "taste_drift": 0, "rank": min(bpmf["rank"], 22) + 3, "sweeps": 60}
        wishes["bpmf_calm"] = bpmf | calm
    names = ["rbm", "knn", "svd", "als"]
    if preset == "best" or SMALL < shape.ratings <= MIDDLING:
        names.insert(1, "classifier")
    return wishes | {name: {"method": name} for name in names + THE_REST * (preset == "best")}


def _within(description: dict[str, Any], shape: Shape, seconds: float) -> Method:
    method = build(description)
    while method.cost(shape).seconds > seconds and (smaller := method.cheaper(shape)):
        method = smaller
    return method
