"""Detection on recorded traffic, with the default recipe. Needs FEDIDS_DATA.

    python benchmarks/real_traffic.py [false-alarms] [attacks] [infected] [iot23] [sources] [plants]

Without labels nothing is drawn at random, so those parts run once. Runs are kept under results/real_traffic; delete
that folder after changing the code.
"""

import logging
import os
import re
from functools import cache
from pathlib import Path

import polars as pl
from measure import RESULTS, run_parts, show, spread
from scipy.stats import binomtest

import fedids
from fedids.errors import FedidsError
from fedids.traffic.order import EventOrder
from fedids.traffic.records import Records

DATA = Path(os.environ["FEDIDS_DATA"])
HUE = "pcap-benign/philips-hue.pcap"
IS_BENIGN = pl.col("label") == "benign"


@cache
def read(name):
    return fedids.read(DATA / name)


def folder(name):
    return {re.split(r"\.(pcap|conn|pipe|csv)", file.name)[0]: read(file) for file in sorted((DATA / name).iterdir())}


def train(name, sites, **options):
    out = RESULTS / "real_traffic" / name
    if (out / "metrics.json").exists():
        return fedids.Detector.load(out)
    return fedids.train(sites, out, overwrite=True, workers=1, privacy="none", **options).detector


def sentinel():
    """One site a device, no labels, and each one's last fifth held out."""
    return train("sentinel", folder("iot-sentinel"))


def flagged(detector, flows):
    return detector.predict(flows)["verdict"] == "attack"


def last_fifths(detector):
    devices = folder("iot-sentinel").values()
    return pl.concat(flagged(detector, flows).tail(flows.height // 5) for flows in devices)


def share(flags):
    return f"{flags.sum():,} of {len(flags):,} ({flags.mean():.1%})" if len(flags) else "none"


def with_interval(flags):
    low, high = binomtest(flags.sum(), len(flags)).proportion_ci()
    return share(flags), f"{low:.1%} to {high:.1%}"


def merged(attack, benign):
    """The attack laid over the middle of benign traffic, with the benign traffic's busiest host as its victim."""
    busiest = benign["src_ip"].mode().sort()[0]
    victim = pl.concat([attack["dst_ip"], attack["src_ip"]]).value_counts().sort("count", "dst_ip")["dst_ip"][-1]
    moved = attack.with_columns(
        pl.col("start") - attack["start"].min() + benign["start"].median(),
        pl.col("src_ip", "dst_ip").replace(victim, busiest),
        label=pl.lit("attack"),
    )
    order = EventOrder()
    both = Records(pl.concat([benign.with_columns(label=pl.lit("benign")), moved]))
    return Records.concat([order.push(both), order.flush()]).flows


def false_alarms():
    rows = [["the devices' last fifths", *with_interval(last_fifths(sentinel()))]]
    scenarios = {name: flows for name, flows in folder("iot23").items() if "benign" in name}
    for name, flows in {"Hue capture": read(HUE), **scenarios}.items():
        half = flows.height // 2
        calibrated = sentinel().calibrate(flows[:half], flagged="normal")
        rows.append([f"{name}, whole", *with_interval(flagged(sentinel(), flows))])
        rows.append(
            [f"{name}, second half, calibrated on the first", *with_interval(flagged(calibrated, flows)[half:])]
        )
    hue = read(HUE)
    early = (hue["start"] < (hue["start"].min() + hue["start"].max()) / 2).sum()
    later = flagged(sentinel().calibrate(hue[:early], flagged="normal"), hue)[early:]
    rows.insert(3, [f"Hue capture, the same but halved by time ({early} flows first)", *with_interval(later)])
    show(["benign flows", "flagged", "95% interval"], rows)


def attacks():
    hue, half = read(HUE), read(HUE).height // 2
    calibrated = sentinel().calibrate(hue[:half], flagged="normal")
    bridge = read("iot-sentinel/HueBridge.pcap.gz")
    rows = []
    for name, flows in folder("pcap-attack").items():
        shares = [flagged(sentinel(), flows).mean()]
        for detector, benign in ((sentinel(), bridge.tail(bridge.height // 5)), (calibrated, hue[half:])):
            mixed = merged(flows, benign)
            shares.append(flagged(detector, mixed).filter(mixed["label"] == "attack").mean())
        rows.append([name, f"{flows.height:,}", *(f"{value:.1%}" for value in shares)])
    show(["capture", "flows", "alone", "merged into a device's traffic", "merged into Hue, calibrated"], rows)


def infected():
    """A scan hidden in the training flows, and calibrating on an infected device."""
    sites, scan = folder("iot-sentinel"), read("pcap-attack/nmap-tcp_syn_scan.pcap")
    sites["HueBridge"] = merged(scan.head(350), sites["HueBridge"]).with_columns(label=pl.lit(None, pl.String))
    rows = []
    for trim in (False, True):
        detector = train(f"scanned-{trim}", sites, settings={"trim": trim})
        rows.append([trim, *(share(flagged(detector, scan.head(size))) for size in (350, scan.height))])
    show(["`trim`", "that scan", "the whole scan"], rows)

    rows = []
    for name in ("34-1-mirai", "8-1-hakai"):
        flows = folder("iot23")[name]
        half = flows.height // 2
        later_attack = flows.select(~IS_BENIGN & (pl.int_range(pl.len()) >= half)).to_series()
        figures = [share(flagged(sentinel(), flows).filter(later_attack))]
        for word in (None, "attack", "normal"):
            try:
                figures.append(
                    share(flagged(sentinel().calibrate(flows[:half], flagged=word), flows).filter(later_attack))
                )
            except FedidsError:
                figures.append("refused")
        rows.append([name, *figures])
    show(["second half's attacks", "before", "`calibrate`", "`--flagged attack`", "`--flagged normal`"], rows)


def iot23():
    scenarios, rows = folder("iot23"), []
    for name, flows in scenarios.items():
        others = {other: rest for other, rest in scenarios.items() if other != name}
        labelled = [train(f"without-{name}-{seed}", others, seed=seed) for seed in range(3)]
        benign, figures = flows.select(IS_BENIGN).to_series(), []
        for detectors in (labelled, [sentinel()]):
            flags = [flagged(detector, flows) for detector in detectors]
            figures += [
                spread([flag.filter(side).mean() for flag in flags], decimals=1) if side.any() else ""
                for side in (~benign, benign)
            ]
        rows.append([name, f"{(~benign).sum():,}", f"{benign.sum():,}", *figures])
    figures = ["caught", "false alarms", "caught, no labels", "false alarms, no labels"]
    show(["left out", "attack flows", "benign flows", *figures], rows)


def sources():
    """Flows match if their ends and protocol do, and they start within a second."""
    ends = ["src_ip", "src_port", "dst_ip", "dst_port", "protocol"]
    detectors = {"the devices'": sentinel(), "calibrated": sentinel().calibrate(read(HUE), flagged="normal")}
    rows = []
    for name, file in {"Zeek": "zeek/philips-hue.conn.log.gz", "EVE": "suricata/philips-hue.eve.json.gz"}.items():
        for model, detector in detectors.items():
            capture, log = (
                flows.select(*ends, "start", flag=flagged(detector, flows)).filter(~flows["continued"]).sort("start")
                for flows in (read(HUE), read(file))
            )
            pairs = capture.join_asof(log, on="start", by=ends, strategy="nearest", tolerance=1, check_sortedness=False)
            pairs = pairs.drop_nulls("flag_right")
            rows.append([name, model, share(pairs["flag"] == pairs["flag_right"])])
    show(["capture against", "model", "same verdict"], rows)


def plants():
    """Each model is trained without labels on one recording, as one site."""
    polling, rows = "plant-formats/polling/plant-", []
    pairs = {
        f"{polling}day1.pcap.gz": [f"{polling}day2.pcap.gz", f"{polling}day2.eve.json"],
        f"{polling}day2.eve.json": [f"{polling}day1.pcap.gz"],
        "sites/s7-line/learn": ["sites/s7-line/normal", "sites/s7-line/attack/write-flood.pcap.gz"],
        **{f"sites/{site}/learn": [f"sites/{site}/normal"] for site in ("modbus", "s7-lab")},
    }
    for number, (learned, others) in enumerate(pairs.items()):
        detector = train(f"plant-{number}", {"plant": read(learned)})
        for name in others:
            incidents = fedids.find_incidents(RESULTS / "real_traffic" / f"plant-{number}", DATA / name)
            rows.append([learned, name, share(flagged(detector, read(name))), len(incidents)])
    show(["trained on", "run on", "flagged", "incidents"], rows)


logging.disable(logging.WARNING)
run_parts(false_alarms, attacks, infected, iot23, sources, plants)
