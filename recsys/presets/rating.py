"""Which members predict ratings under each preset, and how many rows their blend learns from."""

from recsys.members import build
from recsys.members.contract import Method
from recsys.members.inputs import Shape
from recsys.split import Holdouts, Strategy

FAST = ["bpmf"]
DEFAULT = [*FAST, "knn", "svd", "als", "rbm"]
BEST = [*DEFAULT, "neighbors", "svdpp", "wals", "clusters", "bayesnet", "classifier", "baseline"]


def members(preset: str, shape: Shape, strategy: Strategy) -> dict[str, Method]:
    """The most valuable first."""
    names = {"fast": FAST, "default": DEFAULT, "best": BEST}[preset]
    if preset == "best" or shape.user_features or shape.item_features:
        names = [*names, "content"]
    return {name: build({"method": name}) for name in names}


def holdouts(preset: str, shape: Shape, strategy: Strategy) -> Holdouts:
    return Holdouts(1 if preset == "fast" or shape.ratings > 300_000 else 3)
