"""What verdicts do to the attacks of real networks, and what recording incidents costs.

    python benchmarks/triage.py [verdicts] [cost]

`verdicts` takes the recordings and the run of sites.py. `cost` is on synthetic traffic, in CPU time.
"""

import logging
import shutil
import time
from pathlib import Path

import numpy as np
from measure import long_log, run_parts, show
from site_speed import FIRST_PLC, SYN, polling, saved, segments
from sites import ATTACKS, SCRATCH, SITES, outcome, site_of, trained

import fedids
from fedids.data.synthetic import write_fleet
from fedids.sensor.sensor import Sensor

FOLDER = Path(SCRATCH.name)
FLOWS, SOURCES, TURNS = 300_000, 5_000, 3


def verdicts():
    def fresh(case):
        return shutil.copy(trained() / f"sites/{site_of(case)}.db", FOLDER / "copy.db")

    def found(case, site):
        reports = Sensor(trained(), site=site, record=False).read([SITES / case["file"]])
        return outcome(case, [incident for report in reports for incident in report.incidents])

    def row(case):
        traffic = SITES / case["file"]
        fedids.learn(site := fresh(case), traffic)
        unseen = found(case, site)
        incidents = fedids.find_incidents(trained(), traffic, site=(site := fresh(case)))
        fedids.learn(site, traffic)
        unreviewed = found(case, site)
        fedids.find_incidents(trained(), traffic, site=(site := fresh(case)))
        for incident in incidents:
            fedids.mark(site, incident.id, "harmless")
        others = [found(other, site) for other in ATTACKS if other is not case and site_of(other) == site_of(case)]
        return case["file"], len(incidents), unseen, unreviewed, found(case, site), ", ".join(others)

    header = ["Attack", "Incidents", "Learned unseen", "Detected, then learned", "Marked harmless", "The other attack"]
    show(header, map(row, ATTACKS))


def cost():
    fleet = write_fleet(FOLDER / "fleet", seed=0)
    run = fedids.train(list(fleet.sites), FOLDER / "run", rounds=10, workers=1).path
    long_log(fleet.fresh, FOLDER / "large.log", FLOWS)
    fedids.learn(FOLDER / "depot.db", fleet.quiet)
    fedids.learn(FOLDER / "plant.db", saved(FOLDER / "plant.pcap", polling(24 * 3600, 12, 1, 0)))
    forged = 0x0A100000 + np.random.default_rng(0).permutation(2**20)[:FLOWS], FIRST_PLC
    flood = segments(86_500 + np.arange(FLOWS) / 20_000, forged, (40000, 502), SYN)
    times, strangers = 86_500 + 20.0 * np.arange(SOURCES), (0x0A200000 + np.arange(SOURCES), FIRST_PLC)
    visits = segments(times, strangers, (40000, 502), 0x18, payload=b"x")
    visits += segments(times + 0.1, strangers[::-1], (502, 40000), 0x18, payload=b"x")
    traffic = {
        f"{FLOWS:,} Zeek flows, a third of them attacks": ("depot.db", FOLDER / "large.log"),
        f"a flood from {FLOWS:,} addresses": ("plant.db", saved(FOLDER / "flood.pcap", flood)),
        f"{SOURCES:,} new devices": ("plant.db", saved(FOLDER / "visits.pcap", visits)),
    }

    def cpu_s(site, path, record):
        sensor = Sensor(run, site=shutil.copy(FOLDER / site, FOLDER / "copy.db"), record=record)
        began = time.process_time()
        for _ in sensor.read([path]):
            pass
        return time.process_time() - began

    def row(name, site, path):
        without, recorded = np.min([[cpu_s(site, path, on) for on in (False, True)] for _ in range(TURNS)], axis=0)
        size = f"{(FOLDER / 'copy.db').stat().st_size / 1e6:.1f} MB"
        return name, f"{len(fedids.list_incidents(FOLDER / 'copy.db')):,}", f"{without:.1f}", f"{recorded:.1f}", size

    header = ["Traffic", "Incidents", "CPU s without recording", "With", "The site file"]
    show(header, (row(name, *own) for name, own in traffic.items()))


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    run_parts(verdicts, cost)
