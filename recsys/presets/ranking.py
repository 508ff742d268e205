"""Which members make the lists under each preset, and how much their blend learns from."""

from recsys.config import Strategy
from recsys.members import build, methods_of
from recsys.members.contract import Method, Ranker
from recsys.members.inputs import Shape
from recsys.training.split import Holdouts

SMALL = 50_000  # events; with fewer, a neural network does not earn its time
LARGE = 3_000_000

Choices = dict[str, dict[str, object]]

# After a cut in time, a user's next visit may be far off: the network looks further back and ahead, and is kept small.
NEXT_VISIT = {"factors": 32, "hidden": 32, "window": 128, "horizon": 30, "weight_decay": 0.5, "dropout": 0.2}
WIDE: dict[str, object] = {"epochs": 8, "hidden": 256, "dropout": 0.1, "learning_rate": 0.008}
SECOND_OPINIONS: Choices = {
    "als_wide": {"method": "als", "factors": 128, "regularization": 2, "iterations": 10},
    "als_narrow": {"method": "als", "factors": 16, "half_life": 0.1},
    "ease_lasting": {"method": "ease", "half_life": None, "liked_only": False, "regularization": 4},
}
EXAMPLES = {"fast": (400_000, 200_000), "default": (2_500_000, 400_000), "best": (8_000_000, 1_500_000)}


def members(preset: str, shape: Shape, strategy: Strategy) -> dict[str, Method]:
    """The most valuable first."""
    next_event = strategy == "last" and shape.timed
    order = ["sequence", "neural", "ease", "popular"] if next_event else ["ease", "popular", "neural", "sequence"]
    chosen: Choices = {name: {} for name in (*order, "als", "cooccurrence", "content", "neighbors")}
    if next_event:
        chosen["neural"] = (WIDE if preset == "best" else {}) | {"max_examples": EXAMPLES[preset][0]}
    else:
        chosen["neural"] = NEXT_VISIT | {"max_examples": EXAMPLES[preset][1]}
    if strategy == "random":
        chosen["ease"] = {"half_life": None, "regularization": 4}
        chosen["als"] = {"half_life": None, "regularization": 2, "confidence": 2}
    if preset == "best":
        chosen["ease"] |= {"max_items": 8000}
        chosen["als"] |= {"iterations": 12}
        chosen |= {name: {} for name in methods_of(Ranker) if name not in chosen}
        chosen |= {} if next_event else SECOND_OPINIONS
    if preset == "fast" and shape.events > LARGE:
        chosen["sequence"], chosen["cooccurrence"] = {"max_events": 1_500_000}, {"stretch": 20}
    left_out = _left_out(preset, shape, next_event)
    return {name: build({"method": name} | settings) for name, settings in chosen.items() if name not in left_out}


def _left_out(preset: str, shape: Shape, next_event: bool) -> set[str]:
    if preset == "best":
        return set()
    unwanted = {
        "neighbors": True,
        "content": not (shape.user_features or shape.item_features),
        "sequence": not shape.timed,
        "neural": not shape.timed or shape.events < SMALL or (preset == "fast" and not next_event),
        "als": preset == "fast" and (next_event or shape.events > LARGE),
        "cooccurrence": preset == "fast" and next_event,
    }
    return {name for name, out in unwanted.items() if out}


def holdouts(preset: str, shape: Shape, strategy: Strategy) -> Holdouts:
    """What is in demand differs from one window of time to the next, so a time split needs the most."""
    if preset == "best":
        return Holdouts(5 if strategy == "time" else 4)
    if shape.events > LARGE:
        return Holdouts(1 if preset == "fast" else 2)
    return Holdouts(3 if strategy == "time" else 1 if preset == "fast" else 2)
