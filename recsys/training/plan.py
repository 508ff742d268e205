"""The planner: which members to fit, and at what size, within a budget of memory and time."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from recsys.config import Recipe, Resources, Strategy, checked
from recsys.core.results import BIASES, BLEND, TRENDING
from recsys.errors import RecsysError
from recsys.members import METHODS, build, describe, method_class, method_name
from recsys.members.contract import Method, Ranker, Rater
from recsys.members.inputs import Shape
from recsys.presets import ranking, rating
from recsys.system import machine
from recsys.training.split import Holdouts

GB = 2**30
FLOW_BYTES = 0.6 * GB  # the flow's own process, before it reads
FLOW_BYTES_PER_EVENT = 90  # the event log, its depths and masks, and a fold while it is cut
CHILD_BYTES = 0.2 * GB  # an interpreter with NumPy, SciPy and Numba
FITTING_SHARE = 0.75  # of a time budget; the rest reads, blends and evaluates


class Objective(NamedTuple):
    """The members that serve an objective, and the hold-outs that its blend learns from."""

    members: list[str]
    holdouts: Holdouts


@dataclass(frozen=True)
class Plan:
    methods: dict[str, Method]  # the most valuable first
    objectives: dict[str, Objective]  # "ranking", and "rating" where there are ratings
    notes: dict[str, str] = field(default_factory=dict, compare=False)  # by member: what was changed, and why
    extras: list[str] = field(default_factory=list)  # raters that the blend takes only on clear evidence

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            {name: build(description) for name, description in stored["methods"].items()},
            {name: Objective(members, Holdouts(*size)) for name, (members, size) in stored["objectives"].items()},
            extras=stored.get("extras", []),
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "methods": {name: describe(method) for name, method in self.methods.items()},
            "objectives": {name: [members, list(size)] for name, (members, size) in self.objectives.items()},
        } | ({"extras": self.extras} if self.extras else {})

    def using(self, methods: Mapping[str, Method]) -> Self:
        return replace(self, methods=self.methods | dict(methods))

    def without(self, names: Collection[str]) -> Self:
        objectives = {
            name: Objective([member for member in members if member not in names], holdouts)
            for name, (members, holdouts) in self.objectives.items()
        }
        methods = {name: method for name, method in self.methods.items() if name not in names}
        return replace(self, methods=methods, objectives=objectives)

    def fits(self, name: str) -> int:
        """How often a member is fitted: on its hold-outs, for the test, and on all rows."""
        return 2 + sum(holdouts.folds for members, holdouts in self.objectives.values() if name in members)


class Budget(NamedTuple):
    memory: float  # bytes for all the fits that run at one time
    seconds: float  # of CPU time, for all fits

    @classmethod
    def of(cls, resources: Resources, shape: Shape) -> Self:
        """A Dask worker has its memory to itself; here, the flow's process takes its part first."""
        memory = resources.memory_gb * GB if resources.memory_gb else 0.8 * machine.memory()
        memory -= 0 if resources.dask else FLOW_BYTES + FLOW_BYTES_PER_EVENT * shape.events
        return cls(memory, (resources.minutes or math.inf) * 60 * machine.cores() * FITTING_SHARE)


def footprint(method: Method, shape: Shape) -> float:
    """The bytes that a child process needs to fit the method."""
    return CHILD_BYTES + method.cost(shape).memory


def wish(recipe: Recipe, shape: Shape, strategy: Strategy, tuned: Mapping[str, Mapping[str, Any]]) -> Plan:
    """What the recipe asks for, whatever it costs. The user's settings beat tuned ones, which beat the preset's."""
    presets = {"rating": (rating, Rater)} if shape.ratings else {}
    offers: dict[str, Any] = presets | {"ranking": (ranking, Ranker)}
    listed = {name: preset.members(recipe.preset, shape, strategy) for name, (preset, _) in offers.items()}
    offered = {name: method for members in listed.values() for name, method in members.items()}
    place = {name: rank for members in listed.values() for rank, name in enumerate(members)}
    names = recipe.members or [*sorted(offered, key=place.__getitem__), *recipe.member]
    defined = {name: _method(name, offered.get(name), tuned.get(name, {}), recipe) for name in (*names, *recipe.member)}
    methods = {name: defined[name] for name in names}

    def serves(name: str, objective: str, kind: type) -> bool:
        by_preset = name in offered and not recipe.members
        return isinstance(methods[name], kind) and (name in listed[objective] or not by_preset)

    objectives = {
        objective: Objective(
            [name for name in methods if serves(name, objective, kind)], preset.holdouts(recipe.preset, shape, strategy)
        )
        for objective, (preset, kind) in offers.items()
    }
    extras = rating.extras(recipe.preset, shape, strategy) if shape.ratings and not recipe.members else []
    return Plan(methods, objectives, extras=extras)


def _method(name: str, offered: Method | None, tuned: Mapping[str, Any], recipe: Recipe) -> Method:
    if name in (BLEND, BIASES, TRENDING):
        raise RecsysError(f"A member cannot be called {name!r}, which names a row of the results. Rename it.")
    own = dict(recipe.member.get(name, {}))
    if offered is None and "method" not in own and name not in METHODS:
        raise RecsysError(
            f"There is no member called {name!r}. Choose from {', '.join(METHODS)}; "
            f"or give it a `method` under [member.{name}] in the config."
        )
    kind = method_class(str(own.pop("method", method_name(offered) if offered else name)))
    inherited = offered.model_dump() | dict(tuned) if offered and type(offered) is kind else dict(tuned)
    return checked(kind, {key: inherited[key] for key in inherited.keys() & kind.model_fields} | own, f"member.{name}")


def afford(plan: Plan, shape: Shape, budget: Budget) -> Plan:
    """Scale members down, or leave them out, until the plan suits the data and the budget."""
    wished, reasons = plan.methods, {}
    for name, method in wished.items():
        if obstacle := method.obstacle(shape):
            plan, reasons[name] = plan.without([name]), obstacle
        while name in plan.methods and footprint(plan.methods[name], shape) > budget.memory:
            needs = f"{footprint(method, shape) / GB:,.1f} GB"
            reasons[name] = f"it would need {needs} of memory, and the budget leaves {max(budget.memory, 0) / GB:.1f}"
            smaller = plan.methods[name].cheaper(shape)
            plan = plan.using({name: smaller}) if smaller else plan.without([name])
    while (step := _quicker(plan, shape, budget.seconds)) is not None:
        name, plan = step
        reasons[name] = "the time budget is too short for more"
    notes = {name: f"{_change(wished[name], plan.methods.get(name))}: {reason}" for name, reason in reasons.items()}
    if not plan.methods:
        raise RecsysError(
            f"No member can be trained ({'; '.join(f'{name} is {note}' for name, note in notes.items())}). "
            "Choose other --members, or raise the limits under [resources]."
        )
    return replace(plan, notes=notes)


def _quicker(plan: Plan, shape: Shape, seconds: float) -> tuple[str, Plan] | None:
    """One step toward the time budget, taken from the member that costs most for its place in the order of value."""
    costs = {name: method.cost(shape).seconds * plan.fits(name) for name, method in plan.methods.items()}
    if sum(costs.values()) <= seconds:
        return None
    leaders = {members[0] for members, _ in plan.objectives.values() if members}
    weighed = {name: cost * (place + 1) for place, (name, cost) in enumerate(costs.items())}
    for name in sorted(weighed, key=weighed.__getitem__, reverse=True):
        if smaller := plan.methods[name].cheaper(shape):
            return name, plan.using({name: smaller})
        if name not in leaders:
            return name, plan.without([name])
    return None


def _change(wished: Method, planned: Method | None) -> str:
    if planned is None:
        return "left out"
    before = describe(wished)
    return "scaled down to " + ", ".join(f"{k} = {v}" for k, v in describe(planned).items() if before.get(k) != v)
