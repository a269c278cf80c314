"""`fedids fleet init`, `add`, `remove` and `renew`: the commands of the certificate authority."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedids.cli.terminal import say
from fedids.errors import needs_extra

Kits = Annotated[Path, Argument(metavar="KITS", help="The folder that `init` made.")]
SiteName = Annotated[str, Argument(metavar="SITE")]

_HAND_OUT = "Copy each kit in {} over the old one on its machine; a running server or site picks it up by itself."


def init(
    server: Annotated[str, Option(metavar="HOST", help="The name or address at which sites reach the server.")],
    sites: Annotated[str, Option(metavar="A,B,C", help="The sites' names.")],
    out: Annotated[Path, Option(metavar="KITS", help="The folder to write the kits to.")],
    port: Annotated[int, Option(metavar="N", help="The server's one TCP port.")] = 8002,
    silence: Annotated[
        float, Option(metavar="SECONDS", help="How long a party may be silent and count as there.")
    ] = 30,
) -> None:
    """Make a kit for the server, the admin and each site. Run this on a machine other than the server."""
    with needs_extra("flare"):
        from fedids.deploy import authority

    host, colon, given_port = server.rpartition(":")
    if colon and given_port.isdecimal() and ":" not in host:
        server, port = host, int(given_port)
    roster = authority.create(out, server, port, [name.strip() for name in sites.split(",") if name.strip()], silence)
    say(f"Kits for the server at {server}:{port}, the admin and {len(roster.sites)} sites are in {out}.")
    say("Give each party its own kit and no other. Keep this folder off the server: it holds every site's keys.")
    if len(roster.sites) < 3:
        say(f"A total of so few sites hides little: each site and `train` will need --min-sites {len(roster.sites)}.")


def add(kits: Kits, site: SiteName) -> None:
    """Admit a site, and issue every kit anew."""
    with needs_extra("flare"):
        from fedids.deploy import authority

    authority.add(kits, site)
    say(f"{site} is added. {_HAND_OUT.format(kits)}")


def remove(kits: Kits, site: SiteName) -> None:
    """Expel a site, and issue the other kits anew with another Paillier key."""
    with needs_extra("flare"):
        from fedids.deploy import authority

    authority.remove(kits, site)
    say(f"{site} is refused once the server has its new kit. {_HAND_OUT.format(kits)}")


def renew(kits: Kits) -> None:
    """Replace every key and certificate."""
    with needs_extra("flare"):
        from fedids.deploy import authority

    authority.renew(kits)
    say(f"The keys are new, and the certificates last {authority.VALID.days} days. {_HAND_OUT.format(kits)}")
