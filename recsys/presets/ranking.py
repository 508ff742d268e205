"""Which members make the lists under each preset, and how much their blend learns from."""

from recsys.members import build
from recsys.members.contract import Method
from recsys.members.inputs import Shape
from recsys.split import Holdouts, Strategy


def members(preset: str, shape: Shape, strategy: Strategy) -> dict[str, Method]:
    """The most valuable first."""
    return {name: build({"method": name}) for name in ("popular", "als")}


def holdouts(preset: str, shape: Shape, strategy: Strategy) -> Holdouts:
    return Holdouts(1 if preset == "fast" else 3)
