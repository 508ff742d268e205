"""A recommender that retrains itself."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recsys.errors import RecsysError
    from recsys.model.recommender import Recommender
    from recsys.pipeline import fit

# Dependencies read these on import, and child processes inherit them.
os.environ.update(
    {
        "DO_NOT_TRACK": "1",
        "GX_ANALYTICS_ENABLED": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "OMP_WAIT_POLICY": "PASSIVE",  # on a busy machine, LightGBM's spinning threads make it ten times slower
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    }
    | os.environ
)

__all__ = ["Recommender", "RecsysError", "fit"]
_MODULES = {"Recommender": "model.recommender", "RecsysError": "errors", "fit": "pipeline"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line and the child processes start quickly."""
    if name not in _MODULES:
        raise AttributeError(f"module 'recsys' has no attribute {name!r}")
    return getattr(import_module(f"recsys.{_MODULES[name]}"), name)
