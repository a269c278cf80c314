"""An attack that one site confirms, and what the next run does with it at the six sites that never met it.

    python benchmarks/confirmed.py

The fleet is that of sites.py. The first half of a recorded attack's flows is laid over one site's other normal traffic,
as if its busiest device had sent them. Each incident of that device that involves the attack's peers is confirmed, and
the fleet trains again. The second half is laid over each other site's normal traffic in the same way.
"""

import logging
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

import polars as pl
from measure import show
from sites import LEARN, SCRATCH, SITES, trained

import fedids
from fedids.data.inputs import read_records
from fedids.sensor.sensor import Sensor
from fedids.sensor.trial import objections
from fedids.site.networks import LOCAL, PRIVATE, zones
from fedids.traffic.order import EventOrder, in_batches, split_at, time_span
from fedids.traffic.records import Records

CONFIRMING, CLASS = "home", "confirmed"
OTHERS = [site for site in LEARN if site != CONFIRMING]
LEAD_S, LONGEST_S = 120, 4 * 3600
IS_CONTROL = pl.col("label").str.contains("C&C")
ATTACKS = {
    "nmap SYN scan": ("pcap-attack/nmap-tcp_syn_scan.pcap", pl.col("src_ip") == "192.168.1.10"),
    "SSH guessing": ("pcap-attack/ssh-bruteforce.pcap", pl.col("src_ip") == "147.32.80.40"),
    "Mirai's control channel": ("iot23/34-1-mirai.conn.log.labeled.gz", IS_CONTROL),
    "Hakai's control channel": ("iot23/8-1-hakai.pipe.csv.gz", IS_CONTROL),
    "HTTP beacon": ("sites/office/attack/beacon.conn.log.gz", pl.col("dst_ip") == "68.183.138.51"),
    "S7 writes": ("sites/s7-line/attack/single-writes.pcap.gz", pl.col("src_ip") == "10.10.10.66"),
}


@cache
def normal(site):
    return Records.concat(read_records(SITES / site / "normal"))


@cache
def learned(site):
    return fedids.read(LEARN[site])


def busiest(site, column, other_than=None):
    addresses = learned(site)[column]
    is_usable = (
        (zones(addresses, PRIVATE) == LOCAL) & ~addresses.str.contains(r":|\.255$") & addresses.ne_missing(other_than)
    )
    return addresses.filter(is_usable).mode().sort().first() or "192.168.10.250"


def laid_over(site, attack):
    """The site's traffic with up to four hours of the attack, its sender, its flows and when it begins."""
    sender, begins = busiest(site, "src_ip"), time_span(normal(site))[0] + LEAD_S
    is_inside = zones(attack["dst_ip"], PRIVATE) == LOCAL
    moved = attack.with_columns(
        pl.col("start") - pl.col("start").min() + begins,
        src_ip=pl.lit(sender),
        dst_ip=pl.when(is_inside).then(pl.lit(busiest(site, "dst_ip", sender))).otherwise("dst_ip"),
        label=pl.lit("attack"),
    ).filter(pl.col("start") < begins + LONGEST_S)
    around, order = split_at(normal(site), moved["start"].max() + LEAD_S)[0], EventOrder()
    both = replace(around, flows=pl.concat([around.flows, moved]))
    return Records.concat([order.push(both), order.flush()]), sender, moved, begins


def watched(run, site, records, *, record=False):
    """The alerts, and the flows with their verdicts."""
    sensor = Sensor(run, site=site, record=record)
    reports = [sensor.analyse(batch, is_live=False) for batch in in_batches(records, 25_000)]
    flows = pl.concat(report.flows for report in reports)
    reports.append(sensor.counted(sensor.analysis.flush()))
    return [incident for report in reports for incident in report.incidents], flows


def met(run, site, attack, *, record=False):
    """The attack's alerts, how long the first took, and the share of its flows that were flagged."""
    records, sender, moved, begins = laid_over(site, attack)
    alerts, flows = watched(run, site, records, record=record)
    peers = set(moved["dst_ip"])
    own = [alert for alert in alerts if alert.host in {sender, *peers} and {sender, *peers} & set(alert.peers.top)]
    own = [alert for alert in own if alert.last.timestamp() >= begins]
    delay_s = max(own[0].reported.timestamp() - begins, 0) if own else None
    return own, delay_s, (flows.filter(label="attack")["verdict"] == "attack").mean()


def after_confirming(attack):
    """The next run, and how many flows the confirmed incidents gave it as labels."""
    first = shutil.copytree(trained(), Path(SCRATCH.name, "first"), dirs_exist_ok=True)
    incidents = {alert.id for alert in met(first, CONFIRMING, attack, record=True)[0]}
    for incident in incidents:
        fedids.mark(first / "sites" / f"{CONFIRMING}.db", incident, "attack", as_class=CLASS)
    shutil.rmtree(out := Path(SCRATCH.name, "next"), ignore_errors=True)
    run = fedids.train(LEARN, out, memory=first, workers=1)
    return run.path, run.metrics["training"]["class_rows"].get(CLASS, 0)


def noise(run):
    """False incidents in all the other sites' normal traffic, and the share of flows flagged at the noisiest."""
    found = [watched(run, site, normal(site)) for site in OTHERS]
    incidents = sum(alert.status == "open" for alerts, _ in found for alert in alerts)
    shares = [(flows["verdict"] == "attack").mean() for _, flows in found]
    return incidents, f"{max(shares):.1%}"


def row(name):
    path, is_attack = ATTACKS[name]
    flows = fedids.read(SITES.parent / path).filter(is_attack).sort("start")
    run, labels = after_confirming(flows[: flows.height // 2])
    before, after = ([met(own, site, flows[flows.height // 2 :]) for site in OTHERS] for own in (trained(), run))
    old, new = (fedids.Detector.load(own).model for own in (trained(), run))
    both = [(was, now) for (_, was, _), (_, now, _) in zip(before, after, strict=True) if None not in (was, now)]
    return [
        name,
        labels,
        *(sum(bool(alerts) for alerts, _, _ in sites) for sites in (before, after)),
        *([f"{median(delays):,.0f}" for delays in zip(*both, strict=True)] or ["", ""]),
        sum(any(CLASS in alert.classes for alert in alerts) for alerts, _, _ in after),
        *(f"{sum(share for _, _, share in sites) / len(sites):.0%}" for sites in (before, after)),
        *noise(run),
        sum(bool(objections(old, new, learned(site), run / "sites" / f"{site}.db")) for site in LEARN),
    ]


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    header = ["Attack", "Labels", "Caught before", "After", "Seconds before", "After", "Named", "Flagged before"]
    show([*header, "After", "False incidents", "Noisiest site", "Held back"], map(row, ATTACKS))
    print("Before: {} false incidents, and {} of normal flows flagged at the noisiest site.".format(*noise(trained())))
