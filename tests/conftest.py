import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import recsys  # noqa: F401  (turns off the dependencies' telemetry before a test imports one)

pytest_plugins = ["projects", "servers"]

# No test may touch the stores or servers of whoever runs it.
_home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ.update(RECSYS_HOME=_home.name, PREFECT_HOME=_home.name)
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side, and its threads would spin waiting for a core
for _name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
    os.environ.pop(_name, None)

settings.register_profile(
    "seeded", derandomize=False, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Seed Hypothesis from `TEST_SEED`, before its plugin reads the option."""
    from planted import SEED  # imports NumPy, so it must follow the thread limit above

    config.option.hypothesis_seed = config.option.hypothesis_seed or str(SEED)
