"""A restricted Boltzmann machine over rating levels (Salakhutdinov, Mnih and Hinton 2007).

Each user is a training case, with a softmax visible unit for each item that they rated; item-sided, the roles swap.

    p(v_i = k | h) ∝ exp(b_ik + t_k + A_ik · B h)        E[h | v] = f(c + Bᵀ (Σ A_i,v_i + Σ D_j))

Binary hidden units are ±1, so f is tanh; Gaussian ones have variance 1, and f is the identity. B is the identity unless
the machine is factored, and D, summed over all that was seen, is 0 unless it is conditional. A prediction is one
mean-field step. Beyond the paper, t tilts the levels by the case's baseline bias, and the weights are smoothed across
levels and averaged over the later epochs. B h, a case's input to the visible units, is called its field.
"""

# The kernels' random numbers come from Numba's own generator, which has NumPy's old interface.
# ruff: noqa: NPY002

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import linalg

from recsys.arrays import Array, Arrays, Floats, Indices, nest, unnest
from recsys.core.events import History
from recsys.errors import RecsysError
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel, kernel
from recsys.members.baseline import BIAS_MODEL
from recsys.members.contract import Cost, Fitting, ProbabilisticRater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training


class Cases(NamedTuple):
    """The users, or the items, as training cases. Case c has the entries `indptr[c]:indptr[c + 1]`."""

    indptr: Indices
    unit: Indices  # the visible unit: the item of a user's entry, or the user of an item's
    level: Indices  # -1 for an entry that has no rating
    tilt: Floats  # t, as cases by levels


class Machine(NamedTuple):
    """The parameters, in float32. The width is the rank if factored, else the number of hidden units."""

    weights: Floats  # A: units by levels by width
    visible_bias: Floats  # b: units by levels
    conditioning: Floats  # D: units by width; no rows unless conditional
    hidden_bias: Floats  # c
    mixing: Floats  # B: width by hidden units; no rows unless factored, and then it stands for the identity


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
    """How strongly each unit's weights are shrunk toward the mean of all units."""
    smoothing: float = Field(200, ge=0)
    """How strongly they are shrunk toward a straight line across the levels."""

    user_arrays = ("biases.user_bias", "weights", "visible_bias")  # the last two exist only if it is item-sided
    space: ClassVar = {"learning_rate": Span(0.001, 0.01), "penalty": Span(1.0, 50.0), "smoothing": Span(30.0, 1000.0)}
    threaded = False

    def cost(self, shape: Shape) -> Cost:
        cases, units = (shape.users, shape.items) if self.side == "user" else (shape.items, shape.users)
        width, biases = self.rank or self.hidden, BIAS_MODEL.cost(shape)
        steps = (1 + self.steps) / 2  # on average over the epochs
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
        scale, biases = data.rating_scale, BIAS_MODEL.fit(data, fitting)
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

    def _tilt(self, biases: Floats, scale: Scale) -> Floats:
        """t for each bias b: adding b (r − μ) / σ² to each level's log probability moves the mean by about b."""
        strength = 1 if self.biased else 0
        return np.outer(strength * biases / scale.spread, scale.standard(scale.levels).clip(-3, 3)).astype(np.float32)

    def _rates(self, cases: Cases) -> Floats:
        """Each case's learning rate. Gaussian units do not saturate, so a long case would overshoot at the full one."""
        damping = 5 if self.gaussian else 0
        return (1 / (1 / self.learning_rate + damping * np.diff(cases.indptr))).astype(np.float32)

    def _train(self, cases: Cases, visible_bias: Floats, scale: Scale, fitting: Fitting) -> Machine:
        rng, width = np.random.default_rng(fitting.seed), self.rank or self.hidden
        machine = Machine(
            0.01 * rng.standard_normal((*visible_bias.shape, width), np.float32),
            visible_bias,
            np.zeros((len(visible_bias) if self.conditional else 0, width), np.float32),
            np.zeros(self.hidden, np.float32),
            self.hidden**-0.5 * rng.standard_normal((self.rank or 0, self.hidden), np.float32),
        )
        nonempty = np.flatnonzero(np.diff(cases.indptr))
        rates, share = self._rates(cases), min(0.005, 20 / len(nonempty))
        decay, n_ratings = self._decay(scale), np.count_nonzero(cases.level >= 0)

        def epoch(number: int) -> None:
            steps = 1 + number * self.steps // self.epochs
            order, seed = rng.permutation(nonempty), rng.integers(2**31)
            loss = contrastive_divergence(machine, cases, order, steps, self.gaussian, rates, share, seed)
            if not np.isfinite(loss):
                raise RecsysError(f"The RBM diverged. Set learning_rate below {self.learning_rate}.")
            fitting.record("reconstruction_log_loss", loss / n_ratings)
            _shrink(machine.weights, machine.weights.mean(axis=0), decay)
            machine.conditioning[:] *= np.exp(-self.learning_rate * self.penalty)

        self._average(epoch, machine)
        return machine

    def _decay(self, scale: Scale) -> Floats:
        """What both penalties do to a unit's weights in one epoch, as a matrix over the levels."""
        identity = np.eye(len(scale.levels))
        bends = np.diff(np.diff(identity, axis=0) / np.diff(scale.levels)[:, None], axis=0)
        if len(bends):
            bends /= linalg.svdvals(bends).min()  # the gentlest curve then costs the same on every scale
        penalties = self.penalty * identity + self.smoothing * bends.T @ bends
        return linalg.expm(-self.learning_rate * penalties).astype(np.float32)

    def _average(self, epoch: Callable[[int], None], parameters: Sequence[Floats]) -> None:
        """Run the epochs, and leave the parameters at their mean over the later half (Polyak and Juditsky 1992)."""
        totals, skipped = [np.zeros_like(array) for array in parameters], self.epochs // 2
        for number in range(self.epochs):
            epoch(number)
            if number >= skipped:
                for total, array in zip(totals, parameters, strict=True):
                    total += array
        for total, array in zip(totals, parameters, strict=True):
            np.divide(total, self.epochs - skipped, out=array)

    def _fields(self, machine: Machine, cases: Cases) -> Floats:
        fields = np.empty((len(cases.tilt), machine.weights.shape[2]), np.float32)
        in_parallel(hidden_fields, len(fields), machine, cases, self.gaussian, fields)
        return fields

    def distribution(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        scale = query.rating_scale
        user_tilt = self._tilt(BIAS_MODEL.user_biases(unnest("biases", state), query), scale)
        if self.side == "user":
            machine = Machine(**unnest("machine", state))
            fields = self._fields(machine, Cases(*_by_user(query.history, scale), user_tilt))
            return _probabilities((machine.weights, machine.visible_bias), (fields, user_tilt), pairs.row, pairs.item)
        users, items = (state["weights"], state["visible_bias"]), (state["fields"], state["tilt"])
        probabilities = _probabilities(users, items, pairs.item, query.trained.clip(0)[pairs.row])
        new = query.unfitted[pairs.row]
        if new.any():
            rows = np.flatnonzero(query.unfitted)
            users = self._fold_in(state, query.history.take(rows).rated, user_tilt[rows], scale)
            position = np.cumsum(query.unfitted, dtype=np.int32) - 1
            probabilities[new] = _probabilities(users, items, pairs.item[new], position[pairs.row[new]])
        return probabilities

    def _fold_in(self, state: Arrays, rated: History, tilt: Floats, scale: Scale) -> tuple[Floats, Floats]:
        """Item-sided, a new user is a new visible unit. It is trained as the others were, but with h fixed."""
        weights, bias = np.tile(state["typical"], (rated.n_users, 1, 1)), state["prior"] + tilt
        entries, decay = _by_user(rated, scale), self._decay(scale)
        items = (state["fields"], state["tilt"], state["rates"])

        def epoch(number: int) -> None:
            in_parallel(fit_new_units, len(weights), weights, bias, entries, items)
            _shrink(weights, state["typical"], decay)

        self._average(epoch, (weights, bias))
        return weights, bias


def _by_user(history: History, scale: Scale) -> tuple[Indices, Indices, Indices]:
    return history.indptr, history.item, np.where(np.isnan(history.rating), np.int32(-1), scale.level(history.rating))


def _by_item(history: History, scale: Scale) -> tuple[Indices, Indices, Indices]:
    indptr, order = group(history.item, history.n_items)
    _, _, levels = _by_user(history, scale)
    return indptr, history.user[order], levels[order]


def _shrink(weights: Floats, mean: Floats, decay: Floats) -> None:
    np.add(decay @ weights, mean - decay @ mean, out=weights)


def _probabilities(units: tuple[Floats, Floats], cases: tuple[Floats, Floats], case: Indices, unit: Indices) -> Floats:
    """Pairs by levels: p(v | h), from the units' weights and biases, and the cases' fields and tilts."""
    probabilities = np.empty((len(case), units[1].shape[1]), np.float32)
    in_parallel(level_probabilities, len(case), *units, *cases, case, unit, probabilities, grain=4096)
    return probabilities


@kernel
def hidden_fields(start: int, stop: int, machine: Machine, cases: Cases, gaussian: bool, fields: Array) -> None:
    """B h for each case, at the mean of h."""
    seen, pooled = np.empty(fields.shape[1], np.float32), np.empty(fields.shape[1], np.float32)
    hidden = np.empty(len(machine.hidden_bias), np.float32)
    for case in range(start, stop):
        first, last = cases.indptr[case], cases.indptr[case + 1]
        _condition(machine.conditioning, cases.unit[first:last], seen)
        _hidden_means(machine, cases.unit[first:last], cases.level[first:last], seen, gaussian, pooled, hidden)
        _project(machine.mixing, hidden, fields[case])


@kernel
def level_probabilities(
    start: int, stop: int, weights: Array, bias: Array, fields: Array, tilt: Array, case: Array, unit: Array, out: Array
) -> None:
    """p(v | h) for pairs of a case and a unit."""
    for pair in range(start, stop):
        _softmax(weights, bias, unit[pair], fields[case[pair]], tilt[case[pair]], out[pair])


@kernel
def contrastive_divergence(
    machine: Machine, cases: Cases, order: Array, steps: int, gaussian: bool, rates: Array, share: float, seed: int
) -> float:
    """One epoch, with an update after each case. Returns the summed log loss of the reconstructions.

    Each case has its own learning rate, of which B, being moved by every case, gets only a share.
    """
    np.random.seed(seed)
    weights, visible_bias, conditioning, hidden_bias, mixing = machine
    n_levels, width = weights.shape[1:]
    data_hidden, hidden = np.empty(len(hidden_bias), np.float32), np.empty(len(hidden_bias), np.float32)
    data_pooled, pooled = np.empty(width, np.float32), np.empty(width, np.float32)
    data_field, field, seen = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    probabilities, sampled = np.empty(n_levels, np.float32), np.empty(len(weights), np.int32)
    loss = 0.0
    for case in order:
        first, last = cases.indptr[case], cases.indptr[case + 1]
        units, levels, tilt, rate = cases.unit[first:last], cases.level[first:last], cases.tilt[case], rates[case]
        _condition(conditioning, units, seen)
        _hidden_means(machine, units, levels, seen, gaussian, data_pooled, data_hidden)
        for step in range(steps):
            _sample_hidden(hidden if step else data_hidden, gaussian, hidden)
            _project(mixing, hidden, field)
            for entry in range(len(units)):
                sampled[entry] = -1
                if levels[entry] >= 0:
                    _softmax(weights, visible_bias, units[entry], field, tilt, probabilities)
                    sampled[entry] = _sample_level(probabilities)
                    if step == 0:
                        loss -= np.log(probabilities[levels[entry]] + np.float32(1e-9))
            _hidden_means(machine, units, sampled, seen, gaussian, pooled, hidden)
        _project(mixing, data_hidden, data_field)
        _project(mixing, hidden, field)
        _lower_energy(machine, units, levels, data_pooled, data_hidden, data_field, rate, share)
        _lower_energy(machine, units, sampled, pooled, hidden, field, -rate, share)
    return loss


@kernel
def fit_new_units(
    start: int, stop: int, weights: Array, bias: Array, entries: tuple[Array, ...], fixed: tuple[Array, ...]
) -> None:
    """One pass up the gradient of log p(v | h) for new units, with h fixed. `entries` has each unit's cases."""
    indptr, cases, levels = entries
    fields, tilt, rates = fixed
    probabilities = np.empty(weights.shape[1], np.float32)
    for unit in range(start, stop):
        for entry in range(indptr[unit], indptr[unit + 1]):
            case = cases[entry]
            _softmax(weights, bias, np.int32(unit), fields[case], tilt[case], probabilities)
            probabilities[levels[entry]] -= 1
            for level in range(len(probabilities)):
                step = rates[case] * probabilities[level]
                bias[unit, level] -= step
                for c in range(weights.shape[2]):
                    weights[unit, level, c] -= step * fields[case, c]


@kernel
def _lower_energy(
    machine: Machine, units: Array, levels: Array, pooled: Array, hidden: Array, field: Array, rate: float, share: float
) -> None:
    weights, visible_bias, conditioning, hidden_bias, mixing = machine
    for entry in range(len(units)):
        unit, level = units[entry], levels[entry]
        if level >= 0:
            visible_bias[unit, level] += rate
            for c in range(len(field)):
                weights[unit, level, c] += rate * field[c]
        if len(conditioning):
            for c in range(len(field)):
                conditioning[unit, c] += rate * field[c]
    for j in range(len(hidden)):
        hidden_bias[j] += rate * hidden[j]
    for c in range(len(mixing)):
        step = np.float32(share * rate * pooled[c])
        for j in range(len(hidden)):
            mixing[c, j] += step * hidden[j]


@kernel
def _condition(conditioning: Array, units: Array, seen: Array) -> None:
    """Set `seen` to Σ D over these units."""
    for c in range(len(seen)):
        seen[c] = 0
    if len(conditioning):
        for unit in units:
            for c in range(len(seen)):
                seen[c] += conditioning[unit, c]


@kernel
def _hidden_means(
    machine: Machine, units: Array, levels: Array, seen: Array, gaussian: bool, pooled: Array, hidden: Array
) -> None:
    """Set `hidden` to the mean of h given v, and `pooled` to Σ A + Σ D."""
    weights, _, _, bias, mixing = machine
    for c in range(len(pooled)):
        pooled[c] = seen[c]
    for entry in range(len(units)):
        unit, level = units[entry], levels[entry]
        if level >= 0:
            for c in range(len(pooled)):
                pooled[c] += weights[unit, level, c]
    for j in range(len(hidden)):
        hidden[j] = bias[j] if len(mixing) else bias[j] + pooled[j]
    for c in range(len(mixing)):
        for j in range(len(hidden)):
            hidden[j] += pooled[c] * mixing[c, j]
    if not gaussian:
        for j in range(len(hidden)):
            hidden[j] = np.tanh(hidden[j])


@kernel
def _sample_hidden(means: Array, gaussian: bool, hidden: Array) -> None:
    for j in range(len(hidden)):
        if gaussian:
            hidden[j] = means[j] + np.random.standard_normal()
        else:
            hidden[j] = 1 if 2 * np.random.random() - 1 < means[j] else -1


@kernel
def _project(mixing: Array, hidden: Array, field: Array) -> None:
    """Set `field` to B h."""
    for c in range(len(field)):
        total = np.float32(0)
        if len(mixing):
            for j in range(len(hidden)):
                total += mixing[c, j] * hidden[j]
        field[c] = total if len(mixing) else hidden[c]


@kernel
def _softmax(weights: Array, bias: Array, unit: int, field: Array, tilt: Array, probabilities: Array) -> None:
    top, total = np.float32(-np.inf), np.float32(0)
    for level in range(len(probabilities)):
        logit = bias[unit, level] + tilt[level]
        for c in range(len(field)):
            logit += weights[unit, level, c] * field[c]
        probabilities[level] = logit
        top = max(top, logit)
    for level in range(len(probabilities)):
        probabilities[level] = np.exp(probabilities[level] - top)
        total += probabilities[level]
    for level in range(len(probabilities)):
        probabilities[level] /= total


@kernel
def _sample_level(probabilities: Array) -> int:
    rest, level = np.float32(np.random.random()), 0
    for lower in range(len(probabilities) - 1):
        rest -= probabilities[lower]
        level += rest > 0  # a count, since a branch here could not be predicted
    return level
