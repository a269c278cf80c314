"""An incident of every kind at the small plant, and a site file that records them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import plant
import polars as pl
from plant import (
    DAY,
    HMI,
    HOUR,
    LOCK,
    OUTSIDER,
    PC,
    PLCS,
    REFUSED,
    STRANGER,
    UNANSWERED,
    WEB,
    claims,
    commands,
    flows,
    mac,
)

import fedids
from fedids.detection.learning import Learner
from fedids.sensor.sensor import Sensor, closed
from fedids.site import file
from fedids.site.suspects import Suspects
from fedids.traffic.order import in_batches
from fedids.traffic.records import Records

HEAVY = {"src_packets": 9000, "src_ip_bytes": 12_000_000, "duration_s": 20.0}
ELSEWHERE = "198.18.7.7"


def scan(source, target, ports):
    return Records.concat(
        flows(100 + number / 10, source, target, port, **REFUSED) for number, port in enumerate(ports)
    )


def flood(target, port, count=300):
    syns = flows(200 + np.arange(count) * 30 / count, OUTSIDER, target, port, **UNANSWERED).flows
    number = pl.int_range(pl.len())
    return Records(syns.with_columns(src_ip=pl.format("198.19.{}.{}", number % 200, number // 200 + 1)))


def guessing(source, target, port, **more):
    return flows(np.arange(1500, 1545, 0.5), source, target, port, src_packets=90, src_ip_bytes=45_000, **more)


EVENTS = {
    "new-device": (flows([400, 500], STRANGER, PLCS[0], 502), flows(900, STRANGER, PLCS[0], 22)),
    "new-conversation": (flows(400, PC, HMI, 22), flows(900, PC, PLCS[0], 22)),
    "tunnel": (plant.tunnels(400, PC, OUTSIDER, "gre"), plant.tunnels(900, PC, ELSEWHERE, "gre")),
    "internet": (flows(800, HMI, OUTSIDER, 443), flows(900, HMI, ELSEWHERE, 443)),
    "command": (commands([600, 700], HMI, PLCS[1], 16), commands(900, HMI, PLCS[2], 16)),
    "spoofing": (claims([1000, 1100], mac(PC), PLCS[3]), claims(1200, mac(PC), PLCS[4])),
    "arp-flood": (
        claims(np.arange(301, 331, 0.1), mac(PC), PC, "arp-request"),
        claims(np.arange(901, 931, 0.01), mac(PC), PC, "arp-request"),
    ),
    "beacon": (flows(np.arange(900, 2900, 40), PC, OUTSIDER, 443), flows(np.arange(905, 2900, 40), PC, ELSEWHERE, 443)),
    "upload": (flows(400, PC, WEB, 443, **HEAVY), flows(900, PC, ELSEWHERE, 443, **HEAVY)),
    "rate": (flows(np.arange(610, 1190, 4), PC, WEB, 443), flows(np.arange(1810, 2390, 0.2), PC, WEB, 443)),
    "sweep": (
        Records.concat(flows(300 * number, PC, f"10.0.0.{number + 100}", 80, **UNANSWERED) for number in range(6)),
        Records.concat(flows(300 * number + 9, PC, f"10.0.0.{number + 100}", 81, **UNANSWERED) for number in range(6)),
    ),
    "silence": (PLCS[5], commands(1, PLCS[5], PLCS[0], 16)),
    "scan": (scan(PC, LOCK, range(1, 90)), guessing(PC, LOCK, 80)),
    "flood": (flood(LOCK, 80), flood(LOCK, 81)),
    "anomaly": (guessing(PC, LOCK, 5683, protocol="udp"), guessing(PC, HMI, 5683, protocol="udp")),
}
"""What raises an incident of each kind, or the device that goes silent, and another attack by the same host."""


def day(number, *events):
    """An hour of that day's routine, with these events."""
    silent = [event for event in events if isinstance(event, str)]
    shift = pl.col("^(start|time)$") + number * DAY
    parts = [event.map(lambda rows: rows.with_columns(shift)) for event in events if not isinstance(event, str)]
    start = number * DAY
    return plant.ordered(plant.routine(start, 0.25), plant.routine(start + HOUR / 4, 0.75, without=silent), *parts)


@dataclass(frozen=True)
class Site:
    """A kit's folder, with the plant's model and habits."""

    folder: Path

    @classmethod
    def make(cls, folder):
        fedids.Detector(plant.model()).save(folder / "model.onnx")
        file.update(folder / "site.db", lambda _: plant.habits())
        return cls(folder)

    @property
    def path(self):
        return self.folder / "site.db"

    def reports(self, records, batch=10**6):
        sensor = Sensor(self.folder)
        reports = [sensor.analyse(part, is_live=False) for part in in_batches(records, batch)]
        return [*reports, sensor.account_for(sensor.analysis.flush())]

    def detect(self, records, batch=10**6):
        return closed(self.reports(records, batch))

    def learn(self, records):
        return file.update(self.path, lambda habits: Learner(suspects=Suspects.load(self.path)).add(habits, records))

    def mark(self, incidents, verdict, **more):
        for incident in incidents:
            fedids.mark(self.path, incident.id, verdict, **more)
