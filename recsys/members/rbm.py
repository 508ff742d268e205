"""A restricted Boltzmann machine over rating levels (Salakhutdinov, Mnih and Hinton 2007).

Each user is a case, with a softmax visible unit for each item that they rated; item-sided, the roles are swapped.

    p(v_i = k | h) ∝ exp(b_ik + t_k + A_ik · B h)        E[h | v] = f(c + Bᵀ (Σ A_i,v_i + Σ D_j))

Binary hidden units are ±1, so f is tanh; Gaussian ones have variance 1, and f is the identity. B is the identity unless
the machine is factored, and D, summed over all that was seen, is 0 unless it is conditional. A prediction is one
mean-field step. Beyond the paper, t tilts the levels by the case's baseline bias, and the weights are smoothed across
levels and averaged over the later epochs.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from scipy import linalg

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.core.events import History
from recsys.errors import RecsysError
from recsys.kernels.boltzmann import Cases, Machine, contrast, hidden_fields, level_chances, regress
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel
from recsys.members.baseline import BIASES
from recsys.members.contract import Cost, Fitting, ProbabilisticRater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training


class Rbm(ProbabilisticRater):
    side: Literal["user", "item"] = "item"
    """Whether a case is a user or an item."""
    hidden: int = Field(96, ge=1)
    """The number of hidden units."""
    gaussian: bool = False
    """Whether hidden units are Gaussian instead of binary."""
    conditional: bool = True
    """Whether hidden units are also told what was seen, rated or not."""
    rank: int | None = Field(None, ge=1)
    """Factor the weights through this many dimensions, which then set the time and memory in place of `hidden`."""
    biased: bool = True
    """Whether baseline biases tilt the levels. Without them, cases with few ratings are predicted poorly."""
    epochs: int = Field(20, ge=1)
    """Passes over the cases."""
    steps: int = Field(2, ge=1)
    """Gibbs steps of contrastive divergence in the last epochs; the number rises from 1."""
    learning_rate: float = Field(0.004, gt=0)
    """The size of the update after each case."""
    penalty: float = Field(8, ge=0)
    """How strongly each unit's weights are drawn to the mean of all units."""
    smoothing: float = Field(200, ge=0)
    """How strongly they are drawn to a straight line across the levels."""

    user_arrays = ("biases.user_bias", "weights", "visible_bias")  # the last two exist only if it is item-sided
    space: ClassVar = {"learning_rate": Span(0.001, 0.01), "penalty": Span(1.0, 50.0), "smoothing": Span(30.0, 1000.0)}
    threaded = False

    def cost(self, shape: Shape) -> Cost:
        cases, units = (shape.users, shape.items) if self.side == "user" else (shape.items, shape.users)
        width, steps, biases = self.rank or self.hidden, (1 + self.steps) / 2, BIASES.cost(shape)
        weights = units * shape.levels * width
        per_rating = 1.4e-9 * (0.6 * width + steps * shape.levels * (10 + 0.2 * width))
        per_case = 1e-9 * steps * self.hidden * (40 + (self.rank or 0))
        seconds = self.epochs * (shape.events * per_rating + cases * per_case + 4e-9 * weights)
        return Cost(biases.seconds + seconds, biases.memory + 13 * weights + 4 * cases * width)

    def cheaper(self, shape: Shape) -> Self | None:
        """Factored; then with visible units on the side that has fewer of them; then for fewer epochs."""
        if self.rank is None and self.hidden > 32:
            return self.model_copy(update={"rank": 32})
        if self.side == "item" and shape.users > 2 * shape.items:
            return self.model_copy(update={"side": "user"})
        return self.model_copy(update={"epochs": self.epochs // 2}) if self.epochs >= 10 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        scale, biases = data.rating_scale, BIASES.fit(data, fitting)
        users, items = self._tilt(biases["user_bias"], scale), self._tilt(biases["item_bias"] - scale.mean, scale)
        counts = np.bincount(scale.level(data.history.rated.rating), minlength=len(scale.levels)) + 1
        prior = np.log(counts / counts.sum()).astype(np.float32)
        state = nest("biases", biases) | {"prior": prior}
        if self.side == "user":
            cases = Cases(*_by_user(data.history, scale), users)
            return state | nest("machine", self._train(cases, prior + items, scale, fitting)._asdict())
        cases = Cases(*_by_item(data.history, scale), items)
        machine = self._train(cases, prior + users, scale, fitting)
        state |= {"weights": machine.weights, "visible_bias": machine.visible_bias, "typical": machine.weights.mean(0)}
        return state | {"fields": self._fields(machine, cases), "tilt": items, "rates": self._rates(cases)}

    def _tilt(self, biases: Array, scale: Scale) -> Array:
        """Adding b (r − μ) / σ² to each level's log chance moves the mean rating by about b."""
        levels = scale.standard(scale.levels).clip(-3, 3)
        return np.outer(self.biased * biases / scale.spread, levels).astype(np.float32)

    def _rates(self, cases: Cases) -> Array:
        """Gaussian units do not saturate, so a case with many entries would overshoot at the full rate."""
        return (1 / (1 / self.learning_rate + 5 * self.gaussian * np.diff(cases.indptr))).astype(np.float32)

    def _train(self, cases: Cases, visible_bias: Array, scale: Scale, fitting: Fitting) -> Machine:
        rng, width = np.random.default_rng(fitting.seed), self.rank or self.hidden
        machine = Machine(
            0.01 * rng.standard_normal((*visible_bias.shape, width), np.float32),
            visible_bias,
            np.zeros((len(visible_bias) * self.conditional, width), np.float32),
            np.zeros(self.hidden, np.float32),
            self.hidden**-0.5 * rng.standard_normal((self.rank or 0, self.hidden), np.float32),
        )
        present, rates, decay = np.flatnonzero(np.diff(cases.indptr)), self._rates(cases), self._decay(scale)
        share, n_ratings = min(0.005, 20 / len(present)), np.count_nonzero(cases.level >= 0)

        def epoch(number: int) -> None:
            steps, order = 1 + number * self.steps // self.epochs, rng.permutation(present)
            loss = contrast(machine, cases, order, steps, self.gaussian, rates, share, rng.integers(2**31))
            if not np.isfinite(loss):
                raise RecsysError(f"The RBM diverged. Set learning_rate below {self.learning_rate}.")
            fitting.record("reconstruction_log_loss", loss / n_ratings)
            _shrink(machine.weights, machine.weights.mean(axis=0), decay)
            machine.conditioning[:] *= np.exp(-self.learning_rate * self.penalty)

        self._average(epoch, machine)
        return machine

    def _decay(self, scale: Scale) -> Array:
        """What both penalties do to a unit's weights in one epoch, as a matrix over the levels."""
        identity = np.eye(len(scale.levels))
        bends = np.diff(np.diff(identity, axis=0) / np.diff(scale.levels)[:, None], axis=0)
        if len(bends):
            bends /= linalg.svdvals(bends).min()  # the gentlest curve then costs the same on every scale
        penalties = self.penalty * identity + self.smoothing * bends.T @ bends
        return linalg.expm(-self.learning_rate * penalties).astype(np.float32)

    def _average(self, epoch: Callable[[int], None], parameters: Sequence[Array]) -> None:
        """Run the epochs, and leave the parameters at their mean over the later half (Polyak and Juditsky 1992)."""
        totals, skipped = [np.zeros_like(array) for array in parameters], self.epochs // 2
        for number in range(self.epochs):
            epoch(number)
            if number >= skipped:
                for total, array in zip(totals, parameters, strict=True):
                    total += array
        for total, array in zip(totals, parameters, strict=True):
            np.divide(total, self.epochs - skipped, out=array)

    def _fields(self, machine: Machine, cases: Cases) -> Array:
        fields = np.empty((len(cases.tilt), machine.weights.shape[2]), np.float32)
        in_parallel(hidden_fields, len(fields), machine, cases, self.gaussian, fields)
        return fields

    def distribution(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        scale = query.rating_scale
        users = self._tilt(BIASES.user_biases(unnest("biases", state), query), scale)
        if self.side == "user":
            machine = Machine(**unnest("machine", state))
            fields = self._fields(machine, Cases(*_by_user(query.history, scale), users))
            return _chances(machine.weights, machine.visible_bias, fields, users, pairs.row, pairs.item)
        fresh, items = query.trained < 0, (state["fields"], state["tilt"])
        fitted = (state["weights"], state["visible_bias"])
        chances = _chances(*fitted, *items, pairs.item, query.trained.clip(0)[pairs.row])
        if (new := fresh[pairs.row]).any():
            folded = self._fold_in(state, query.history.take(np.flatnonzero(fresh)).rated, users[fresh], scale)
            place = np.cumsum(fresh, dtype=np.int32) - 1
            chances[new] = _chances(*folded, *items, pairs.item[new], place[pairs.row[new]])
        return chances

    def _fold_in(self, state: Arrays, rated: History, tilt: Array, scale: Scale) -> tuple[Array, Array]:
        """Item-sided, a new user is a new visible unit. It is trained as the others were, but with h fixed."""
        weights, bias = np.tile(state["typical"], (rated.n_users, 1, 1)), state["prior"] + tilt
        given, decay = (_by_user(rated, scale), state["fields"], state["tilt"], state["rates"]), self._decay(scale)

        def epoch(number: int) -> None:
            in_parallel(regress, len(weights), weights, bias, *given)
            _shrink(weights, state["typical"], decay)

        self._average(epoch, (weights, bias))
        return weights, bias


def _by_user(history: History, scale: Scale) -> tuple[Array, Array, Array]:
    return history.indptr, history.item, np.where(np.isnan(history.rating), np.int32(-1), scale.level(history.rating))


def _by_item(history: History, scale: Scale) -> tuple[Array, Array, Array]:
    (indptr, order), (_, _, levels) = group(history.item, history.n_items), _by_user(history, scale)
    return indptr, history.user[order], levels[order]


def _shrink(weights: Array, typical: Array, decay: Array) -> None:
    np.add(decay @ weights, typical - decay @ typical, out=weights)


def _chances(weights: Array, bias: Array, fields: Array, tilt: Array, case: Array, unit: Array) -> Array:
    chances = np.empty((len(case), bias.shape[1]), np.float32)
    in_parallel(level_chances, len(case), weights, bias, fields, tilt, case, unit, chances, grain=4096)
    return chances
