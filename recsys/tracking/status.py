"""How a model is doing."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from recsys.config import Config
from recsys.system.home import home
from recsys.tracking.registry import CHALLENGER, PREDECESSOR, Registry
from recsys.tracking.runs import PastRun, past_runs
from recsys.tracking.version import Version
from recsys.validation.staleness import staleness

RUNS = 5


def status(config: Config) -> dict[str, Any]:
    """As JSON. `problems` lists what should wake somebody up."""
    registry, now = Registry(config.model), datetime.now(UTC)
    champion, runs = registry.find(), past_runs(config.model, RUNS)
    if champion:
        about, problems = _champion(champion, config, now)
    else:
        about, problems = None, ["There is no champion yet. Run `recsys retrain DATA`."]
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
        "problems": [*_run_problems(runs, champion), *problems],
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
        "preset": lineage.recipe.preset,
        "predecessor": int(version.tags.get(PREDECESSOR, 0)) or None,
        "run_id": version.run_id,
    }
    return about, staleness(lineage.profile, version.created, now, config.checks) if lineage.source else []


def _run_problems(runs: list[PastRun], champion: Version | None) -> Iterator[str]:
    """What the newest run that has ended saw, unless that is what the champion's own profile and age now tell."""
    last = next((run for run in runs if run.outcome != "running"), None)
    if last is None or (champion and last.version == champion.number):
        return
    if last.stale:
        yield f"The last retrain warned: {last.stale}"
    if last.outcome in ("failed", "interrupted"):
        yield f"The last retrain did not finish. {last.verdict}"


def _disk_use() -> dict[str, int]:
    """By folder or file of the home."""
    parts = sorted(home().glob("[!.]*"))
    return {part.name: LocalFileSystem().du(str(part), on_error="omit") for part in parts}
