"""A recommender that retrains itself."""

import os

# Dependencies read these on import, and child processes inherit them.
os.environ.update(
    {
        "DO_NOT_TRACK": "1",
        "GX_ANALYTICS_ENABLED": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    }
    | os.environ
)
