"""What a user says of a device: a name, and an importance that raises the severity of its incidents."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Literal, get_args

from fedids.errors import FedidsError
from fedids.incidents.gravity import HIGH, SEVERITIES
from fedids.incidents.incident import Incident
from fedids.site import file
from fedids.site.database import Database, reading, writing
from fedids.site.inventory import Device, devices_of
from fedids.text import listed, stored_text

Importance = Literal["normal", "high", "critical"]
"""Each raises severity by one level more than the one before."""
IMPORTANCES: tuple[Importance, ...] = get_args(Importance)
LONGEST_NAME = 100

_ADDRESSES = """
    SELECT device AS address, importance FROM device_notes WHERE device NOT IN (SELECT ip FROM addresses)
    UNION SELECT ip, importance FROM addresses JOIN device_notes USING (device)"""


@dataclass(frozen=True)
class Note:
    """What a user has said of one device."""

    name: str = ""
    importance: Importance = "normal"


def notes(path: Path) -> dict[str, Note]:
    """By device, as the habits name it."""
    with reading(path) as database:
        rows = database.execute("SELECT device, name, importance FROM device_notes")
        return {device: Note(name, IMPORTANCES[importance]) for device, name, importance in rows}


def inventory(path: Path) -> list[Device]:
    """The devices that the site has learned or the user has accepted, with what the user says of each."""
    habits, noted = file.load_to_show(path), notes(path)
    own = ((device, noted.get(habits.device_at[device.address], Note())) for device in devices_of(habits))
    return [replace(device, given_name=note.name, importance=note.importance) for device, note in own]


def set_note(path: Path, address: str, *, name: str | None = None, importance: Importance | None = None) -> Note:
    """Change the name, the importance or both of the device with this address or MAC. It need not have been learned."""
    if importance not in (None, *IMPORTANCES):
        raise FedidsError(f"A device's importance is one of {listed(IMPORTANCES)}.")
    name = None if name is None else stored_text(name, "A device's name", LONGEST_NAME)
    address = _spelt(address)
    with writing(path, "verdicts") as database:
        [device] = database.execute("SELECT device FROM addresses WHERE ip = ?", [address]).fetchone() or [address]
        database.execute("INSERT OR IGNORE INTO device_notes VALUES (?, '', 0)", [device])
        name, level = database.execute(
            "UPDATE device_notes SET name = coalesce(?, name), importance = coalesce(?, importance) WHERE device = ? "
            "RETURNING name, importance",
            (name, importance and IMPORTANCES.index(importance), device),
        ).fetchone()
        database.execute("DELETE FROM device_notes WHERE name = '' AND importance = 0")
        if importance:
            own = "address = ?1 OR address IN (SELECT ip FROM addresses WHERE device = ?1)"
            rate_incidents(database, f"SELECT incident FROM hosts WHERE {own}", device)
    return Note(name or "", IMPORTANCES[level])


def importances(database: Database) -> dict[str, int]:
    """By how many levels each address raises severity."""
    return {address: levels for address, levels in database.execute(_ADDRESSES) if levels}


def rate_incidents(database: Database, ids: str, value: str) -> None:
    """Set the severity of the incidents whose `ids` a query gives, by the most important device in each."""
    database.execute(
        f"""WITH important AS MATERIALIZED ({_ADDRESSES})
        UPDATE incidents SET severity = min({HIGH}, found_severity + (
            SELECT coalesce(max(importance), 0) FROM hosts JOIN important USING (address) WHERE incident = id))
        WHERE id IN ({ids})""",
        [value],
    )


def hosts_of(incident: Incident) -> set[str]:
    """Its host and its chief peers."""
    return {incident.host, *incident.peers.top}


def raised(incident: Incident, levels: Mapping[str, int]) -> Incident:
    """The incident with its severity raised by the importance of its devices, given in `levels` by address."""
    most = max(levels.get(host, 0) for host in hosts_of(incident))
    severity = SEVERITIES[min(HIGH, SEVERITIES.index(incident.severity) + most)]
    return replace(incident, severity=severity) if most else incident


def _spelt(address: str) -> str:
    with suppress(ValueError):
        return str(ip_address(address.strip()))
    if not re.fullmatch(r"([0-9a-f]{2}:){5}[0-9a-f]{2}", mac := address.strip().lower()):
        raise FedidsError(f"{listed([address])} is neither an IP address nor a MAC.")
    return mac
