"""`fedids data`: the public data sets that can be named in place of a file."""

from typing import Annotated

import typer

from fedids.cli.terminal import progress_bar, say, stdout
from fedids.text import printable

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="List and download the known data sets.")


@app.command("list")
def list_sets() -> None:
    """Show the known data sets, their credit, and where they are on this machine."""
    from fedids.data.fetch import whereabouts
    from fedids.data.known import KNOWN

    for known in KNOWN.values():
        rows = " + ".join(f"{file.rows:,}" for file in known.files)
        stdout.print(
            f"{known.name}: {rows} rows, {len(known.features)} features, {len(known.schema().classes)} classes"
        )
        stdout.print(f"  {known.credit}")
        stdout.print(f"  {printable(whereabouts(known))}")


@app.command()
def fetch(names: Annotated[list[str], typer.Argument(metavar="NAME...", help="As `fedids data list` shows.")]) -> None:
    """Download known data sets that are not here yet, check their hashes, and print their paths."""
    from fedids.data.fetch import locate
    from fedids.data.known import named

    for known in [named(name) for name in names]:
        with progress_bar() as progress:
            paths = locate(known, progress)
        for path in filter(None, paths):
            say(str(path))
