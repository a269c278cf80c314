"""`fedids console`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedids.cli.terminal import say, stdout
from fedids.errors import needs_extra
from fedids.text import some


def console(
    sites: Annotated[list[Path], Argument(metavar="SITE...", help="Site files, kits or runs' folders.")],
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port on 127.0.0.1; 0 for any.")] = 8765,
    proxy: Annotated[
        str | None, Option(metavar="URL", help="The address at which a reverse proxy offers the console.")
    ] = None,
) -> None:
    """Review incidents, changes and devices in a browser."""
    with needs_extra("console"):
        from fedids.console.server import Console

    server = Console(sites, port, proxy)
    names = some((site.name for site in server.sites.values()), 8)
    say(f"The console for {names} is running. Keep this link to yourself, since it signs you in:")
    for link in server.links:
        stdout.print(f"  {link}", style="bold")
    stdout.print("Ctrl-C stops it.")
    server.run()
