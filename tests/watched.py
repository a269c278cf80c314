"""The small plant, as a site file in which a sensor has recorded incidents and changes."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import plant
from plant import DAY, HMI, PC, PLCS, STRANGER, claims, commands, flows, later, mac, names, routine

import fedids
from fedids.sensor.sensor import Sensor
from fedids.site import file
from fedids.site.database import writing
from fedids.triage import queue, status

HOSTILE = "</title></textarea></svg>\"'><img src=x onerror=alert(1)>{{7*7}}"
VISITORS = ["10.0.0.70", "10.0.0.71", "10.0.0.72"]


def make(folder):
    """A kit in which a stranger opened Modbus, the HMI programmed a PLC, and a PC with a hostile name read one."""
    folder.mkdir(parents=True, exist_ok=True)
    fedids.Detector(plant.model()).save(folder / "model.onnx")
    habits = plant.learned(names(5, PC, HOSTILE + "\u202e" + "W" * 150), habits=plant.habits())
    file.update(folder / "site.db", lambda _: habits)
    visits = (claims(50, mac(visitor), visitor, "dhcp") for visitor in VISITORS)
    attacks = flows(100, STRANGER, PLCS[0], 502), commands(200, HMI, PLCS[1], 21), commands(300, PC, PLCS[2], 3)
    detect(folder, *visits, *attacks)
    return folder / "site.db"


def detect(folder, *parts):
    sensor = Sensor(folder)
    sensor.analyse(plant.ordered(routine(DAY, 0.1), *map(later, parts)), is_live=False)
    sensor.account_for(sensor.analysis.flush())


def entry_of(site, host):
    [entry] = (entry for entry in queue.search(site) if entry.incident.host == host)
    return entry


def report(site, age_s=0, **changed):
    """What a live sensor says of itself."""
    time = datetime.now(UTC) - timedelta(seconds=age_s)
    minutes = [{"flows": 100 + minute, "flagged": minute % 3} for minute in range(40)]
    counts, model = {"flows": 4780, "flagged": 39}, str(site.with_name("model.onnx"))
    said = status.SensorStatus("eth0", time, time, False, counts, minutes, [], model, "ab" * 32, 60.0, 0.01, None)
    with writing(site, None) as database:
        status.record(database, replace(said, **changed))
