"""The inner loops of the restricted Boltzmann machine, whose equations are in `recsys.members.rbm`.

A case is a row of the data, such as a user, and a unit is a column. Random numbers come from Numba's own generator.
"""

# ruff: noqa: NPY002

from typing import NamedTuple

import numpy as np

from recsys.arrays import Array
from recsys.kernels.parallel import kernel


class Cases(NamedTuple):
    """Case c has the entries `indptr[c]:indptr[c + 1]`."""

    indptr: Array
    unit: Array
    level: Array  # -1 for an entry that has no rating
    tilt: Array  # cases × levels: added to the bias of each of the case's visible units


class Machine(NamedTuple):
    """The parameters, in float32. The width is the rank if factored, else the number of hidden units."""

    weights: Array  # A: units × levels × width
    visible_bias: Array  # units × levels
    conditioning: Array  # D: units × width; no rows unless conditional
    hidden_bias: Array
    mixing: Array  # B: width × hidden units; no rows unless factored, and then it stands for the identity


@kernel
def hidden_fields(start: int, stop: int, machine: Machine, cases: Cases, gaussian: bool, fields: Array) -> None:
    """B h for each case, at the mean of h."""
    seen, pooled = np.empty(fields.shape[1], np.float32), np.empty(fields.shape[1], np.float32)
    hidden = np.empty(len(machine.hidden_bias), np.float32)
    for case in range(start, stop):
        first, last = cases.indptr[case], cases.indptr[case + 1]
        _condition(machine.conditioning, cases.unit[first:last], seen)
        _infer(machine, cases.unit[first:last], cases.level[first:last], seen, gaussian, pooled, hidden)
        _send_down(machine.mixing, hidden, fields[case])


@kernel
def level_chances(
    start: int, stop: int, weights: Array, bias: Array, fields: Array, tilt: Array, case: Array, unit: Array, out: Array
) -> None:
    """p(v | h) for pairs of a case and a unit."""
    for pair in range(start, stop):
        _softmax(weights, bias, unit[pair], fields[case[pair]], tilt[case[pair]], out[pair])


@kernel
def contrast(
    machine: Machine, cases: Cases, order: Array, steps: int, gaussian: bool, rates: Array, share: float, seed: int
) -> float:
    """Contrastive divergence, with an update after each case. Returns the summed log loss of the reconstructions.

    Each case has its own learning rate, of which B, being moved by every case, gets only a share.
    """
    np.random.seed(seed)
    weights, visible_bias, conditioning, hidden_bias, mixing = machine
    n_levels, width = weights.shape[1:]
    real_hidden, hidden = np.empty(len(hidden_bias), np.float32), np.empty(len(hidden_bias), np.float32)
    real_pooled, pooled = np.empty(width, np.float32), np.empty(width, np.float32)
    real_field, field, seen = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    chances, dreamt, loss = np.empty(n_levels, np.float32), np.empty(len(weights), np.int32), 0.0
    for case in order:
        first, last = cases.indptr[case], cases.indptr[case + 1]
        units, levels, tilt, rate = cases.unit[first:last], cases.level[first:last], cases.tilt[case], rates[case]
        _condition(conditioning, units, seen)
        _infer(machine, units, levels, seen, gaussian, real_pooled, real_hidden)
        for step in range(steps):
            _sample(hidden if step else real_hidden, gaussian, hidden)
            _send_down(mixing, hidden, field)
            for entry in range(len(units)):
                dreamt[entry] = -1
                if levels[entry] >= 0:
                    _softmax(weights, visible_bias, units[entry], field, tilt, chances)
                    dreamt[entry] = _draw(chances)
                    if step == 0:
                        loss -= np.log(chances[levels[entry]] + np.float32(1e-9))
            _infer(machine, units, dreamt, seen, gaussian, pooled, hidden)
        _send_down(mixing, real_hidden, real_field)
        _send_down(mixing, hidden, field)
        _reinforce(machine, units, levels, real_pooled, real_hidden, real_field, rate, share)
        _reinforce(machine, units, dreamt, pooled, hidden, field, -rate, share)
    return loss


@kernel
def regress(
    start: int,
    stop: int,
    weights: Array,
    bias: Array,
    entries: tuple[Array, ...],
    fields: Array,
    tilt: Array,
    rates: Array,
) -> None:
    """One pass up the gradient of log p(v | h) for new units, with h fixed. `entries` has each unit's cases."""
    indptr, cases, levels = entries
    chances = np.empty(weights.shape[1], np.float32)
    for unit in range(start, stop):
        for entry in range(indptr[unit], indptr[unit + 1]):
            case = cases[entry]
            _softmax(weights, bias, np.int32(unit), fields[case], tilt[case], chances)
            chances[levels[entry]] -= 1
            for level in range(len(chances)):
                step = rates[case] * chances[level]
                bias[unit, level] -= step
                for c in range(weights.shape[2]):
                    weights[unit, level, c] -= step * fields[case, c]


@kernel
def _reinforce(
    machine: Machine, units: Array, levels: Array, pooled: Array, hidden: Array, field: Array, rate: float, share: float
) -> None:
    """Lower the energy of one configuration."""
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
    for c in range(len(seen)):
        seen[c] = 0
    if len(conditioning):
        for unit in units:
            for c in range(len(seen)):
                seen[c] += conditioning[unit, c]


@kernel
def _infer(
    machine: Machine, units: Array, levels: Array, seen: Array, gaussian: bool, pooled: Array, hidden: Array
) -> None:
    """The mean of h given v. `pooled` is left with Σ A + Σ D."""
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
def _sample(means: Array, gaussian: bool, hidden: Array) -> None:
    for j in range(len(hidden)):
        if gaussian:
            hidden[j] = means[j] + np.random.standard_normal()
        else:
            hidden[j] = 1 if 2 * np.random.random() - 1 < means[j] else -1


@kernel
def _send_down(mixing: Array, hidden: Array, field: Array) -> None:
    for c in range(len(field)):
        total = np.float32(0)
        if len(mixing):
            for j in range(len(hidden)):
                total += mixing[c, j] * hidden[j]
        field[c] = total if len(mixing) else hidden[c]


@kernel
def _softmax(weights: Array, bias: Array, unit: int, field: Array, tilt: Array, chances: Array) -> None:
    top, total = np.float32(-np.inf), np.float32(0)
    for level in range(len(chances)):
        logit = bias[unit, level] + tilt[level]
        for c in range(len(field)):
            logit += weights[unit, level, c] * field[c]
        chances[level], top = logit, max(top, logit)
    for level in range(len(chances)):
        chances[level] = np.exp(chances[level] - top)
        total += chances[level]
    for level in range(len(chances)):
        chances[level] /= total


@kernel
def _draw(chances: Array) -> int:
    rest, level = np.float32(np.random.random()), 0
    for lower in range(len(chances) - 1):
        rest -= chances[lower]
        level += rest > 0
    return level
