"""The certificate authority: it issues a kit to each party, and issues them all anew whenever the fleet changes.

Each issue has a root certificate of its own, whose key is never stored. So a kit connects only to kits of the same
issue: a removed site is refused without a revocation list, and no two parties can hold different rosters.
"""

import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nvflare.lighter.utils import Identity, generate_cert, generate_keys, serialize_cert, serialize_pri_key

from fedids.deploy.kit import ADMIN, AUTHORITY, CERTIFICATE, CONFIG, KEYS, ROSTER, SERVER, TLS_KEY, Kit, KitConfig
from fedids.errors import FedidsError, validating
from fedids.files import write_atomically
from fedids.privacy.keys import Issued, Roster, SiteKeys, add_site, issue_keys, remove_site

VALID = timedelta(days=365)
_CLOCK_ERROR = timedelta(days=1)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def create(out: Path, host: str, port: int, sites: Sequence[str], silence_s: float) -> Roster:
    """Write the kits of a new fleet into `out`."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FedidsError(f"{out} is not empty. Choose another --out; to change a fleet, use add, remove or renew.")
    if not _HOST.fullmatch(host) or host in ("0", "0.0.0.0"):
        raise FedidsError(f"{host!r} is not a host name or IPv4 address at which sites can reach the server.")
    _check_names(sites)
    with validating("The fleet cannot have these settings"):
        config = KitConfig(name=SERVER, host=host, port=port, silence_s=silence_s)
    return _issue(out, config, issue_keys(sites, paillier=True))


def add(kits: Path, name: str) -> Roster:
    """Admit a site. It gets the Paillier key in use, so it can join a run that is under way."""
    server = Kit.load(kits / SERVER, SERVER)
    _check_names([*server.roster.sites, name])
    return _issue(kits, server.config, add_site(_keys(server), name))


def remove(kits: Path, name: str) -> Roster:
    """Expel a site, and replace the Paillier key that it knows."""
    server = Kit.load(kits / SERVER, SERVER)
    roster, keys = remove_site(_keys(server), name)
    _check_names(roster.sites)
    return _issue(kits, server.config, (roster, keys))


def renew(kits: Path) -> Roster:
    """Replace every key and certificate."""
    server = Kit.load(kits / SERVER, SERVER)
    return _issue(kits, server.config, issue_keys(server.roster.sites, paillier=True))


def _check_names(sites: Sequence[str]) -> None:
    if not sites:
        raise FedidsError("A fleet needs at least one site.")
    taken = {SERVER, ADMIN}
    for name in sites:
        if not _NAME.fullmatch(name):
            raise FedidsError(f"{name!r} cannot name a site. Use up to 63 ASCII letters, digits, '-' and '_'.")
        if name.lower() in taken:  # on some file systems, folders cannot differ by case alone
            raise FedidsError(f"The fleet already has a party named {name!r}. Choose another name.")
        taken.add(name.lower())


def _keys(server: Kit) -> dict[str, SiteKeys]:
    files = {name: server.path.parent / name / KEYS for name in server.roster.sites}
    for file in files.values():
        if not file.exists():
            raise FedidsError(f"{file} is missing. Run `fedids fleet renew` first, which makes every kit again.")
    return {name: SiteKeys.load(file) for name, file in files.items()}


def _issue(out: Path, config: KitConfig, issued: Issued) -> Roster:
    roster, keys = issued
    now = datetime.now(UTC)
    period = {"not_valid_before": now - _CLOCK_ERROR, "not_valid_after": now + VALID}
    authority, (signer, public) = Identity(f"fedids-{secrets.token_hex(8)}"), generate_keys()
    root = generate_cert(authority, authority, signer, public, ca=True, **period)
    # The server's kit says who is in the fleet. It comes last, so that an interrupted change can be made again.
    for name in (*roster.sites, ADMIN, SERVER):
        folder, (private, public) = out / name, generate_keys()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        certificate = generate_cert(Identity(name), authority, signer, public, **period)
        write_atomically(folder / AUTHORITY, serialize_cert(root))
        write_atomically(folder / CERTIFICATE, serialize_cert(certificate))
        write_atomically(folder / TLS_KEY, serialize_pri_key(private), secret=True)
        write_atomically(folder / CONFIG, config.model_copy(update={"name": name}).model_dump_json(indent=2).encode())
        if name in keys:
            keys[name].save(folder / KEYS)
        roster.save(folder / ROSTER)
    return roster
