"""A site file with 100,000 incidents, 5,000 devices and 10,000 changes, for timing triage."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from fedids.detection.findings import Finding
from fedids.incidents.incident import Tally
from fedids.site import file
from fedids.site.database import writing
from fedids.triage import changes, recording
from fedids.triage.evidence import Evidence

INCIDENTS, DEVICES, CHANGES = 100_000, 5_000, 10_000
HISTORIAN, BROKER, RECORDER, GATEWAY = (f"10.0.0.{host}" for host in range(1, 5))


def cell_talks(cell):
    """The conversations of a production cell of 100 devices, which has a subnet of its own."""
    hosts = [f"10.1.{cell}.{host}" for host in range(1, 101)]
    hmis, plcs, meters, cameras, pcs = np.split(hosts, [2, 42, 82, 92])
    protocol = ("tcp/502", "tcp/102", "tcp/44818")[cell % 3]
    yield from ((client, plc, protocol) for client in (*hmis, HISTORIAN) for plc in plcs)
    yield from ((meter, BROKER, "tcp/1883") for meter in meters)
    yield from ((RECORDER, camera, "tcp/554") for camera in cameras)
    yield from ((pc, "internet", "tcp/443") for pc in pcs)
    yield from ((pcs[0], hmi, "tcp/3389") for hmi in hmis)
    yield from ((host, GATEWAY, service) for host in hosts for service in ("udp/53", "udp/123"))


def add_devices(site, count, when):
    talks = [tuple(map(str, talk)) for cell in range(count // 100) for talk in cell_talks(cell)]
    talks = pl.DataFrame(talks, ["client", "server", "service"], orient="row")
    talks = talks.with_columns(answered=1, connections=1440, first=when, last=when)
    ips = pl.concat([talks["client"], talks["server"]]).unique().sort().to_frame("ip").remove(ip="internet")
    macs = pl.Series([f"02:00:00:00:{number >> 8:02x}:{number & 255:02x}" for number in range(ips.height)])
    rows = ips.with_columns(device="ip", mac=macs, via=pl.lit("arp-reply"), first=when, last=when)
    reads = talks.filter(service="tcp/502")
    reads = reads.with_columns(protocol=pl.lit("modbus"), operation=pl.lit("read"), function=3)
    file.update(site, lambda habits: habits.extended(addresses=rows, macs=rows, conversations=talks, commands=reads))
    return ips["ip"].to_list()


def add_incidents(site, examples, hosts, count, random):
    """Copies of real incidents, each between two other hosts and a minute before the last."""
    evidence = recording.condensed(
        Evidence().map(lambda rows: rows.drop("host", "began").with_columns(incident=pl.lit("")))
    )
    incidents = []
    for number, (host, peer) in enumerate(np.array(hosts)[random.integers(len(hosts), size=(count, 2))].tolist()):
        example, earlier = examples[number % len(examples)], timedelta(minutes=number + 180)
        changed = {"host": host, "title": example.title.replace(example.host, host), "peers": Tally(1, True, {peer: 9})}
        times = {"first": example.first - earlier, "last": example.last - earlier}
        incidents.append(replace(example, id=random.bytes(6).hex(), **changed, **times))
    with writing(site, None) as database:
        recording.record(database, incidents, evidence)


def add_changes(site, hosts, count, when, random):
    pairs = np.array(hosts)[random.integers(len(hosts), size=(count, 2))].tolist()
    found = (Finding(None, when, "new-conversation", *pair, when, when, *pair, service="tcp/502") for pair in pairs)
    with writing(site, None) as database:
        changes.record(database, {f"{own.subject} {own.peer}": own for own in found})


def enlarge(site, examples):
    """Add made-up devices, incidents and changes to a site file that holds these real incidents."""
    random, when = np.random.default_rng(0), examples[0].first.timestamp()
    hosts = add_devices(site, DEVICES, when)
    add_incidents(site, examples, hosts, INCIDENTS - len(examples), random)
    add_changes(site, hosts, CHANGES, when, random)
