"""What the commands share: their options, and printing to the terminal.

Users' text stays text: no markup is read in it, and control characters are replaced.
"""

import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[-+]?[\d,.]*")


def option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


ConfigFile = Annotated[Path | None, option("--config", "FILE", "The config.  [default: ./recsys.toml]")]
Model = Annotated[str | None, option("--model", "NAME", "The name in the registry.  [default: recsys]")]
Version = Annotated[str, option("--version", "VERSION", "A number or an alias.  [default: champion]")]


def examples(*commands: str) -> str:
    """The examples that end a command's help. The backspace keeps Click from wrapping them."""
    return "\b\nExamples:\n" + "\n".join(f"  recsys {command}" for command in commands)


def say(message: str = "", style: str = "", error: bool = False) -> None:
    """Print a line in a Rich style, to standard error if it is an `error`."""
    Console(stderr=error, soft_wrap=True).print(_plain(message, style))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], strong: str | None = None) -> None:
    """Print a table, with numbers aligned right, and in bold the rows whose first cell is `strong`."""
    rows = list(rows)
    numeric = [all(_NUMBER.fullmatch(row[place]) for row in rows) for place in range(len(header))]
    columns = [
        Column(_plain(title), justify="right" if is_number else "left", overflow="fold")
        for title, is_number in zip(header, numeric, strict=True)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header))
    for row in rows:
        table.add_row(*map(_plain, row), style="bold" if row[0] == strong else None)
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def show_facts(facts: Mapping[str, str | None]) -> None:
    """Print labels and their values in two columns, leaving out the empty values."""
    show_table(["", ""], [[label, fact] for label, fact in facts.items() if fact])


def show_frame(frame: "pd.DataFrame") -> None:
    numbers = frame.select_dtypes("floating")
    cells = frame.assign(**{name: numbers[name].map("{:.3f}".format, na_action="ignore") for name in numbers})
    show_table(list(frame), cells.astype("str").fillna("").to_numpy().tolist())


@contextmanager
def progress(doing: str = "Starting") -> Iterator[None]:
    """Print the library's log as lines and, on a terminal, a clock under them that shows the run is alive."""
    console = Console(stderr=True, soft_wrap=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    clock = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4)
    task = clock.add_task(doing)

    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            line = _plain(record.getMessage(), "yellow" if record.levelno > logging.INFO else "dim")
            console.print(line)
            if not line.plain.startswith(" "):  # an indented line is a detail, and any other begins a step
                clock.update(task, description=line.plain.split()[0])

    logger = logging.getLogger("recsys")
    logger.setLevel(logging.INFO)
    handler = Lines()
    logger.addHandler(handler)
    try:
        with clock:
            yield
    finally:
        logger.removeHandler(handler)


def _plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub("\N{REPLACEMENT CHARACTER}", text), style)
