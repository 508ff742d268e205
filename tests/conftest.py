"""What every test shares: an environment of its own, a seed, its markers and a timeout."""

import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import recsys  # noqa: F401  (turns off the dependencies' telemetry before a test imports one)

pytest_plugins = ["projects", "servers"]

# A test that needs one of these, even through another fixture such as `project`, is marked `retrain`.
SERVER_FIXTURES = {"shared_home", "postgres_url", "s3_bucket"}

# In seconds, by marker. They are there to end a hang, so each allows for a slow machine that must compile the kernels.
TIMEOUTS = {"retrain": 420, "slow": 300}
QUICK_TIMEOUT = 180

# No test may touch the stores or servers of whoever runs it.
_home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ.update(RECSYS_HOME=_home.name, PREFECT_HOME=_home.name)
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side, and its threads would spin waiting for a core
for _name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
    os.environ.pop(_name, None)

gc.set_threshold(200_000)  # as the command does: the libraries' objects are many, and each collection visits them

settings.register_profile(
    "seeded", derandomize=False, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Seed Hypothesis from `TEST_SEED`, before its plugin reads the option."""
    from planted import SEED  # imports NumPy, so it must follow the thread limit above

    config.option.hypothesis_seed = config.option.hypothesis_seed or str(SEED)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Add the markers before `-m` reads them. `--timeout` overrides the timeouts that come from here."""
    for item in items:
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker("retrain")
        if config.getoption("timeout") is None:
            item.add_marker(pytest.mark.timeout(timeout_of(item)))


def timeout_of(item):
    """The seconds in a test's own `timeout` marker, or else those of its kind."""
    if own := item.get_closest_marker("timeout"):
        return own.args[0]
    return next((seconds for kind, seconds in TIMEOUTS.items() if item.get_closest_marker(kind)), QUICK_TIMEOUT)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    """Start with the files whose tests may take longest, so that no worker is left with a long test at the end."""
    longest = {}
    for item in session.items:
        longest[item.path] = max(longest.get(item.path, 0), timeout_of(item))
    session.items.sort(key=lambda item: -longest[item.path])
    gc.freeze()  # what collection imported stays to the end
