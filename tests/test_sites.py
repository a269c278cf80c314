"""Real networks, learned in one run without labels: attacks are named soon, and normal days are quiet.

benchmarks/sites.py gives the figures. The truth is in cases.csv, beside the recordings.
"""

import csv
from datetime import datetime

import fedids
from fedids.sensor.sensor import Sensor

MOST_INCIDENTS, LATEST_S, MOST_FALSE_INCIDENTS = 6, 120, 3


def opened(alerts):
    return sum(alert.status == "open" for alert in alerts)


def faults(case, alerts):
    own = [alert for alert in alerts if alert.host in case["host"].split()]
    mentions = " ".join(
        text for alert in own for text in (alert.host, *alert.peers.top, *(event.text for event in alert.timeline))
    )
    if not own or (case["peer"] and case["peer"] not in mentions.replace(",", " ").split()):
        yield "missed"
    elif case["starts"]:
        delay_s = (own[0].reported - datetime.fromisoformat(case["starts"])).total_seconds()
        if abs(delay_s) > LATEST_S:
            yield f"named after {delay_s:.0f} s"
    if opened(alerts) > MOST_INCIDENTS:
        yield f"{opened(alerts)} incidents"


def test_attacks_on_real_sites_are_named_and_normal_traffic_is_quiet(real_data, tmp_path):
    sites = real_data / "sites"
    learn = {folder.parent.name: folder for folder in sorted(sites.glob("*/learn"))}
    run = fedids.train(learn, tmp_path, label="none", workers=1).path
    attacks, normal = {}, {}
    for case in csv.DictReader((sites / "cases.csv").read_text().splitlines()):
        alerts = [alert for report in Sensor(run).read([sites / case["file"]]) for alert in report.incidents]
        if case["host"]:
            attacks[case["file"]] = list(faults(case, alerts))
        else:
            normal[case["file"]] = opened(alerts)
    assert attacks
    assert normal
    assert {file: found for file, found in attacks.items() if found} == {}
    assert sum(normal.values()) <= MOST_FALSE_INCIDENTS, normal
