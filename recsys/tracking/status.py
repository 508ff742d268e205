"""How a model is doing."""

from datetime import UTC, datetime
from typing import Any

from recsys.config import Config
from recsys.home import home
from recsys.tracking.registry import CHALLENGER, PREDECESSOR, Registry
from recsys.tracking.runs import PastRun, past_runs
from recsys.tracking.version import Version
from recsys.validation.staleness import staleness

RUNS = 5


def status(config: Config) -> dict[str, Any]:
    """As JSON. `problems` lists what should wake somebody up."""
    registry, now = Registry(config.model), datetime.now(UTC)
    champion, runs = registry.find(), past_runs(config.model, RUNS)
    problems = _run_problems(runs)
    about = None
    if champion:
        about, reasons = _champion(champion, config, now)
        problems += [reason for reason in reasons if not any(reason[:30] in problem for problem in problems)]
    else:
        problems.append("There is no champion yet. Run `recsys retrain DATA`.")
    return {
        "model": config.model,
        "champion": about,
        "challenger": registry.aliases().get(CHALLENGER),
        "hold": registry.hold(),
        "runs": [
            {"started": run.started.isoformat(), "outcome": run.outcome, "version": run.version, "verdict": run.verdict}
            for run in runs
        ],
        "disk_bytes": _disk_use(),
        "problems": problems,
    }


def _champion(version: Version, config: Config, now: datetime) -> tuple[dict[str, Any], list[str]]:
    lineage = version.lineage()
    about = {
        "version": version.number,
        "members": lineage.members,
        "metrics": lineage.metrics,
        "trained_at": version.created.isoformat(),
        "age_days": (now - version.created).total_seconds() / 86_400,
        "source": lineage.source,
        "fingerprint": lineage.fingerprint,
        "preset": lineage.recipe["preset"],
        "predecessor": int(version.tags.get(PREDECESSOR, 0)) or None,
        "run_id": version.run_id,
    }
    return about, staleness(lineage.profile, version.created, now, config.checks) if lineage.source else []


def _run_problems(runs: list[PastRun]) -> list[str]:
    """The newest finished run saw data that the champion's own profile may know nothing of."""
    last = next((run for run in runs if run.outcome != "running"), None)
    if last is None:
        return []
    unfinished = last.outcome in ("failed", "interrupted")
    return [last.stale] * bool(last.stale) + [f"The last retrain did not finish. {last.verdict}"] * unfinished


def _disk_use() -> dict[str, int]:
    """By folder or file of the home."""
    from fsspec.implementations.local import LocalFileSystem

    parts = sorted(home().glob("[!.]*"))
    return {part.name: LocalFileSystem().du(str(part), on_error="omit") for part in parts}
