"""Stacking members' ratings into one, with a 90% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.answers import BIASES, Estimates
from recsys.blending.panel import Holdout, Panel
from recsys.blending.rating.biases import biases
from recsys.members.contract import Rater
from recsys.members.inputs import Pairs, Query


@dataclass(frozen=True)
class RatingBlend:
    summary: dict[str, Any]
    arrays: Arrays

    @classmethod
    def fit(cls, holdouts: Sequence[Holdout], names: Sequence[str], seed: int) -> Self:
        names = [*names, BIASES]
        holdouts = [holdout for holdout in holdouts if len(holdout.rated) and holdout.panel.training.scale]
        if not holdouts:
            summary = {"form": BIASES, "weights": {}, "validation": {}, "contribution": {}, "tried": names}
            return cls(summary, {"weights": np.array([1.0, 0.0]), "margins": np.array([-np.inf, np.inf])})
        truth = np.concatenate([holdout.rated.rating for holdout in holdouts])
        signals = np.concatenate([_signals(one.panel, names, *one.rating_questions()) for one in holdouts])
        weights = np.linalg.lstsq(signals, truth)[0]

        def rmse(columns: Array) -> float:
            return float(np.sqrt(np.mean((truth - columns @ np.linalg.lstsq(columns, truth)[0]) ** 2)))

        linear = rmse(signals)
        summary = {
            "form": "linear",
            "tried": names,
            "weights": dict(zip(names[:-1], weights.tolist(), strict=False)),
            "validation": {name: rmse(signals[:, [n, -1]]) for n, name in enumerate(names)} | {"linear": linear},
            "contribution": {name: rmse(np.delete(signals, n, 1)) - linear for n, name in enumerate(names[:-1])},
        }
        return cls(summary, {"weights": weights, "margins": np.quantile(truth - signals @ weights, [0.05, 0.95])})

    @property
    def members(self) -> list[str]:
        return list(self.summary["weights"])

    def predict(self, panel: Panel, query: Query, pairs: Pairs) -> Estimates:
        scale = panel.training.rating_scale
        raw = _signals(panel, [*self.members, BIASES], query, pairs) @ self.arrays["weights"]
        shifts = (0, *self.arrays["margins"])
        return Estimates(*((raw + shift).clip(scale.low, scale.high).astype(np.float32) for shift in shifts))

    def each(self, panel: Panel, query: Query, pairs: Pairs) -> dict[str, Array]:
        scale, names = panel.training.rating_scale, self.summary["tried"]
        signals = _signals(panel, names, query, pairs).clip(scale.low, scale.high).astype(np.float32)
        return dict(zip(names, signals.T, strict=False))


def _signals(panel: Panel, names: Sequence[str], query: Query, pairs: Pairs) -> Array:
    columns = []
    for name in names[:-1]:
        method, state = panel.members[name]
        assert isinstance(method, Rater)
        columns.append(method.predict(state, query, pairs))
    return np.column_stack([*columns, biases(panel, query, pairs), np.ones(len(pairs))])
