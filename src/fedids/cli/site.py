"""`fedids learn` and `fedids devices`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedids import api
from fedids.cli import options
from fedids.cli.terminal import say, stdout
from fedids.text import printable, some

Site = Annotated[Path, Argument(metavar="SITE", help="A site file, a kit, or a run's folder with one site.")]
_SHOWN = 8


def learn(
    site: Site,
    inputs: Annotated[
        list[Path] | None, Argument(metavar="INPUT...", help="Normal traffic. With none, an empty site file is made.")
    ] = None,
    exclude: options.Exclude = None,
    local: Annotated[
        list[str] | None,
        Option(metavar="NETWORK", help="A local network, in place of those inferred; may be repeated."),
    ] = None,
) -> None:
    """Make a site file from a site's normal traffic, or add to one. Nothing is sent anywhere."""
    habits = api.learn(site, *inputs or [], exclude=exclude, local=local or ())
    talks, commands = (habits[table].height for table in ("conversations", "commands"))
    say(
        f"Site {habits.name} knows {len(habits.devices):,} devices, {talks:,} conversations and {commands:,} "
        f"commands, from {habits.hours:,.1f} hours of traffic. "
        f"Its local networks are {some(habits.networks, _SHOWN)}."
    )


def devices(site: Site, as_json: options.AsJson = False) -> None:
    """List a site's devices: their addresses, names, roles, services and peers."""
    found = api.devices(site)
    if as_json:
        print(json.dumps([asdict(device) for device in found], indent=2, default=lambda time: time.isoformat()))
        return
    for device in found:
        importance = "" if device.importance == "normal" else f"{device.importance} importance"
        heading = device.address, device.role, device.given_name, importance
        stdout.print(printable("  ".join(filter(None, heading))), style="bold")
        lines = {
            "names": device.names,
            "also": [address for address in device.addresses if address != device.address],
            "MAC": device.macs,
            "serves": device.services,
            "uses": device.uses,
            "sends": device.commands,
            "peers": device.peers,
        }
        for name, values in lines.items():
            if values:
                say(f"  {name:<7} {some(values, _SHOWN)}")
    stdout.print(f"{len(found):,} devices.")
