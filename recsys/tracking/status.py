"""What `recsys status` reports: the champion, the last retrains, disk use and any problems."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from recsys.config import Config
from recsys.system.home import home
from recsys.tracking.registry import CHALLENGER, PREDECESSOR, Registry, Version
from recsys.tracking.runs import PastRun, past_runs
from recsys.validation.staleness import staleness

RUNS_SHOWN = 5


def status(config: Config) -> dict[str, Any]:
    """The JSON that `recsys status --json` prints. Anything in its `problems` makes `--check` fail."""
    registry = Registry(config.model)
    champion = registry.find()
    runs = past_runs(config.model, RUNS_SHOWN)
    if champion:
        about, problems = _describe_champion(champion, config)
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


def _describe_champion(version: Version, config: Config) -> tuple[dict[str, Any], list[str]]:
    """The champion's facts, and any reasons why it is stale."""
    now = datetime.now(UTC)
    lineage = version.lineage()
    about = {
        "version": version.number,
        "members": lineage.members,
        "metrics": lineage.metrics,
        "trained_at": version.created.isoformat(),
        "age_days": (now - version.created) / timedelta(days=1),
        "source": lineage.source,
        "fingerprint": lineage.fingerprint,
        "preset": lineage.recipe.preset,
        "predecessor": int(version.tags.get(PREDECESSOR, 0)) or None,
        "run_id": version.run_id,
    }
    return about, staleness(lineage.profile, version.created, now, config.checks) if lineage.source else []


def _run_problems(runs: list[PastRun], champion: Version | None) -> Iterator[str]:
    """The problems of the last retrain that ended. If it gave the champion, the champion's staleness covers them."""
    last = next((run for run in runs if run.outcome != "running"), None)
    if last is None or (champion and last.version == champion.number):
        return
    if last.stale:
        yield f"The last retrain warned: {last.stale}"
    if last.outcome in ("failed", "interrupted"):
        yield f"The last retrain did not finish. {last.verdict}"


def _disk_use() -> dict[str, int]:
    """The bytes in each folder or file at the top of the home."""
    return {part.name: LocalFileSystem().du(str(part), on_error="omit") for part in sorted(home().glob("[!.]*"))}
