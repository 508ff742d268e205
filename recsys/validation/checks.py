"""Checking the data with Great Expectations before anything is trained on it.

A suite runs either on the events, or on one row of `measures` of the whole table.
"""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from numbers import Real
from pathlib import Path
from typing import Any

import great_expectations as gx
import numpy as np
import pandas as pd
from great_expectations import ExpectationSuite
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types import base as gx_config
from great_expectations.expectations import Expectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from recsys.arrays import Floats
from recsys.config import CheckSettings
from recsys.core.dataset import Dataset
from recsys.data.summary import Reading
from recsys.errors import RecsysError
from recsys.validation.measures import Measures, take_measures
from recsys.validation.profile import Profile, profile

DRIFT = "drift"
SHIPPED = ("events", "quality", DRIFT)  # the suites in `recsys.expectations`
SHOWN_ROWS = 3  # of those that fail a check

logging.getLogger("great_expectations").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Result:
    """The outcome of one check."""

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
    """The outcome of every check, and the profile of the data that was checked."""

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
        """Raise RecsysError if a check failed. Accepting a change excuses drift, and nothing else."""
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
    """Run the shipped suites and the user's. Drift is checked only if the `champion`'s profile is given.

    Raises:
        RecsysError: If a suite cannot be read, or `settings.skip` names no check. A failed check raises nothing.
    """
    suites = _load_suites(settings)
    today = profile(dataset, reading)
    measures = take_measures(dataset, reading, today, champion)
    results: list[Result] = []
    for suite in suites:
        if not _on_measures(suite):
            results += _check_events(suite, dataset)
        elif champion or suite.name != DRIFT:
            results += _check_measures(suite, measures)
    return Validation(results, today)


def _load_suites(settings: CheckSettings) -> list[ExpectationSuite]:
    """The shipped suites and the user's, without the checks to skip."""
    shipped = [_read_suite(Path(str(files("recsys.expectations") / f"{name}.json"))) for name in SHIPPED]
    own = [_read_suite(path) for path in settings.suites]
    suites = [suite for suite in shipped if suite.name not in {one.name for one in own}] + own
    names = {_check_name(suite, expectation) for suite in shipped + own for expectation in suite.expectations} - {""}
    if unknown := sorted(set(settings.skip) - names):
        raise RecsysError(f"checks.skip names no check: {', '.join(unknown)}. Choose from {', '.join(sorted(names))}.")
    for suite in suites:
        suite.expectations = [one for one in suite.expectations if _check_name(suite, one) not in settings.skip]
    return suites


def _on_measures(suite: ExpectationSuite) -> bool:
    return suite.meta.get("table") == "measures"


def _check_name(suite: ExpectationSuite, expectation: Expectation) -> str:
    """What `skip` calls a check: the name in its `meta`, or its measure."""
    measure = getattr(expectation, "column", "") if _on_measures(suite) else ""
    return (expectation.meta or {}).get("name") or measure


def _read_suite(path: Path) -> ExpectationSuite:
    """Read a suite, one expectation at a time: a suite built from dicts would drop an invalid one and go on."""
    try:
        spec = json.loads(path.read_text(encoding="utf-8-sig"))
        expectations = [ExpectationConfiguration(**one).to_domain_obj() for one in spec["expectations"]]
        name = spec.get("name") or path.stem
        return ExpectationSuite(name, expectations, spec.get("suite_parameters"), spec.get("meta"))
    except OSError as error:
        raise RecsysError(f"Cannot read the suite {path}: {error.strerror}. Correct checks.suites.") from error
    except (ValueError, TypeError, KeyError, gx.exceptions.GreatExpectationsError) as error:
        cause = f"it has no {error}" if type(error) is KeyError else " ".join(str(error).split())
        raise RecsysError(f"{path} is not a Great Expectations suite: {cause}. Correct the file.") from error


def _run(
    expectations: Sequence[Expectation], table: pd.DataFrame, parameters: Mapping[str, Any]
) -> list[ExpectationValidationResult]:
    """A result for each expectation, in order. Failing rows are given by the table's index."""
    config = gx_config.DataContextConfig(
        store_backend_defaults=gx_config.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=gx_config.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    asset = gx.get_context(config, mode="ephemeral").data_sources.add_pandas("data").add_dataframe_asset("table")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table})
    suite = ExpectationSuite("run")
    suite.expectations = [one.copy(update={"meta": {"place": place}}) for place, one in enumerate(expectations)]
    results = batch.validate(suite, expectation_parameters=dict(parameters)).results
    return sorted(results, key=lambda result: result["expectation_config"]["meta"]["place"])


def _check_events(suite: ExpectationSuite, dataset: Dataset) -> Iterator[Result]:
    expectations = suite.expectations
    if suite.name in SHIPPED and not dataset.timed:
        expectations = [one for one in expectations if getattr(one, "column", None) != "timestamp"]
    if not expectations:
        return
    table = _event_table(dataset, set(map(_only_column, expectations)))
    parameters = {"tomorrow": datetime.now(UTC).replace(tzinfo=None) + timedelta(days=1)} | suite.suite_parameters
    for expectation, outcome in zip(expectations, _run(expectations, table, parameters), strict=True):
        of_users = "user_id" in str(expectation.configuration.kwargs)
        yield _result(suite, expectation, outcome, _observed(outcome, hide_values=of_users))


def _check_measures(suite: ExpectationSuite, measures: Measures) -> Iterator[Result]:
    """Run a suite on the measures. A check of a measure that does not apply is left out."""
    taken = {name: measure for name, measure in measures.items() if measure}
    inapplicable = measures.keys() - taken.keys()
    expectations = [one for one in suite.expectations if getattr(one, "column", "") not in inapplicable]
    table = pd.DataFrame({name: [float(measure.value)] for name, measure in taken.items()})
    for expectation, outcome in zip(expectations, _run(expectations, table, suite.suite_parameters), strict=True):
        measure = taken.get(getattr(expectation, "column", ""))
        yield _result(suite, expectation, outcome, measure.text if measure else _observed(outcome))


def _only_column(expectation: Expectation) -> str | None:
    """The one column that an expectation reads. None if it is of the whole table, or has a row condition."""
    return None if getattr(expectation, "row_condition", None) else getattr(expectation, "column", None)


def _event_table(dataset: Dataset, needed: set[str | None]) -> pd.DataFrame:
    """The events, indexed by source row, with the columns `needed`. A None among those asks for all.

    Great Expectations compares float64 and nanosecond columns at once, and any other type row by row in Python.
    """
    events = dataset.events
    seconds = events.time if dataset.timed else np.full(len(events), np.nan)
    columns: dict[str | None, Callable[[], Any]] = {
        "user_id": lambda: dataset.users.decode(events.user).array,
        "item_id": lambda: dataset.items.decode(events.item).array,
        "rating": lambda: _as_written(events.rating),
        "weight": lambda: _as_written(events.weight),
        "timestamp": lambda: seconds.astype("datetime64[s]").astype("datetime64[ns]"),
    }
    chosen = {name: make() for name, make in columns.items() if name in needed or None in needed}
    return pd.DataFrame(chosen, index=events.row, copy=False)


def _as_written(values: Floats) -> Floats:
    """Widen to float64 through the shortest decimal, or a rating of 3.3 would become 3.29999995."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return distinct.astype(str).astype(np.float64)[codes]


def _result(
    suite: ExpectationSuite, expectation: Expectation, outcome: ExpectationValidationResult, observed: str
) -> Result:
    description = expectation.description or _describe(expectation)
    blocking = expectation.severity.value == "critical"
    return Result(suite.name, _check_name(suite, expectation), description, bool(outcome.success), observed, blocking)


def _describe(expectation: Expectation) -> str:
    config = expectation.configuration
    arguments = ", ".join(f"{name}={value}" for name, value in config.kwargs.items())
    return f"{config.type.removeprefix('expect_').replace('_', ' ').capitalize()}: {arguments}"


def _observed(outcome: ExpectationValidationResult, hide_values: bool = False) -> str:
    """What a check found. The text goes into reports, logs and alerts, so a check of user ids hides the values."""
    found, errors = outcome.result, outcome.exception_info  # one error, or a dict of them by metric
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
    shown = zip(rows[:SHOWN_ROWS], values, strict=False)
    examples = "; ".join(f"row {row}" if hide_values else f"row {row}: {value}" for row, value in shown)
    failing = f"{found['unexpected_count']:,} of {found['element_count']:,} rows fail"
    return f"{failing} ({examples})" if examples else failing


def _message(headline: str, failures: list[Result], remedy: str) -> str:
    return "\n".join([headline, *(f"  - {failure}" for failure in failures), remedy])
