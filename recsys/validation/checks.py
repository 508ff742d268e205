"""Checking the data before anything is trained on it."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from great_expectations import ExpectationSuite
from great_expectations.core import ExpectationValidationResult
from great_expectations.expectations import Expectation

from recsys.arrays import Array
from recsys.config import CheckSettings
from recsys.core.dataset import Dataset
from recsys.data.reading import Reading
from recsys.errors import RecsysError
from recsys.validation.measures import Drift, Measures, quality, reading_changes
from recsys.validation.new_rows import NewRows
from recsys.validation.profile import Profile, profile
from recsys.validation.suites import SHIPPED, load_suites, name_of, on_measures, run

DRIFT = "drift"
EXAMPLES = 3


@dataclass(frozen=True)
class Result:
    suite: str
    name: str  # what `checks.skip` calls it; may be empty in a user's suite
    description: str
    success: bool
    observed: str
    blocking: bool  # False for a warning

    def __str__(self) -> str:
        expected = self.description[:1].lower() + self.description[1:]
        return f"{self.observed[:1].upper()}{self.observed[1:]}. Expected: {expected} ({self.name or self.suite})."


@dataclass(frozen=True)
class Validation:
    results: list[Result]
    profile: Profile

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.blocking and not result.success]

    @property
    def warnings(self) -> list[Result]:
        return [result for result in self.results if not result.blocking and not result.success]

    @property
    def drifted(self) -> bool:
        return any(failure.suite == DRIFT for failure in self.failures)

    def as_json(self) -> dict[str, Any]:
        return {"success": not self.failures, "results": [asdict(result) for result in self.results]}

    def require(self, accept_change: bool = False) -> None:
        """Raise if a check failed. Accepting a change excuses drift, and nothing else."""
        if broken := [failure for failure in self.failures if failure.suite != DRIFT]:
            remedy = "Correct the data. If a check does not suit it, edit its suite or name it in checks.skip."
            raise RecsysError(_message("The data failed validation:", broken, remedy))
        if self.drifted and not accept_change:
            remedy = (
                "The champion stays. Correct the export, or retrain with --accept-change if the change is meant. "
                "For an unrelated data set, give it a model of its own with --model NAME."
            )
            raise RecsysError(_message("The data differs from the champion's:", self.failures, remedy))


def validate(
    dataset: Dataset, reading: Reading, settings: CheckSettings, champion: Profile | None = None
) -> Validation:
    suites, today = load_suites(settings), profile(dataset, reading)
    measures = quality(today, reading)
    if champion:
        measures["reading_changes"] = reading_changes(reading)
        measures |= Drift(dataset, today, champion).measures() | NewRows(dataset, champion).measures()
    results: list[Result] = []
    for suite in suites:
        if not on_measures(suite):
            results += _check_events(suite, dataset)
        elif champion or suite.name != DRIFT:
            results += _check_measures(suite, measures)
    return Validation(results, today)


def _check_events(suite: ExpectationSuite, dataset: Dataset) -> Iterator[Result]:
    expectations = suite.expectations
    if suite.name in SHIPPED and not dataset.timed:
        expectations = [one for one in expectations if getattr(one, "column", None) != "timestamp"]
    if not expectations:
        return
    table = _event_table(dataset, set(map(_only_column, expectations)))
    parameters = {"tomorrow": datetime.now(UTC).replace(tzinfo=None) + timedelta(days=1)} | suite.suite_parameters
    for expectation, outcome in zip(expectations, run(expectations, table, parameters), strict=True):
        of_users = "user_id" in str(expectation.configuration.kwargs)
        yield _result(suite, expectation, outcome, _observed(outcome, hide_values=of_users))


def _check_measures(suite: ExpectationSuite, measures: Measures) -> Iterator[Result]:
    taken = {name: measure for name, measure in measures.items() if measure}
    expectations = [one for one in suite.expectations if getattr(one, "column", "") not in measures.keys() - taken]
    table = pd.DataFrame({name: [float(measure.value)] for name, measure in taken.items()})
    for expectation, outcome in zip(expectations, run(expectations, table, suite.suite_parameters), strict=True):
        measure = taken.get(getattr(expectation, "column", ""))
        yield _result(suite, expectation, outcome, measure.words if measure else _observed(outcome))


def _only_column(expectation: Expectation) -> str | None:
    """None if the expectation may read any column, as one of the whole table does, or one with a row condition."""
    return None if getattr(expectation, "row_condition", None) else getattr(expectation, "column", None)


def _event_table(dataset: Dataset, wanted: set[str | None]) -> pd.DataFrame:
    """Indexed by source row. It has only the columns wanted, unless a check is of the table as a whole.

    Great Expectations compares float64 and nanosecond columns at once, and any other type row by row in Python.
    """
    events = dataset.events
    columns: dict[str | None, Callable[[], Any]] = {
        "user_id": lambda: dataset.users.decode(events.user).array,
        "item_id": lambda: dataset.items.decode(events.item).array,
        "rating": lambda: _as_written(events.rating),
        "weight": lambda: _as_written(events.weight),
        "timestamp": lambda: _moments(events.time if dataset.timed else np.full(len(events), np.nan)),
    }
    chosen = {name: make() for name, make in columns.items() if name in wanted or None in wanted}
    return pd.DataFrame(chosen, index=events.row, copy=False)


def _as_written(values: Array) -> Array:
    """Through the shortest decimal, or a rating of 3.3 would become 3.29999995."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return distinct.astype(str).astype(np.float64)[codes]


def _moments(seconds: Array) -> Array:
    return seconds.astype("datetime64[s]").astype("datetime64[ns]")


def _result(
    suite: ExpectationSuite, expectation: Expectation, outcome: ExpectationValidationResult, observed: str
) -> Result:
    description = expectation.description or _describe(expectation)
    blocking = expectation.severity.value == "critical"
    return Result(suite.name, name_of(suite, expectation), description, bool(outcome.success), observed, blocking)


def _describe(expectation: Expectation) -> str:
    config = expectation.configuration
    arguments = ", ".join(f"{name}={value}" for name, value in config.kwargs.items())
    return f"{config.type.removeprefix('expect_').replace('_', ' ').capitalize()}: {arguments}"


def _observed(outcome: ExpectationValidationResult, hide_values: bool = False) -> str:
    """The text goes into reports, logs and alerts, so a check of user ids shows row numbers and counts alone."""
    found, errors = outcome.result, outcome.exception_info
    for error in [errors] if "raised_exception" in errors else errors.values():
        if error["raised_exception"]:
            return f"the check could not run: {error['exception_message'].removeprefix('Error: ').rstrip('.')}"
    if not {"unexpected_count", "element_count"} <= found.keys():
        value = found.get("observed_value")
        if value is None or (hide_values and not isinstance(value, Real)):
            value = "that it holds" if outcome.success else "otherwise"
        return f"found {value}"
    if not found["unexpected_count"]:
        return "every row passes"
    rows, values = found.get("partial_unexpected_index_list", []), found.get("partial_unexpected_list", [])
    shown = zip(rows[:EXAMPLES], values, strict=False)
    examples = "; ".join(f"row {row}" if hide_values else f"row {row}: {value}" for row, value in shown)
    return f"{found['unexpected_count']:,} of {found['element_count']:,} rows fail" + f" ({examples})" * bool(examples)


def _message(headline: str, failures: list[Result], remedy: str) -> str:
    return "\n".join([headline, *(f"  - {failure}" for failure in failures), remedy])
