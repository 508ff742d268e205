"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


ConfigFile = Annotated[Path | None, option("--config", "FILE", "The config.  [default: ./recsys.toml]")]
Model = Annotated[str | None, option("--model", "NAME", "The name in the registry.  [default: recsys]")]
Version = Annotated[str, option("--version", "VERSION", "A number or an alias.  [default: champion]")]
Data = Annotated[str | None, typer.Argument(metavar="[DATA]", help="A file, folder, glob, URL or movielens:100k.")]
ItemFeatures = Annotated[str | None, option("--item-features", "FILE", "A table whose first column is the item id.")]
UserFeatures = Annotated[str | None, option("--user-features", "FILE", "A table whose first column is the user id.")]


def examples(*commands: str) -> str:
    """The examples that end a command's help. The backspace keeps Click from wrapping them."""
    return "\b\nExamples:\n" + "\n".join(f"  recsys {command}" for command in commands)
