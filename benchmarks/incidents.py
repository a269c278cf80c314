"""The figures of docs/live-detection.md: `python benchmarks/incidents.py [PART...]`, with FEDIDS_DATA set."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from measure import run_parts, show

import fedids
from fedids.data.synthetic import write_fleet
from fedids.incidents.tracker import QUIET_S
from fedids.sensor.sensor import Sensor, find_incidents
from fedids.traffic.flows import for_print

DATA = Path(os.environ["FEDIDS_DATA"])
SCRATCH = tempfile.TemporaryDirectory()
CULPRITS = {
    "nmap-tcp_syn_scan.pcap": "192.168.1.10",
    "nmap-udp_scan.pcap": "192.168.1.10",
    "nmap-xmas_tree_scan.pcap": "192.168.1.10",
    "stopddos-amp.UDP.snmp.src161.pcapng": "10.10.10.10",
    "stopddos-pkt.TCP.synflood.spoofed.pcap": "10.10.10.10",
    "icmp-sweep.pcap": "192.168.1.109",
    "ssh-bruteforce.pcap": "147.32.80.40",
}
INFECTED = {"34-1-mirai.conn.log.labeled.gz": "192.168.1.195", "8-1-hakai.pipe.csv.gz": "192.168.100.113"}


def saved(flows, name):
    path = Path(SCRATCH.name, f"{name}.csv")
    for_print(flows.with_columns(label=None)).write_csv(path)
    return path


def parted(path, share):
    """The earlier and the later flows of a file, as files."""
    flows = fedids.read(path)
    cut = int(share * flows.height)
    return saved(flows[:cut], f"{path.name}-early"), saved(flows[cut:], f"{path.name}-late")


@cache
def devices():
    return {path.name.split(".")[0]: parted(path, 0.8) for path in sorted((DATA / "iot-sentinel").iterdir())}


@cache
def model():
    """Trained without labels on the first four fifths of each IoT Sentinel device."""
    sites = {name: early for name, (early, _) in devices().items()}
    return fedids.train(sites, Path(SCRATCH.name, "run"), workers=1).path


def calibrated(early, flagged):
    """The model calibrated on a file, unless that has too few flows."""
    try:
        fedids.Detector.load(model()).calibrate(early, flagged=flagged).save(early.with_suffix(".onnx"))
    except fedids.FedidsError:
        return model()
    return early.with_suffix(".onnx")


def attacks():
    inputs = {name: (DATA / "pcap-attack" / name, {host}) for name, host in CULPRITS.items()}
    scan, flood = (fedids.read(inputs[name][0]) for name in (next(iter(CULPRITS)), list(CULPRITS)[4]))
    scan = scan.filter(src_ip="192.168.1.10").with_columns(
        pl.col("start") - pl.col("start").min() + flood["start"].min() + 5, dst_ip=pl.lit("10.10.10.10")
    )
    both = saved(pl.concat([flood, scan]), "both")
    inputs["the SYN scan, of the SYN flood's victim during it"] = both, {"192.168.1.10", "10.10.10.10"}
    rows = []
    for name, (path, hosts) in inputs.items():
        found = find_incidents(model(), path)
        is_right = hosts == {incident.host for incident in found}
        rows.append((name, len(found), "yes" if is_right else "no", "; ".join(incident.title for incident in found)))
    show(("Capture", "Incidents", "Right hosts", "Titles"), rows)


def benign():
    """A device-day is recorded time: a gap of over half an hour counts for nothing."""
    groups = {"IoT Sentinel, last fifth of 14 devices": list(devices().values())}
    for name in ("4-1-benign-hue.conn.log.labeled.gz", "5-1-benign-echo.csv.gz"):
        groups[f"IoT-23 {name[:3]}, second half"] = [parted(DATA / "iot23" / name, 0.5)]
    rows = []
    for name, parts in groups.items():
        starts = [np.sort(fedids.read(late)["start"].to_numpy()) for _, late in parts]
        days = sum(gaps[gaps <= QUIET_S].sum() for gaps in map(np.diff, starts)) / 86_400
        before = sum(len(find_incidents(model(), late)) for _, late in parts)
        after = sum(len(find_incidents(calibrated(early, "normal"), late)) for early, late in parts)
        rows.append((name, f"{sum(map(len, starts)):,}", f"{days:.2f}", before, after, f"{after / days:.1f}"))
    show(("Traffic", "Flows", "Device-days", "Incidents before calibrating", "After", "After, per device-day"), rows)


def infected():
    rows = []
    for name, host in INFECTED.items():
        early, late = parted(DATA / "iot23" / name, 0.5)
        runs = {
            "whole": (model(), DATA / "iot23" / name),
            "second half, calibrated": (calibrated(early, "attack"), late),
        }
        for how, run in runs.items():
            found = find_incidents(*run)
            own = sum(incident.host == host for incident in found)
            sent = sum(incident.kind == "flood" and host in incident.peers.top for incident in found)
            rows.append((f"{name.split('.')[0]}, {how}", own, sent, len(found) - own - sent))
    show(("Scenario", "Incidents on the device", "Floods from it", "Others"), rows)


def week():
    """The synthetic fleet's three hours, four attacks among them, over and over for a week with ever new addresses."""
    fleet = write_fleet(Path(SCRATCH.name, "fleet"), seed=0)
    sensor = Sensor(fedids.train(list(fleet.sites), Path(SCRATCH.name, "synthetic"), workers=1).path)
    flows, megabytes = fedids.read(fleet.fresh), []

    def files():
        for turn in range(7 * 8):
            networks = (
                pl.col("^.*_ip$").str.replace(r"^(\d+)\.\d+\.\d+", f"${{1}}.{turn}.{network}") for network in range(10)
            )
            later = flows.with_columns(pl.col("start") + turn * 3 * 3600)
            yield saved(pl.concat(later.with_columns(network) for network in networks), f"hours-{turn}")
            megabytes.append(psutil.Process().memory_info().rss / 1e6)

    for _ in sensor.read(files()):
        pass
    by_day = np.reshape(megabytes, (7, 8)).max(axis=1)
    show(
        ("Flows", "Incidents", "Growth since day 1, MB, on days 2 to 7"),
        [
            (
                f"{sensor.counts['flows']:,}",
                f"{sensor.counts['incidents']:,}",
                ", ".join(f"{mb - by_day[0]:+.0f}" for mb in by_day[1:]),
            )
        ],
    )


def live():
    inside = f"import incidents; incidents.in_namespace({str(model())!r})"
    line = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && "$0" -c "$1"',
        sys.executable,
        inside,
    ]
    subprocess.run(line, cwd=Path(__file__).parent, check=True)


def in_namespace(run):
    """Everything is sent to closed ports of a loopback that nothing else can reach."""
    with started(run) as sensor:
        began = time.monotonic()
        for port in range(1, 301):
            with socket.socket() as attempt:
                attempt.connect_ex(("127.0.0.1", port))
        sensor.stdout.readline()
        print(f"300 refused connections were reported after {time.monotonic() - began:.1f} s.\n")
        sensor.terminate()
    rows = [load(run, flows, rate) for flows, rate in ((1000, 10**6), (None, 10_000))]
    show(("Traffic for 75 s", "Packets/s", "Kernel drops", "Packets per CPU-second", "Peak MB"), rows)


def started(run):
    line = [Path(sys.executable).with_name("fedids"), "detect", run, "--interface", "lo", "--format", "eve"]
    line += ["--state", Path(tempfile.mkdtemp(dir=SCRATCH.name), "state.json")]
    sensor = psutil.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert sensor.stderr.readline().startswith("Watching")
    return sensor


def load(run, flows, rate, seconds=75):
    """Send UDP at up to `rate`, over so many flows or with a new one for each packet. It outlasts a flow's minute."""
    with started(run) as sensor, socket.socket(type=socket.SOCK_DGRAM) as sender:
        idle_s, began, sent = sum(sensor.cpu_times()[:2]), time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < seconds:
            time.sleep(max(0, sent / rate - elapsed))
            for number in range(sent, sent + 500):
                host, port = divmod(number % flows if flows else number, 30_000)
                sender.sendto(b"", (f"127.0.1.{host % 250 + 1}", port + 1))
            sent += 500
        cpu_s = sum(sensor.cpu_times()[:2]) - idle_s
        peak_kb = int(Path(f"/proc/{sensor.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        sensor.send_signal(signal.SIGTERM)
        reports = [line.replace(",", "") for line in sensor.communicate()[1].splitlines() if line.startswith("Health")]
    drops = sum(int(line.split(" kernel drops")[0].split()[-1]) for line in reports)
    packets = 2 * sent  # Each is answered with an ICMP error.
    name = f"{flows:,} flows" if flows else "A new flow for every second packet"
    return name, f"{packets / seconds:,.0f}", f"{drops:,}", f"{packets / cpu_s:,.0f}", f"{peak_kb / 1000:.0f}"


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    run_parts(attacks, benign, infected, week, live)
