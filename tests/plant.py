"""A small plant as records, so that site files and their detectors can be tested without packets.

An HMI polls six PLCs and writes to five. A PC browses, and a lock keeps in touch with its cloud.
"""

from dataclasses import replace
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from wire import T0, flow_table

import fedids
from fedids.detection.learning import Learner
from fedids.sensor.analysis import Analysis, Knowledge
from fedids.site.habits import Habits
from fedids.traffic.flows import for_print
from fedids.traffic.order import EventOrder, in_batches
from fedids.traffic.records import CLAIM_COLUMNS, COMMAND_COLUMNS, NAME_COLUMNS, TUNNEL_COLUMNS, Records

GATEWAY, HMI, PC, LOCK, STRANGER = (f"10.0.0.{host}" for host in (1, 2, 50, 60, 66))
PLCS = [f"10.0.0.{host}" for host in range(11, 17)]
WEB, CLOUD, OUTSIDER = "198.51.100.10", "192.0.2.99", "203.0.113.7"
HOUR, DAY = 3600, 86_400
SERVED = {"protocol": "tcp", "src_flags": "SF", "dst_flags": "SF", "src_packets": 6, "dst_packets": 5}
SERVED |= {"src_ip_bytes": 400, "dst_ip_bytes": 500, "duration_s": 0.1}
REFUSED = {**SERVED, "src_flags": "S", "dst_flags": "R", "src_packets": 1, "dst_packets": 1}
UNANSWERED = {**REFUSED, "dst_flags": "", "dst_packets": 0, "dst_ip_bytes": 0}
MIDSTREAM = {**SERVED, "src_flags": "", "dst_flags": ""}
DATAGRAM = {"protocol": "udp", "src_flags": "", "dst_flags": "", "src_packets": 1, "dst_packets": 1}
PING = {**DATAGRAM, "protocol": "icmp", "src_port": 8}
OPERATIONS = {3: "read", 4: "read", 5: "write", 16: "write", 8: "control", 43: "diagnostic", 21: "program", 99: "other"}


def mac(address):
    return f"02:00:00:00:00:{int(address.rpartition('.')[2]):02x}"


def times(when):
    return np.atleast_1d(when).astype(float)


def flows(when, client, server, port, **changes):
    usual = {**SERVED, "src_ip": client, "dst_ip": server, "dst_port": port, **changes}
    rows = pl.DataFrame({"start": times(when) + T0}).join(flow_table(usual).drop("start"), how="cross")
    return Records(rows)


def _table(columns, when, *values):
    return pl.DataFrame([(time + T0, *values) for time in times(when)], columns, orient="row")


def commands(when, client, server, function):
    """Modbus requests, each on a connection of its own."""
    sent = _table(COMMAND_COLUMNS, when, client, 40000, server, 502, "modbus", function, OPERATIONS[function])
    return replace(flows(when, client, server, 502), commands=sent)


def claims(when, sender, address, via="arp-reply", peer=HMI, named=None):
    return Records(claims=_table(CLAIM_COLUMNS, when, sender, address, via, peer, named))


def names(when, address, name):
    return Records(names=_table(NAME_COLUMNS, when, address, name, "dns"))


def tunnels(when, source, target, kind):
    return Records(tunnels=_table(TUNNEL_COLUMNS, when, source, target, kind))


def routine(start=0, hours=1, *, without=()):
    """What the plant always does, but for the devices that it goes `without`."""

    def every(seconds):
        return np.arange(start, start + hours * HOUR, seconds)

    parts = [commands(every(30) + number, HMI, plc, 3) for number, plc in enumerate(PLCS) if plc not in without]
    parts += [commands(every(900) + 9, HMI, plc, 5) for plc in PLCS[:5] if plc not in without]
    talks = {PC: (WEB, 443, 240), LOCK: (CLOUD, 8883, 120)}
    for device, (peer, port, seconds) in talks.items():
        if device not in without:
            parts += [flows(every(seconds), device, peer, port), flows(every(600), device, GATEWAY, 53, **DATAGRAM)]
            parts.append(claims(start, mac(device), device, "dhcp"))
    parts += [claims(every(300), mac(own), own, "arp-request") for own in (GATEWAY, HMI, *PLCS) if own not in without]
    parts += [claims(every(240), mac(GATEWAY), WEB, "frame"), names(start, CLOUD, "lock.example")]
    return Records.concat(parts)


def ordered(*parts):
    order = EventOrder()
    return Records.concat([order.push(Records.concat(parts)), order.flush()])


def saved(path, *parts):
    for_print(ordered(*parts).flows).write_csv(path)
    return path


def learned(*parts, habits=None):
    return Learner().add(habits or Habits("plant"), ordered(*parts))


@cache
def habits():
    return learned(routine())


@cache
def model():
    with TemporaryDirectory() as folder:
        return fedids.train({"plant": ordered(routine()).flows}, folder, label="none", workers=1).detector.model


def reports(*parts, site=None, common=(), batch=10**6, rules=()):
    fleet = replace(model(), rule=replace(model().rule, common=dict.fromkeys(common, 2)))
    analysis, knowledge = Analysis(), Knowledge(fleet, site or habits(), list(rules))
    return [*(analysis.add(part, knowledge) for part in in_batches(ordered(*parts), batch)), analysis.flush()]


def alerts(*parts, **options):
    return [incident for report in reports(*parts, **options) for incident in report.incidents]


def outcome(*parts, **options):
    """What is made of something that happens during the next day's routine: (kind, host) of incidents and changes."""
    made = reports(routine(DAY), *(later(part) for part in parts), **options)
    incidents = [(own.kind, own.host) for report in made for own in report.incidents if own.status == "closed"]
    return incidents, [(change.kind, change.subject) for report in made for change in report.changes]


def later(records):
    return records.map(lambda table: table.with_columns(pl.col("^(start|time)$") + DAY))
