"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


ConfigFile = Annotated[Path | None, _option("--config", "FILE", "The config.  [default: ./recsys.toml]")]
Model = Annotated[str | None, _option("--model", "NAME", "The name in the registry.  [default: recsys]")]
Version = Annotated[str, _option("--version", "VERSION", "A number or an alias.  [default: champion]")]
Data = Annotated[str | None, typer.Argument(metavar="[DATA]", help="A file, folder, glob, URL or movielens:100k.")]
ItemFeatures = Annotated[str | None, _option("--item-features", "FILE", "A table whose first column is the item id.")]
UserFeatures = Annotated[str | None, _option("--user-features", "FILE", "A table whose first column is the user id.")]
History = Annotated[str | None, _option("--history", "FILE", "Events newer than the model, of known or new users.")]
Out = Annotated[str | None, _option("--out", "FILE", "A .csv or .parquet file. Without it, a short table is printed.")]
K = Annotated[int | None, _option("-k", "N", "The length of each list.  [default: 10]")]
Allow = Annotated[str | None, _option("--allow", "FILE", "List only the items in this table.")]
Deny = Annotated[str | None, _option("--deny", "FILE", "Never list these items, or these users' items.")]
Where = Annotated[list[str] | None, _option("--where", "COLUMN=VALUE", "List only items with this feature value.")]


def examples(*commands: str) -> str:
    """An epilog. The backspace keeps Click from wrapping it."""
    return "\b\nExamples:\n" + "\n".join(f"  recsys {command}" for command in commands)
