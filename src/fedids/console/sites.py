"""The sites that a console has open."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Literal

from fedids.console.inventory import Inventory, LatestInventory
from fedids.console.models import ModelFile, models_of
from fedids.files import File
from fedids.incidents.gravity import Severity
from fedids.sensor.health import REPORT_S
from fedids.site.file import site_files, site_path
from fedids.site.inventory import Device
from fedids.triage import changes, devices, queue, status
from fedids.triage.devices import Note
from fedids.triage.queue import Verdict
from fedids.triage.status import SensorStatus

SensorState = Literal["running", "stopped", "lost"]
_LONGEST_NAME = 40
_LOST_AFTER_S = 3 * REPORT_S


@dataclass(frozen=True)
class Site:
    """An open site file.

    `key` stands for it in URLs. Each request gets a copy of its own, which reads each thing once.
    """

    key: str
    name: str
    path: Path
    latest: LatestInventory

    @cached_property
    def inventory(self) -> Inventory:
        return self.latest.get()

    @cached_property
    def notes(self) -> dict[str, Note]:
        return devices.notes(self.path)

    @cached_property
    def counts(self) -> Counter[tuple[Verdict, Severity]]:
        return Counter(queue.counts(self.path))

    @cached_property
    def unreviewed_by_device(self) -> Counter[str]:
        by_device = Counter[str]()
        for host, number in queue.unreviewed_by_host(self.path).items():
            by_device[self.inventory.device_at(host)] += number
        return by_device

    @cached_property
    def pending_changes(self) -> int:
        return changes.count(self.path)

    @cached_property
    def sensors(self) -> list[SensorStatus]:
        return status.sensors(self.path)

    @cached_property
    def models(self) -> list[ModelFile]:
        return models_of(self.path, self.sensors)

    @property
    def trouble(self) -> str:
        """What is wrong with the site's sensors or its model, in a few words, or else nothing."""
        lost = [sensor for sensor in self.sensors if state_of(sensor) == "lost"]
        if any(all(other.started <= sensor.time for other in self.sensors) for sensor in lost):  # and not replaced
            return "A sensor has stopped reporting"
        if any(sensor.warnings and state_of(sensor) == "running" for sensor in self.sensors):
            return "A sensor has a warning"
        return "A new model was refused" if any(model.held_back for model in self.models) else ""

    @property
    def is_watched(self) -> bool:
        return any(state_of(sensor) == "running" for sensor in self.sensors)

    def incidents(self, verdict: Verdict | None = None, severity: Severity | None = None) -> int:
        return sum(n for (its, level), n in self.counts.items() if verdict in (None, its) and severity in (None, level))

    def device_at(self, address: str) -> Device | None:
        """None if it was not learned."""
        return self.inventory.devices.get(self.inventory.device_at(address))

    def note(self, address: str) -> Note:
        return self.notes.get(self.inventory.device_at(address), Note())

    def name_of(self, address: str) -> str:
        """The user's name for a device, or else one from traffic, which may be a lie: show it only with the address."""
        device = self.device_at(address)
        return self.note(address).name or (device.names[0][:_LONGEST_NAME] if device and device.names else "")

    def addresses_of(self, address: str) -> list[str]:
        """All of those of the device that has this one."""
        device = self.device_at(address)
        return device.addresses if device else [address]

    def address_of(self, device: str) -> str:
        return self.inventory.habits.address_of.get(device, device)


def open_sites(given: Iterable[File]) -> dict[str, Site]:
    """By their keys. Each is given as a site file, a kit, or a run's folder with any number of sites."""
    paths = (path for own in map(Path, given) for path in (own.is_dir() and site_files(own)) or [site_path(own)])
    sites: dict[str, Site] = {}
    for path in {path.resolve(): path for path in paths}.values():
        latest = LatestInventory(path)
        own = latest.get().habits.name
        names = (own if number == 1 else f"{own} {number}" for number in count(1))
        name = next(name for name in names if _key(name) not in sites)
        sites[_key(name)] = Site(_key(name), name, path.absolute(), latest)
    return sites


def state_of(sensor: SensorStatus) -> SensorState:
    if sensor.has_stopped:
        return "stopped"
    return "lost" if (datetime.now(UTC) - sensor.time).total_seconds() > _LOST_AFTER_S else "running"


def _key(name: str) -> str:
    return re.sub(r"[^\w-]", "-", name) or "site"
