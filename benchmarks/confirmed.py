"""An attack that one site confirms, and what the next run does with it at the six sites that never met it.

The fleet is that of sites.py. The first half of a recorded attack's flows is laid over one site's other normal traffic,
as if its busiest device had sent them. Each incident of that device that involves the attack's peers is confirmed, and
the fleet trains again. The second half is laid over each other site's normal traffic in the same way.
"""

import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl
from cache import results
from measure import DATA, in_scratch, show
from sites import LEARN, SITES, run_of

import fedids
from fedids.data.inputs import read_records
from fedids.sensor.sensor import Sensor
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
    "Mirai control": ("iot23/34-1-mirai.conn.log.labeled.gz", IS_CONTROL),
    "Hakai control": ("iot23/8-1-hakai.pipe.csv.gz", IS_CONTROL),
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
    """The site's traffic with up to four hours of the attack, the attack's hosts, and when it begins."""
    sender, begins = busiest(site, "src_ip"), time_span(normal(site))[0] + LEAD_S
    is_inside = zones(attack["dst_ip"], PRIVATE) == LOCAL
    moved = attack.with_columns(
        pl.col("start") - pl.col("start").min() + begins,
        src_ip=pl.lit(sender),
        dst_ip=pl.when(is_inside).then(pl.lit(busiest(site, "dst_ip", sender))).otherwise("dst_ip"),
        label=pl.lit(None, pl.String),
    ).filter(pl.col("start") < begins + LONGEST_S)
    around, order = split_at(normal(site), moved["start"].max() + LEAD_S)[0], EventOrder()
    both = replace(around, flows=pl.concat([around.flows, moved]))
    return Records.concat([order.push(both), order.flush()]), {sender, *moved["dst_ip"]}, begins


def met(run, site, attack, *, record=False):
    """The alerts that the attack raises at a site."""
    records, hosts, begins = laid_over(site, attack)
    sensor = Sensor(run, site=site, record=record)
    reports = [sensor.analyse(batch, is_live=False) for batch in in_batches(records, 25_000)]
    reports.append(sensor.account_for(sensor.analysis.flush()))
    alerts = (alert for report in reports for alert in report.incidents if alert.last.timestamp() >= begins)
    return [alert for alert in alerts if alert.host in hosts and hosts & set(alert.peers.top)]


def after_confirming(attack):
    """The next run."""
    first = shutil.copytree(run_of(), Path("first"))
    for incident in {alert.id for alert in met(first, CONFIRMING, attack, record=True)}:
        fedids.mark(first / "sites" / f"{CONFIRMING}.db", incident, "attack", as_class=CLASS)
    return fedids.train(LEARN, "next", memory=first, workers=1).path


@in_scratch()
def row(name):
    path, is_attack = ATTACKS[name]
    flows = fedids.read(DATA / path).filter(is_attack).sort("start")
    runs = run_of(), after_confirming(flows[: flows.height // 2])
    before, after = ([met(run, site, flows[flows.height // 2 :]) for site in OTHERS] for run in runs)
    named = sum(any(CLASS in alert.classes for alert in alerts) for alerts in after)
    return [name, *(sum(map(bool, sites)) for sites in (before, after)), named]


if __name__ == "__main__":
    run_of()  # trained once, before the attacks run side by side
    rows = results(row, [(name,) for name in ATTACKS]).values()
    show(["Attack", "Caught before", "Caught after", "Class given"], rows)
