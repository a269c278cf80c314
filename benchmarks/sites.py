"""Attacks named and false incidents on seven real networks, from one run without labels on their `learn` folders.

    python benchmarks/sites.py [cases] [history]

FEDIDS_DATA/sites holds the recordings, and cases.csv their truth. An attack is named if an incident has one of its
hosts and mentions its peer. The delay is from the attack's start to the alert, by the traffic's clock.
"""

import csv
import logging
import os
import tempfile
from collections import Counter
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

import polars as pl
from measure import run_parts, show

import fedids
from fedids.data.inputs import read_records
from fedids.detection.learning import Learner
from fedids.detection.model import Model
from fedids.sensor.analysis import Analysis, Knowledge
from fedids.sensor.sensor import Sensor
from fedids.site import file
from fedids.site.behaviours import behaviours_of
from fedids.site.habits import Habits
from fedids.traffic.order import split_at, time_span
from fedids.traffic.records import Records

SITES = Path(os.environ["FEDIDS_DATA"], "sites")
CASES = list(csv.DictReader((SITES / "cases.csv").open()))
ATTACKS, NORMAL = ([case for case in CASES if bool(case["host"]) == wanted] for wanted in (True, False))
LEARN = {folder.parent.name: folder for folder in sorted(SITES.glob("*/learn"))}
SCRATCH = tempfile.TemporaryDirectory()


def site_of(case):
    return case["file"].partition("/")[0]


@cache
def trained(site=None):
    """The fleet's run, or that of one site alone."""
    sites = {site: LEARN[site]} if site else LEARN
    return fedids.train(sites, Path(SCRATCH.name, site or "fleet"), label="none", workers=1).path


def alerts(run, case):
    """As `fedids detect RUN FILE` gives them: the site is not named, but found."""
    return [incident for report in Sensor(run).read([SITES / case["file"]]) for incident in report.incidents]


def outcome(case, reported):
    """Whether the attack was named, after how long, and how many incidents there were."""
    count = sum(alert.status == "open" for alert in reported)
    if not case["host"]:
        return str(count)
    own = [alert for alert in reported if alert.host in case["host"].split()]
    mentions = (" ".join([alert.host, *alert.peers.top, *(event.text for event in alert.timeline)]) for alert in own)
    named = any(not case["peer"] or case["peer"] in text.replace(",", " ").split() for text in mentions)
    return told(case, named and own[0].reported.timestamp(), count)


def told(case, time, count):
    if not time:
        return f"missed; {count}"
    delay = f" in {time - datetime.fromisoformat(case['starts']).timestamp():,.0f} s" if case["starts"] else ""
    return f"named{delay}; {count}"


def new_pairs(case):
    """The script to beat: an alert for each client, server and port that the site's learn folder lacks."""
    key = ["src_ip", "dst_ip", "dst_port"]
    new = fedids.read(SITES / case["file"]).join(fedids.read(LEARN[site_of(case)]), key, "anti")
    new = new.sort("start").unique(key, keep="first", maintain_order=True)
    if not case["host"]:
        return str(new.height)
    own = new.filter(pl.col("src_ip").is_in(case["host"].split()))
    named = own.height and (not case["peer"] or case["peer"] in own["dst_ip"])
    return told(case, named and own["start"][0], new.height)


def cases():
    def row(case):
        runs = trained(), trained(site_of(case))
        return [case["file"].partition(".")[0], *(outcome(case, alerts(run, case)) for run in runs), new_pairs(case)]

    show(["Attack", "The fleet", "The site alone", "New pairs"], map(row, ATTACKS))
    rows = [[*row(case), float(case["devices"]) * float(case["hours"]) / 24] for case in NORMAL]
    rows.append(["all", *(sum(map(float, column)) for column in list(zip(*rows, strict=True))[1:])])
    show(
        ["Normal traffic", "Device-days", "The fleet", "The site alone", "New pairs"],
        ([name, f"{days:.2f}", *(f"{float(count):,.0f}" for count in counts)] for name, *counts, days in rows),
    )


@cache
def records(path):
    return list(read_records(path))


def first_part(site, share):
    """A site's habits from so much of the time that its learn folder spans."""
    first, last = time_span(Records.concat(records(LEARN[site])))
    habits, learner = Habits(site), Learner()
    for batch in records(LEARN[site]):
        habits = learner.add(habits, split_at(batch, first + share * (last - first) + 1)[0])
    return habits


def history():
    """Each site in turn has a short history, in a fleet whose other sites have all of theirs."""
    model = Model.load(trained())
    whole = {site: behaviours_of(file.load(trained() / "sites" / f"{site}.db")) for site in LEARN}

    def row(share):
        counts = Counter()
        for case in NORMAL:
            site = site_of(case)
            habits = first_part(site, share)
            sites = Counter(name for own in (whole | {site: behaviours_of(habits)}).values() for name in own)
            for fleet, common in {"with": {name: n for name, n in sites.items() if n > 1}, "without": {}}.items():
                knowledge, analysis = (
                    Knowledge(replace(model, rule=replace(model.rule, common=common)), habits),
                    Analysis(),
                )
                for report in (
                    *(analysis.add(batch, knowledge) for batch in records(SITES / case["file"])),
                    analysis.flush(),
                ):
                    counts[fleet, "incidents"] += sum(incident.status == "open" for incident in report.incidents)
                    counts[fleet, "changes"] += len(report.changes)
        return [
            f"{share:.0%}",
            *(counts[fleet, what] for what in ("incidents", "changes") for fleet in ("without", "with")),
        ]

    header = ["History", "False incidents alone", "With the fleet", "Changes alone", "With the fleet"]
    show(header, map(row, (0.05, 0.1, 0.2, 0.5, 1)))


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    run_parts(cases, history)
