"""Attacks named and false incidents on seven real networks, from one run without labels on their `learn` folders.

FEDIDS_DATA/sites holds the recordings, and cases.csv their truth. An attack is named if an incident has one of its
hosts and mentions its peer. The delay is from the attack's start to the alert, by the traffic's clock.
"""

import csv
from datetime import datetime

from cache import trained
from measure import DATA, run_parts, show

import fedids
from fedids.sensor.sensor import Sensor

SITES = DATA / "sites"
CASES = list(csv.DictReader((SITES / "cases.csv").read_text().splitlines()))
LEARN = {folder.parent.name: folder for folder in sorted(SITES.glob("*/learn"))}


def site_of(case):
    return case["file"].partition("/")[0]


def run_of(site=None):
    """The fleet's run, or that of one site alone."""
    return trained(f"sites-{site or 'all'}", lambda: {site: LEARN[site]} if site else LEARN, label="none")


def alerts(run, case):
    """As `fedids detect RUN FILE` gives them: the site is not named, but found."""
    return [alert for report in Sensor(run, record=False).read([SITES / case["file"]]) for alert in report.incidents]


def count(reported):
    return sum(alert.status == "open" for alert in reported)


def first_naming(case, reported):
    """The first alert on the attack's host, if the attack was named."""
    own = [alert for alert in reported if alert.host in case["host"].split()]
    mentions = (" ".join([alert.host, *alert.peers.top, *(event.text for event in alert.timeline)]) for alert in own)
    is_named = any(not case["peer"] or case["peer"] in text.replace(",", " ").split() for text in mentions)
    return own[0] if is_named else None


def new_pairs(case):
    """The script to beat: an alert for each client, server and port that the site's learn folder lacks."""
    key = ["src_ip", "dst_ip", "dst_port"]
    return fedids.read(SITES / case["file"]).join(fedids.read(LEARN[site_of(case)]), key, "anti").unique(key)


def attacks():
    def row(case):
        fleet, alone = alerts(run_of(), case), alerts(run_of(site_of(case)), case)
        first, pairs = first_naming(case, fleet), new_pairs(case)
        delay = first and case["starts"] and first.reported - datetime.fromisoformat(case["starts"])
        peers = pairs.filter(pairs["src_ip"].is_in(case["host"].split()))["dst_ip"]
        is_paired = case["peer"] in peers if case["peer"] else len(peers)
        named = ["yes" if found else "no" for found in (first, first_naming(case, alone), is_paired)]
        seconds = f"{delay.total_seconds():z,.0f}" if first and case["starts"] else ""
        name = case["file"].partition(".")[0].replace("attack/", "")
        return [name, named[0], seconds, count(fleet), *named[1:], pairs.height]

    header = ["Attack", "Named", "Seconds", "Incidents", "Named alone", "Named by new pairs", "Their alerts"]
    show(header, (row(case) for case in CASES if case["host"]))


def normal():
    def figures(case):
        incidents = (count(alerts(run, case)) for run in (run_of(), run_of(site_of(case))))
        return [float(case["devices"]) * float(case["hours"]) / 24, *incidents, new_pairs(case).height]

    found = {site_of(case): figures(case) for case in CASES if not case["host"]}
    found["All"] = list(map(sum, zip(*found.values(), strict=True)))
    rows = ([site, f"{days:.2f}", *counts] for site, (days, *counts) in found.items())
    show(["Site", "Device-days", "False incidents", "Alone", "New pairs"], rows)


if __name__ == "__main__":
    run_parts(attacks, normal)
