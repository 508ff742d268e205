"""Where state lives."""

import os
from pathlib import Path


def home() -> Path:
    """`RECSYS_HOME`, or `.recsys` in the working folder. It is made by whatever first writes there."""
    return Path(os.environ.get("RECSYS_HOME") or ".recsys").expanduser().resolve()


def folder(*names: str) -> Path:
    """A folder in the home, made if need be. The home holds users' histories, so git is told to leave it alone."""
    path = home().joinpath(*names)
    path.mkdir(parents=True, exist_ok=True)
    if not (ignore := home() / ".gitignore").exists():
        ignore.write_text("*\n")
    return path


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def settle_prefect() -> None:
    """Keep Prefect's state in the home and our progress in its logs. Prefect reads these when it is imported."""
    os.environ["RECSYS_HOME"] = str(home())
    os.environ.setdefault("PREFECT_HOME", str(folder("prefect")))
    os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "recsys")
    os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")
