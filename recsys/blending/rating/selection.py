"""Choosing the members that a rating blend keeps, by the cross-fitted error of the linear blend."""

from collections.abc import Sequence

import numpy as np

from recsys.arrays import Array
from recsys.blending.rating.evidence import Gain
from recsys.blending.rating.stacking import Trial

WORTHWHILE = 5e-5  # of the ratings' spread: the least that a member must take off the RMSE
STANDARD_ERRORS = 2  # that an extra member must gain: the best of ten idle ones often gains one


def select(trials: Sequence[Trial], protected: Sequence[int], extras: Sequence[int]) -> tuple[list[int], Array]:
    """Choose among the members of the `trials`, by number. The `protected` stay, whatever they add.

    A few windows of time cannot tell the best of many subsets from the luckiest. So under a time split the choice is
    first made without the `extras`, which then join one by one, and only on clear evidence.

    Returns those that stay, and how much the RMSE in standard units rises without each, or rose as it was left out.
    """
    errors = np.sum([trial.errors[:-1] for trial in trials], axis=0)
    by_time, rises = trials[0].evidence.by_time, np.zeros(len(errors))
    waiting = list(extras) if by_time and len(extras) < len(errors) else []
    used = [member for member in range(len(errors)) if member not in waiting]
    kept = [*protected, *sorted(used, key=errors.__getitem__)[:1]]
    if by_time:
        kept += used[:1]  # the most valuable as a rule, though it may trail in a few windows

    while True:
        rises[used] = _rises(trials, used)
        worth = _influences(trials, used) if by_time else rises[used]
        idle = [place for place, member in enumerate(used) if member not in kept and worth[place] < WORTHWHILE]
        if not idle:
            break
        del used[min(idle, key=worth.__getitem__)]

    for member in waiting:
        rises[member] = _rmse(trials, used) - _rmse(trials, [*used, member])
        if rises[member] >= WORTHWHILE and _clearly_adds(trials, used, member):
            used.append(member)
    rises[used] = _rises(trials, used)
    return used, rises


def _clearly_adds(trials: Sequence[Trial], used: list[int], member: int) -> bool:
    gains = [trial.evidence.gain(trial.linear([*used, member]), trial.linear(used)) for trial in trials]
    gain = Gain(*map(np.concatenate, zip(*gains, strict=True)))
    return gain.exceeds(STANDARD_ERRORS) and gain.in_most_folds()


def _rises(trials: Sequence[Trial], used: list[int]) -> Array:
    """How much the RMSE rises without each of the `used` members."""
    without = [_rmse(trials, [other for other in used if other != one]) for one in used]
    return np.subtract(without, _rmse(trials, used))


def _influences(trials: Sequence[Trial], used: list[int]) -> Array:
    """How much the RMSE would rise without each of the `used` members, if the blend's weights were right.

    It is small only for a member that hardly moves the predictions, and varies far less than a rise across windows.
    """
    moved = np.zeros(len(used))
    for trial in trials:
        products, weights = trial.sums.products.sum(axis=0)[:-1, :-1], trial.weights(used)[-1]
        changes = [weights - trial.weights([other for other in used if other != one])[-1] for one in used]
        moved += [change @ products @ change for change in changes]
    rmse = _rmse(trials, used)
    return np.sqrt(rmse**2 + moved.clip(min=0) / sum(len(trial.evidence) for trial in trials)) - rmse


def _rmse(trials: Sequence[Trial], used: list[int]) -> float:
    error = sum(trial.sums.error(trial.weights(used)) for trial in trials)
    return (error / sum(len(trial.evidence) for trial in trials)) ** 0.5
