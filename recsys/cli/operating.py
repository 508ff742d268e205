"""`status`, `promote`, `rollback`, `export` and `up`."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recsys.cli.options import ConfigFile, Model, Version, examples
from recsys.cli.terminal import say, show_table
from recsys.errors import RecsysError

if TYPE_CHECKING:
    from recsys.tracking.registry import Registry
    from recsys.tracking.version import Version as Registered

commands = typer.Typer()

RESCORE = "Lists that were written earlier have not changed. To write them again: `recsys recommend --out FILE`."


@commands.command(epilog=examples("status", "status --check || page-someone"))
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 on staleness or a failed retrain.")] = False,
    model: Model = None,
    config: ConfigFile = None,
) -> None:
    """Show the champion, the last runs and disk use."""
    from recsys.config import Config
    from recsys.tracking import status

    found = status.status(Config.load(config, model=model))
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _show_status(found)
    if check and found["problems"]:
        raise typer.Exit(1)


@commands.command(epilog=examples("promote 7", "promote challenger"))
def promote(
    version: Annotated[str, typer.Argument(help="A number or an alias.")],
    model: Model = None,
    config: ConfigFile = None,
) -> None:
    """Make a version the champion, and lift any hold."""
    registry = _registry(config, model)
    _vet(chosen := registry.require(version))
    say(f"Version {registry.promote(chosen.number).number} of {registry.name} is the champion.\n{RESCORE}")


@commands.command(epilog=examples("rollback"))
def rollback(model: Model = None, config: ConfigFile = None) -> None:
    """Return to the previous champion, and hold promotion."""
    registry = _registry(config, model)
    say(f"Version {registry.rollback(_vet).number} of {registry.name} is the champion again.")
    say(f"No challenger is promoted until `recsys promote VERSION` or `recsys retrain --accept-change`.\n{RESCORE}")


@commands.command(epilog=examples("export model", "export model --version 7"))
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    version: Version = "champion",
    model: Model = None,
    config: ConfigFile = None,
) -> None:
    """Write a model folder that scores on another machine."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RecsysError(f"{folder} is there already, and is not an empty folder. Name a new one.")
    chosen = _registry(config, model).require(version)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        shutil.copytree(chosen.folder(), Path(scratch, "model"), ignore=shutil.ignore_patterns("__pycache__"))
        Path(scratch, "model").rename(folder)
    say(f"Wrote {chosen.uri} to {folder}. It holds users' histories, so guard it as you do the data.")
    say(f"Elsewhere: pip install -r {folder / 'requirements.txt'}, then mlflow.pyfunc.load_model({str(folder)!r})")


@commands.command(epilog=examples("up"))
def up(model: Model = None, config: ConfigFile = None) -> None:
    """Run the schedules and both UIs, until Ctrl-C."""
    from recsys.deployments import up

    up.up(config, model)


def _registry(config: Path | None, model: str | None) -> "Registry":
    from recsys.config import Config
    from recsys.tracking.registry import Registry

    return Registry(Config.load(config, model=model).model)


def _vet(version: "Registered") -> None:
    from recsys.gate.artifact import check_service
    from recsys.tracking.packaging import unpack

    if (finding := check_service(unpack(version.folder()))).fault:
        raise RecsysError(f"Version {version.number} cannot serve. {finding.text} Promote another version.")


def _show_status(found: dict[str, Any]) -> None:
    from rich.filesize import decimal

    from recsys.retraining.summary import COLUMNS

    facts = {"Model": found["model"]}
    if champion := found["champion"]:
        metrics = champion["metrics"]
        facts |= {
            "Champion": f"version {champion['version']}, {champion['age_days']:.1f} days old",
            "Data": f"{champion['source'] or 'the generated sample'} (fingerprint {champion['fingerprint'][:12]})",
            "Members": ", ".join(champion["members"]) or "none",
            "On its test": ", ".join(
                f"{name} {metrics[key]:.4f}" for key, (name, _) in COLUMNS.items() if key in metrics
            ),
            "Predecessor": champion["predecessor"] and f"version {champion['predecessor']}",
        }
    disk = found["disk_bytes"]
    largest = ", ".join(f"{name} {decimal(disk[name])}" for name in sorted(disk, key=disk.get, reverse=True)[:3])
    facts |= {
        "Challenger": found["challenger"] and f"version {found['challenger']}",
        "Hold": found["hold"] and f"{found['hold']}; `recsys promote VERSION` lifts the hold",
        "Disk": largest and f"{decimal(sum(disk.values()))} ({largest})",
    }
    show_table(["", ""], [[label, fact] for label, fact in facts.items() if fact])
    if found["runs"]:
        say()
        rows = [
            [run["started"][:16].replace("T", " "), str(run["version"] or ""), run["verdict"] or run["outcome"]]
            for run in found["runs"]
        ]
        show_table(["Run (UTC)", "Version", "Verdict"], rows)
    for problem in found["problems"]:
        say(problem, "yellow")
