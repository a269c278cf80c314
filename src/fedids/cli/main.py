"""The `fedids` command. Command modules import the heavy parts inside their functions, so that help is quick."""

import atexit
import gc
import logging
import os
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from fedids.cli import (
    calibrate,
    commands,
    compare,
    console,
    contracts,
    data,
    demo,
    detect,
    evaluate,
    fleet,
    flows,
    site,
    train,
    triage,
)
from fedids.cli.terminal import stderr
from fedids.errors import FedidsError
from fedids.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fedids {version('fedids')}")
        raise typer.Exit


@app.callback()
def fedids(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train one intrusion detector across many sites without moving their traffic, and run it."""


for command in (
    demo.demo,
    train.train,
    evaluate.evaluate,
    detect.detect,
    site.learn,
    site.devices,
    triage.incidents,
    triage.mark,
    triage.unmark,
    console.console,
    calibrate.calibrate,
    flows.flows,
    commands.commands,
    compare.compare,
    contracts.contracts,
):
    app.command()(command)
app.add_typer(data.app, name="data")
app.add_typer(fleet.app, name="fleet")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        stderr.print(prefix + printable(record.getMessage()))


def main() -> None:
    # Looking for garbage among the imports, as they load and again at the exit, takes a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # As NumPy loads, OpenBLAS starts a thread for each core. They gain nothing on small matrices, and spin when idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    log = logging.getLogger("fedids")
    log.setLevel(logging.INFO)
    log.handlers = [_Notes()]
    try:
        app()
    except (FedidsError, OSError) as error:
        stderr.print(f"Error: {printable(str(error))}")
        sys.exit(2)
