"""How fast the console's pages answer at a large site: at rest, and while a live sensor writes to the site file.

python benchmarks/console.py
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from html import unescape
from itertools import cycle
from pathlib import Path
from threading import Event, Thread
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import numpy as np
import polars as pl
import psutil
from measure import show

import fedids
from fedids.data.synthetic import write_fleet
from fedids.detection.findings import Finding
from fedids.incidents.incident import Tally
from fedids.site import file
from fedids.site.database import writing
from fedids.triage import changes, devices, queue, recording, verdicts
from fedids.triage.evidence import Evidence

INCIDENTS, DEVICES, CHANGES, NAMED, VERDICTS = 100_000, 5_000, 10_000, 500, 500
REPEATS = 20
FEDIDS = Path(sys.executable).with_name("fedids")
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
    return incidents


def add_changes(site, hosts, count, when, random):
    pairs = np.array(hosts)[random.integers(len(hosts), size=(count, 2))].tolist()
    found = (Finding(None, when, "new-conversation", *pair, when, when, *pair, service="tcp/502") for pair in pairs)
    with writing(site, None) as database:
        changes.record(database, {f"{own.subject} {own.peer}": own for own in found})


def make_site(folder):
    """The demo's depot, with its real incidents and a model, and with made-up devices and incidents added."""
    fleet, site, random = write_fleet(folder, 0), folder / "large.db", np.random.default_rng(0)
    fedids.train(list(fleet.sites), folder / "run", seed=0, workers=1)
    fedids.learn(site, fleet.quiet)
    examples = fedids.find_incidents(folder / "run", fleet.fresh, site=site)
    when = examples[0].first.timestamp()
    hosts = add_devices(site, DEVICES, when)
    for host in hosts[:NAMED]:
        devices.set_note(site, host, name=f"Pump {host}", importance="high")
    incidents = add_incidents(site, examples, hosts, INCIDENTS - len(examples), random)
    add_changes(site, hosts, CHANGES, when, random)
    for number, incident in enumerate(incidents[:VERDICTS]):
        verdicts.mark(site, incident.id, ("attack", "harmless")[number % 2], note="Asked the shift's lead")
    return site, examples[0].id, when


@contextmanager
def running(*arguments):
    with psutil.Popen([FEDIDS, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def feed(log, when, stop):
    """Five new hosts a second each scan 50 ports, so that the sensor always has incidents to write."""
    row = '{{"ts":{},"id.orig_h":"10.9.{}.{}","id.orig_p":40000,"id.resp_h":"10.1.0.5","id.resp_p":{},"proto":"tcp",'
    row += '"conn_state":"REJ","history":"Sr","orig_pkts":1,"resp_pkts":1,"orig_ip_bytes":44,"resp_ip_bytes":40}}\n'
    number = 0
    while not stop.wait(0.2):
        number += 1
        with log.open("a") as lines:
            lines.writelines(row.format(when + number / 5, *divmod(number, 250), port) for port in range(1, 51))


@contextmanager
def sensor_writing(folder, site, when):
    log, stop = folder / "conn.log", Event()
    log.touch()
    Thread(target=feed, args=(log, when + 86_400, stop), daemon=True).start()
    scans = queue.Filter(text="10.9.")
    with running("detect", folder / "run", log, "--follow", "--site", site, "--state", folder / "state") as sensor:
        Thread(target=sensor.stdout.read, daemon=True).start()
        while not (before := queue.count(site, scans)):
            if sensor.poll() is not None:
                raise SystemExit("The sensor stopped.")
            time.sleep(1)
        yield
        print(f"The sensor wrote {queue.count(site, scans) - before:,} new incidents meanwhile.\n")
    stop.set()


def timed(browser, console, url, forms=None):
    """The median and the longest wait for the whole answer, and the console's mean CPU time, in milliseconds."""
    waits, cpu_s = [], sum(console.cpu_times()[:2])
    for _ in range(REPEATS):
        started = time.perf_counter()
        browser.open(url, forms and urlencode(next(forms)).encode()).read()
        waits.append(1000 * (time.perf_counter() - started))
    cpu_ms = 1000 * (sum(console.cpu_times()[:2]) - cpu_s) / REPEATS
    return [f"{value:.0f}" for value in (statistics.median(waits), max(waits), cpu_ms)]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site, incident, when = make_site(folder)
        with running("console", site, "--port", "0") as console:
            link = next(line.strip() for line in console.stdout if "token=" in line)
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor)
            browser.addheaders.append(("Origin", link.partition("/?")[0]))
            root = browser.open(link).url.removesuffix("incidents")
            group = re.search(r'href="[^"]*/(map\?side=[^"]*)"', browser.open(root + "map").read().decode())[1]
            pages = {
                "The queue": ["incidents"],
                "The queue's 1,000th page, gravest first": ["incidents?verdict=any&order=gravest&page=1000"],
                "A search that finds many": ["incidents?q=pump"],
                "A search that finds none": ["incidents?q=nothing"],
                "A filter by kind and severity": ["incidents?kind=flood&severity=high"],
                "An incident": [f"incidents/{incident}"],
                "A verdict, and the page after it": [
                    f"incidents/{incident}",
                    cycle({"verdict": verdict} for verdict in ("attack", "unreviewed", "harmless", "unreviewed")),
                ],
                "Changes": ["changes"],
                "Devices": ["devices"],
                "A search of devices": ["devices?q=modbus"],
                "A device with 2,000 peers": [f"devices/{HISTORIAN}"],
                "The map": ["map?show=all"],
                "A box of the map": [unescape(group)],
                "The sensor": ["sensor"],
                "Accepting a change, and the page after it": [
                    "changes",
                    ({"only": own.key} for own in changes.pending(site)),
                ],
            }
            at_rest = [timed(browser, console, root + page, *form) for page, *form in pages.values()]
            with sensor_writing(folder, site, when):
                busy = [timed(browser, console, root + page, *form) for page, *form in pages.values()]
            megabytes = console.memory_info().rss / 1e6
        header = ["Milliseconds", "Median", "Longest", "CPU", "Median with a sensor", "Longest with a sensor"]
        show(header, ([page, *own, *other[:2]] for page, own, other in zip(pages, at_rest, busy, strict=True)))
        print(f"The site file has {site.stat().st_size / 1e6:,.0f} MB, and the console takes {megabytes:,.0f} MB.")


if __name__ == "__main__":
    main()
