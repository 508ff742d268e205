"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""

import gc
import os
import sys

import typer

from recsys.cli import operating, scoring, training
from recsys.cli.terminal import examples, say
from recsys.system.failures import error_message
from recsys.system.home import bypass_proxy

app = typer.Typer(
    help="A recommender that retrains itself.",
    epilog=examples(
        "retrain                      # try it on a generated sample",
        "retrain ratings.csv          # train, blend and register a champion",
        "recommend --out lists.csv    # ten items for every user",
        "init ratings.csv             # write a config with a nightly schedule",
        "up                           # run that schedule, with both UIs",
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in (training.commands, scoring.commands, operating.commands):
    app.add_typer(commands)


def main() -> None:
    """Run a command. A failure is one line and exit status 1, or a traceback if RECSYS_DEBUG is set."""
    gc.set_threshold(200_000)  # by default, the collector takes a fifth of the time that our libraries need to load
    bypass_proxy()
    try:
        app()
    except Exception as error:
        if os.environ.get("RECSYS_DEBUG"):
            raise
        say(f"Error: {error_message(error)}", error=True)
        sys.exit(1)
    finally:
        gc.freeze()  # or it would take as long again at exit
