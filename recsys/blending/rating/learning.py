"""From hold-outs to all that a rating blend stores."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from recsys.arrays import Array, Arrays, nest
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.rating import intervals
from recsys.blending.rating.evidence import ENOUGH, Evidence, gather
from recsys.blending.rating.questions import Situation, calibrated
from recsys.blending.rating.selection import select
from recsys.blending.rating.stacking import ALONE, FORMS, LINEAR, MEMBER, Choice, Trial
from recsys.core.results import BIASES, BLEND


def learn(
    holdouts: Sequence[Holdout], names: list[str], seed: int, extras: Collection[str]
) -> tuple[dict[str, Any], Arrays]:
    """A summary and arrays, as `RatingBlend` describes them."""
    if not (evidence := gather(holdouts, seed)):
        return _untested(names)
    usual = next(iter(evidence))
    sample = evidence[usual].parts[0].questions
    on_scale, readers = [sample.on_scale(name) for name in names], _readers(sample.fitted, names)
    raw = {key: one.column(lambda part: part.questions.signals(names)) for key, one in evidence.items()}
    calibration = _calibration(raw[usual], evidence[usual].truth)
    trials = {
        key: Trial(one, calibrated(raw[key], on_scale, key < Situation.NEW_USER, calibration))
        for key, one in evidence.items()
    }

    validating = [trial for trial in trials.values() if trial.evidence.validates]
    used, rises = select(validating, readers[Situation.BOTH_NEW], [n for n, name in enumerate(names) if name in extras])
    leader = next((names[n] for n in sorted(used, key=trials[usual].errors.__getitem__) if on_scale[n]), None)
    alone = len(names) == 1 and on_scale[0]
    if alone:
        choices = {key: trials[key].alone() if key in trials else Choice(MEMBER, ALONE, {}, {}) for key in Situation}
    else:
        choices = _choose(trials, used, readers, leader, seed)
    weights = np.array([choices[situation].weights for situation in Situation], np.float32)
    if not any(choice.trees for choice in choices.values()):
        used = [member for member in used if weights[:, member].any()]

    summary = {
        "form": choices[usual].form,
        "weights": {names[member]: float(weights[usual, member]) for member in used},
        "validation": _validation(trials, choices, names),
        "contribution": dict(zip(names, (rises * sample.scale.spread).tolist(), strict=True)),
        "situations": {situation.key: choices[situation].form for situation in Situation},
        "tried": names,
        "leader": leader,
        "alone": alone,
    }
    arrays = {"weights": weights[:, [*used, -2, -1]].copy(), "calibration": calibration}
    for situation, choice in choices.items():
        arrays |= nest(f"trees.{situation.key}", choice.trees)
    return summary, arrays | nest("intervals", intervals.calibrate(_errors(evidence, choices), sample.scale))


def _choose(
    trials: dict[Situation, Trial], used: list[int], readers: dict[Situation, list[int]], leader: str | None, seed: int
) -> dict[Situation, Choice]:
    """Where rows are few, the weights start from the members that have features to go by, or from the usual ones."""
    usual = next(iter(trials))
    choices = {usual: trials[usual].choose(used, None, leader, seed)}
    for situation in (situation for situation in Situation if situation != usual):
        prior = choices[usual].weights[:-1]
        if informed := readers[situation]:
            prior = np.bincount(informed, minlength=len(prior)) / len(informed)
        if trial := trials.get(situation):
            trusted = trial.evidence.validates or (len(trial.evidence) >= ENOUGH and not informed)
            choices[situation] = trial.choose(used, None if trusted else prior, leader, seed)
        else:
            choices[situation] = Choice(LINEAR, np.append(prior, 0), {}, {})
    return choices


def _untested(names: list[str]) -> tuple[dict[str, Any], Arrays]:
    """With no rows to go by, the first member is taken at its word."""
    weights = np.tile(np.eye(len(names[:1]) + 2, dtype=np.float32)[0], (len(Situation), 1))
    summary = {
        "form": MEMBER,
        "weights": dict.fromkeys(names[:1], 1.0),
        "validation": {},
        "contribution": {},
        "situations": {situation.key: MEMBER for situation in Situation},
        "tried": names,
        "leader": None,
        "alone": False,
    }
    arrays = {"weights": weights, "calibration": np.zeros((2, len(names)), np.float32)}
    return summary, arrays | nest("intervals", intervals.uncalibrated())


def _calibration(signals: Array, truth: Array) -> Array:
    """For each member, the line from its signal to what the biases leave, drawn toward 0 by 20 rows' worth."""
    own, rest = signals[:, :-1].astype(float), truth - signals[:, -1]
    middle, rows = own.mean(axis=0), len(rest) + 20
    slope = rest @ (own - middle) / (rows * own.var(axis=0) + 1e-12)
    return np.array([slope, middle], np.float32)


def _readers(fitted: FittedMembers, names: list[str]) -> dict[Situation, list[int]]:
    """For each situation, the first member of each method that has features to go by where ratings are lacking."""
    methods = [type(fitted.rater(name)) for name in names]
    readers = [methods.index(method) for method in dict.fromkeys(methods) if method.reads_features]
    users, items = (features.shape[1] for features in (fitted.training.user_features, fitted.training.item_features))
    described = {Situation.NEW_USER: users, Situation.NEW_ITEM: items, Situation.BOTH_NEW: users or items}
    return {situation: readers if described.get(situation) else [] for situation in Situation}


def _validation(trials: dict[Situation, Trial], choices: dict[Situation, Choice], names: list[str]) -> dict[str, float]:
    """The RMSE of each member and each form. A situation with too few rows for trees adds its linear blend's."""
    tested = [(trial, choices[situation]) for situation, trial in trials.items() if trial.evidence.validates]
    errors = dict(zip([*names, BIASES], np.sum([trial.errors for trial, _ in tested], axis=0), strict=True))
    for form in (form for form in FORMS if any(form in choice.answers for _, choice in tested)):
        answers = [(trial, choice.answers[form if form in choice.answers else LINEAR]) for trial, choice in tested]
        errors[form] = sum(trial.evidence.squared_error(answer) for trial, answer in answers)
    errors[BLEND] = sum(trial.evidence.squared_error(choice.answers[choice.form]) for trial, choice in tested)
    rows = sum(len(trial.evidence) for trial, _ in tested)
    return {name: float(error / rows) ** 0.5 for name, error in errors.items()}


def _errors(evidence: dict[Situation, Evidence], choices: dict[Situation, Choice]) -> intervals.Errors:
    columns = []
    for situation, one in evidence.items():
        low, high, _ = one.limits
        prediction = choices[situation].answers[choices[situation].form].clip(low, high)
        place = (prediction - low) / np.maximum(high - low, 1e-9)
        doubts = one.column(lambda part: intervals.doubts(part.questions))
        rating = one.column(lambda part: part.rating)
        columns.append((rating, one.truth - prediction, place, np.full(len(one), situation), one.user, doubts))
    return intervals.Errors(*map(np.concatenate, zip(*columns, strict=True)))
