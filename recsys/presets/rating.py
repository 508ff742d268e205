"""Which members predict ratings under each preset, and how many rows their blend learns from."""

from typing import Any

from recsys.config import Strategy
from recsys.members import build, methods_of
from recsys.members.contract import Method, Rater
from recsys.members.inputs import Shape
from recsys.training.split import Holdouts

SMALL, MIDDLING, LARGE = 30_000, 300_000, 3_000_000  # ratings


def members(preset: str, shape: Shape, strategy: Strategy) -> dict[str, Method]:
    """The preset's raters by name, the most valuable first.

    `best` starts with the members of `default`, unchanged, so its blend can always fall back on them. Its own larger
    form of such a member follows as `<name>_large`.
    """
    if preset != "best":
        return _sized(preset, shape, strategy)
    chosen = _sized("default", shape, strategy)
    for name, method in _sized("best", shape, strategy).items():
        if name not in chosen:
            chosen[name] = method
        elif method != chosen[name]:
            chosen[f"{name}_large"] = method
    return chosen


def extras(preset: str, shape: Shape, strategy: Strategy) -> list[str]:
    """The members that `best` adds to those of `default`. Other presets have none."""
    if preset != "best":
        return []
    usual = members("default", shape, strategy)
    return [name for name in members(preset, shape, strategy) if name not in usual]


def holdouts(preset: str, shape: Shape, strategy: Strategy) -> Holdouts:
    """Trees need many rows, so middling data lends all of its own, fold by fold.

    Older periods soon grow stale, so `best` takes no more of them than `default`.
    """
    if preset == "fast" or shape.ratings > LARGE:
        return Holdouts(1)
    if strategy != "random":
        return Holdouts(4 if SMALL < shape.ratings <= MIDDLING else 3)
    if shape.ratings > MIDDLING:
        return Holdouts(4 if preset == "best" else 2)
    return Holdouts(9) if preset == "best" or shape.ratings > SMALL else Holdouts(3, 0.15)


def _sized(preset: str, shape: Shape, strategy: Strategy) -> dict[str, Method]:
    """The most valuable first. Each is scaled down to a time that suits the preset and the data's size."""
    bpmf = _bpmf(preset, shape)
    moody, calm = bpmf, bpmf | {"moods": False, "taste_drift": 0, "rank": bpmf["rank"] + 3}
    first = calm if strategy == "time" else moody  # moods tell much of the same sitting, and little of a later day
    if preset == "fast":
        quick = first | {"sweeps": min(first["sweeps"], 60)}
        chosen = {"bpmf": _within(quick, shape, min(1.5 + 4e-6 * shape.ratings, 65))}
    else:
        seconds = (1 if preset == "default" else 4) * min(4.5 + 1.1e-5 * shape.ratings, 150)
        chosen = {"bpmf": _within(first, shape, 2 * seconds)}
        if shape.timed and (strategy != "random" or preset == "best"):
            name, second = ("bpmf_moods", moody) if strategy == "time" else ("bpmf_calm", calm)
            chosen[name] = _within(second | {"sweeps": 60}, shape, 0.7 * seconds)
        chosen |= {name: _within({"method": name}, shape, seconds) for name in _companions(preset, shape)}
    if preset == "best" or shape.user_features or shape.item_features:
        chosen["content"] = build({"method": "content"})
    return chosen


def _bpmf(preset: str, shape: Shape) -> dict[str, Any]:
    """As many factors as the ratings of an average user or item can pin down."""
    density = shape.ratings / (shape.users + shape.items)
    rank, implicit, sweeps = (6, 32, 60) if density < 10 else (14, 256, 120) if density < 60 else (38, 128, 90)
    if preset == "best" and density >= 10:
        rank, implicit, sweeps = rank + 16, 256, 3 * sweeps
    if preset != "best" and shape.ratings <= SMALL:
        implicit, sweeps = min(implicit, 64), 60
    return {"method": "bpmf", "rank": rank, "implicit": implicit, "sweeps": sweeps}


def _companions(preset: str, shape: Shape) -> list[str]:
    if preset == "best":
        first = ["rbm", "classifier", "knn", "svd", "als", "neighbors", "wals", "svdpp"]
        return first + [name for name in methods_of(Rater) if name not in (*first, "bpmf", "content")]
    return ["rbm", *["classifier"] * (SMALL < shape.ratings <= MIDDLING), "knn", "svd", "als"]


def _within(description: dict[str, Any], shape: Shape, seconds: float) -> Method:
    method = build(description)
    while method.cost(shape).seconds > seconds and (smaller := method.cheaper(shape)):
        method = smaller
    return method
