"""The steps of training that span the segments: which members to keep, each segment's prior, and the validation."""

from collections.abc import Collection

import numpy as np

from recsys.arrays import Floats
from recsys.blending.fitted import FittedMembers
from recsys.blending.rating.examples import MIN_SEGMENT_ROWS, Examples, Gain
from recsys.blending.rating.features import calibrate, fit_calibration, member_signals
from recsys.blending.rating.segments import Segment
from recsys.blending.rating.stacker import LINEAR, MEMBER, TREES, SegmentFit, Stacker
from recsys.core.results import BIASES, BLEND

MIN_CONTRIBUTION = 5e-5  # in standard units: the least that a member must take off the RMSE
STANDARD_ERRORS = 2  # that an extra member must gain: the best of ten useless ones often gains one


class Trainer:
    """A stacker for each segment that has examples. Members are given by number, which is their place in `names`."""

    def __init__(self, examples: dict[Segment, Examples], names: list[str]) -> None:
        self.names = names
        self.primary = next(iter(examples))
        fitted = examples[self.primary].chunks[0].batch.fitted
        self.scale = fitted.training.rating_scale
        self.on_scale = [fitted.rater(name).on_scale for name in names]
        self.alone = len(names) == 1 and self.on_scale[0]  # a lone member's ratings are used as they are
        self.cold_start_members = _cold_start_members(fitted, names)
        raw = {key: one.collect(lambda chunk: member_signals(chunk.batch, names)) for key, one in examples.items()}
        self.calibration = fit_calibration(raw[self.primary], examples[self.primary].target)
        self.stackers = {
            segment: Stacker(one, calibrate(raw[segment], self.on_scale, segment < Segment.NEW_USER, self.calibration))
            for segment, one in examples.items()
        }
        self.validating = {segment: one for segment, one in self.stackers.items() if one.examples.validates}
        self.validation_rows = sum(len(stacker.examples) for stacker in self.validating.values())
        self.errors = np.sum([stacker.errors for stacker in self.validating.values()], axis=0)  # by signal

    def select_members(self, extras: Collection[str]) -> tuple[list[int], Floats]:
        """Drop, one by one, the members that add too little to the linear blend out of fold.

        A few windows of time cannot tell the best of many subsets from the luckiest. So under a time split the choice
        is first made without the `extras`, which then join one by one, and only if they clearly gain.

        Returns those that stay, and for every member how much the RMSE rises without it, or rose as it was left out.
        """
        by_time = self.stackers[self.primary].examples.by_time
        waiting = [member for member, name in enumerate(self.names) if name in extras]
        if not by_time or len(waiting) == len(self.names):
            waiting = []
        used = [member for member in range(len(self.names)) if member not in waiting]
        protected = self.cold_start_members[Segment.BOTH_NEW] + sorted(used, key=self.errors.__getitem__)[:1]
        if by_time:
            protected += used[:1]  # the most valuable as a rule, though it may trail in a few windows

        contributions = np.zeros(len(self.names))
        while True:
            contributions[used] = self._contributions(used)
            worth = dict(zip(used, self._influences(used) if by_time else contributions[used], strict=True))
            useless = [member for member in used if member not in protected and worth[member] < MIN_CONTRIBUTION]
            if not useless:
                break
            used.remove(min(useless, key=worth.__getitem__))

        for member in waiting:
            contributions[member] = self._rmse(used) - self._rmse([*used, member])
            if contributions[member] >= MIN_CONTRIBUTION and self._clearly_gains(used, member):
                used.append(member)
        contributions[used] = self._contributions(used)
        return used, contributions

    def leader(self, used: list[int]) -> str | None:
        """The most accurate of these members whose output is on the rating scale, if any is."""
        best_first = sorted(used, key=self.stackers[self.primary].errors.__getitem__)
        return next((self.names[member] for member in best_first if self.on_scale[member]), None)

    def fit_segments(self, used: list[int], leader: str | None, seed: int) -> dict[Segment, SegmentFit]:
        """Fit every segment. One with few examples starts from the cold-start members, or from the primary weights."""
        if self.alone:
            own = {segment: {MEMBER: stacker.signals[:, 0]} for segment, stacker in self.stackers.items()}
            weights = np.array([1.0, 0, 0])  # of the member, the biases and the intercept
            return {segment: SegmentFit(MEMBER, weights, {}, own.get(segment, {})) for segment in Segment}
        fits = {self.primary: self.stackers[self.primary].fit(used, None, leader, seed)}
        for segment in (segment for segment in Segment if segment != self.primary):
            prior = fits[self.primary].weights[:-1]
            if cold_start := self.cold_start_members[segment]:
                prior = np.bincount(cold_start, minlength=len(prior)) / len(cold_start)
            if stacker := self.stackers.get(segment):
                enough = stacker.examples.validates or (len(stacker.examples) >= MIN_SEGMENT_ROWS and not cold_start)
                fits[segment] = stacker.fit(used, None if enough else prior, leader, seed)
            else:
                fits[segment] = SegmentFit(LINEAR, np.append(prior, 0), {}, {})
        return fits

    def validation_rmse(self, fits: dict[Segment, SegmentFit]) -> dict[str, float]:
        """The out-of-fold RMSE of each member, each form and the blend. A segment without trees adds its linear one."""
        errors = dict(zip([*self.names, BIASES], self.errors, strict=True))
        scored = [(stacker.examples.squared_error, fits[segment]) for segment, stacker in self.validating.items()]
        for form in MEMBER, LINEAR, TREES:
            if any(form in fit.out_of_fold for _, fit in scored):
                errors[form] = sum(
                    error_of(fit.out_of_fold[form if form in fit.out_of_fold else LINEAR]) for error_of, fit in scored
                )
        errors[BLEND] = sum(error_of(fit.out_of_fold[fit.form]) for error_of, fit in scored)
        return {name: float(error / self.validation_rows) ** 0.5 for name, error in errors.items()}

    def _rmse(self, used: list[int]) -> float:
        error = sum(stacker.ridge.standardised_error(stacker.weights(used)) for stacker in self.validating.values())
        return (error / self.validation_rows) ** 0.5

    def _contributions(self, used: list[int]) -> Floats:
        """How much the RMSE rises without each of the `used` members."""
        return np.subtract([self._rmse(others) for others in _leave_one_out(used)], self._rmse(used))

    def _influences(self, used: list[int]) -> Floats:
        """How much the RMSE would rise without each of the `used` members, if the blend's weights were right.

        It is small only for a member that hardly moves the predictions, and is far steadier than a contribution.
        """
        moved = np.zeros(len(used))
        for stacker in self.validating.values():
            gram = stacker.ridge.grams.sum(axis=0)[:-1, :-1]
            weights = stacker.weights(used)[-1]
            changes = [weights - stacker.weights(others)[-1] for others in _leave_one_out(used)]
            moved += [change @ gram @ change for change in changes]
        rmse = self._rmse(used)
        return np.sqrt(rmse**2 + moved.clip(min=0) / self.validation_rows) - rmse

    def _clearly_gains(self, used: list[int], member: int) -> bool:
        gains = [one.examples.gain(one.linear([*used, member]), one.linear(used)) for one in self.validating.values()]
        gain = Gain(*map(np.concatenate, zip(*gains, strict=True)))
        return gain.exceeds(STANDARD_ERRORS) and gain.in_most_folds()


def _leave_one_out(members: list[int]) -> list[list[int]]:
    return [[other for other in members if other != member] for member in members]


def _cold_start_members(fitted: FittedMembers, names: list[str]) -> dict[Segment, list[int]]:
    """For each segment, the first member of each method that has features to go by where ratings are lacking."""
    methods = [type(fitted.rater(name)) for name in names]
    readers = [methods.index(method) for method in dict.fromkeys(methods) if method.reads_features]
    users, items = fitted.training.user_features.shape[1], fitted.training.item_features.shape[1]
    n_features = {Segment.NEW_USER: users, Segment.NEW_ITEM: items, Segment.BOTH_NEW: users + items}
    return {segment: readers if n_features.get(segment) else [] for segment in Segment}
