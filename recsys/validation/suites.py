"""Reading Great Expectations suites from files, and running them on a table."""

import json
import logging
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations import Expectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from recsys.config import CheckSettings
from recsys.errors import RecsysError

SHIPPED = ("events", "quality", "drift")

logging.getLogger("great_expectations").setLevel(logging.ERROR)


def load_suites(settings: CheckSettings) -> list[gx.ExpectationSuite]:
    """The shipped suites and the user's, without the checks to skip."""
    shipped = [_read(Path(str(files("recsys.expectations") / f"{name}.json"))) for name in SHIPPED]
    own = [_read(path) for path in settings.suites]
    suites = [suite for suite in shipped if suite.name not in {one.name for one in own}] + own
    names = {name_of(suite, expectation) for suite in shipped + own for expectation in suite.expectations} - {""}
    if unknown := sorted(set(settings.skip) - names):
        raise RecsysError(f"checks.skip names no check: {', '.join(unknown)}. Choose from {', '.join(sorted(names))}.")
    for suite in suites:
        suite.expectations = [one for one in suite.expectations if name_of(suite, one) not in settings.skip]
    return suites


def on_measures(suite: gx.ExpectationSuite) -> bool:
    return suite.meta.get("table") == "measures"


def name_of(suite: gx.ExpectationSuite, expectation: Expectation) -> str:
    """What `skip` calls a check: the name in its `meta`, or its measure."""
    return (expectation.meta or {}).get("name") or (getattr(expectation, "column", "") if on_measures(suite) else "")


def _read(path: Path) -> gx.ExpectationSuite:
    """Expectations are built one by one, because a suite built from dicts drops an invalid one and goes on."""
    try:
        spec = json.loads(path.read_text(encoding="utf-8-sig"))
        expectations = [ExpectationConfiguration(**one).to_domain_obj() for one in spec["expectations"]]
        return gx.ExpectationSuite(
            spec.get("name") or path.stem, expectations, spec.get("suite_parameters"), spec.get("meta")
        )
    except OSError as error:
        raise RecsysError(f"Cannot read the suite {path}: {error.strerror}. Correct checks.suites.") from error
    except (ValueError, TypeError, KeyError, gx.exceptions.GreatExpectationsError) as error:
        cause = f"it has no {error}" if type(error) is KeyError else " ".join(str(error).split())
        raise RecsysError(f"{path} is not a Great Expectations suite: {cause}. Correct the file.") from error


def run(
    expectations: Sequence[Expectation], table: pd.DataFrame, parameters: Mapping[str, Any]
) -> list[ExpectationValidationResult]:
    """A result for each expectation, in order. Failing rows are given by the table's index."""
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    asset = gx.get_context(config, mode="ephemeral").data_sources.add_pandas("data").add_dataframe_asset("table")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table})
    suite = gx.ExpectationSuite("run")
    suite.expectations = [one.copy(update={"meta": {"place": place}}) for place, one in enumerate(expectations)]
    results = batch.validate(suite, expectation_parameters=dict(parameters)).results
    return sorted(results, key=lambda result: result["expectation_config"]["meta"]["place"])
