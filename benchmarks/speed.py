"""Every feature, timed through the command line and the Python API, on a small and a large input.

    python benchmarks/speed.py [WORD...]    only the features with one of these words in their name

The large table is RT-IoT2022 ten times over, the large Zeek log has a million flows, and the large capture and EVE log
are a hundred times the small ones. The papers' recipes take one epoch on RT-IoT2022 itself. A command is timed from the
interpreter's start to its end, and a call in a process that has imported everything already.
"""

import gzip
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from measure import command, long_log, show

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.synthetic import write_fleet

DATA = Path(os.environ["FEDIDS_DATA"])
PAPERS = {"cfedssl": {"data.coordinator_rows": 500}, "fldid": {"privacy": "masked"}, "contract-dnn": {}}


def make_inputs():
    """The inputs of each kind, as (small, large), in the current folder."""
    table = pl.read_csv(locate(KNOWN["rt-iot2022"])[0], infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
    for name, rows in {"small": table.head(2000), "usual": table, "large": pl.concat([table] * 10)}.items():
        rows.write_csv(f"{name}.csv")
    for name in ("small", "large"):
        fedids.read(f"{name}.csv").write_parquet(f"{name}.parquet")

    fleet = write_fleet(Path("fleet"), seed=0)
    long_log(fleet.fresh, Path("large.log"), 1_000_000)
    shutil.copy(fleet.fresh, "small.log")
    shutil.copy(DATA / "pcap-benign/philips-hue.pcap", "small.pcap")
    write_long_capture(Path("small.pcap").read_bytes(), Path("large.pcap"), copies=100)
    Path("small.json").write_bytes(gzip.decompress((DATA / "suricata/philips-hue.eve.json.gz").read_bytes()))
    write_long_eve(Path("small.json").read_text(), Path("large.json"), copies=100)
    for name, count in {"small": 10, "large": 100_000}.items():
        random = np.random.default_rng(0)
        pl.DataFrame({"willingness": random.lognormal(size=count), "share": 1}).write_csv(f"{name}.types")
    fedids.train("small.csv", "table-model")
    fedids.train(list(fleet.sites), "flow-model", rounds=10)


def write_long_capture(capture, path, copies):
    """A little-endian pcap again and again, a day later each time."""
    content, offsets, at = np.frombuffer(capture, np.uint8).copy(), [], 24
    while at < len(capture):
        offsets.append(at)
        at += 16 + int.from_bytes(capture[at + 8 : at + 12], "little")
    seconds = np.add.outer(offsets, range(4))
    with path.open("wb") as file:
        file.write(capture[:24])
        for _ in range(copies):
            file.write(content[24:])
            content[seconds] = (content[seconds].view("<u4") + 86_400).view(np.uint8)


def write_long_eve(events, path, copies):
    day = json.loads(events.partition("\n")[0])["timestamp"][:10]
    path.write_text("".join(events.replace(day, str(np.datetime64(day) + copy)) for copy in range(copies)))


def training(recipe, large, settings=None):
    sets = [f"--set={key}={value}" for key, value in (settings or {}).items()]
    return (
        ("small.csv", large),
        lambda data: ["train", data, "--recipe", recipe, "--out", "run", "--overwrite", *sets],
        lambda data: fedids.train(data, "run", recipe=recipe, settings=settings, overwrite=True),
    )


def detection(model, suffix):
    return (
        (f"small.{suffix}", f"large.{suffix}"),
        lambda data: ["detect", model, data, "--format", "csv"],
        lambda data: sum(batch.height for batch in fedids.Detector.load(model).scan(data)),
    )


FEATURES = {
    "read a Zeek log": (("small.log", "large.log"), lambda data: ["flows", data], fedids.read),
    "read a table": (("small.csv", "large.csv"), None, fedids.read),
    "train `default`, with its report": training("default", "large.csv"),
    "train `fedavg`, 10 rounds": training("fedavg", "large.csv", {"rounds": 10}),
    **{
        f"train `{name}`, one epoch": training(name, "usual.csv", {"rounds": 1, "training.epochs": 1, **settings})
        for name, settings in PAPERS.items()
    },
    "evaluate": (
        ("small.csv", "large.csv"),
        lambda data: ["evaluate", "table-model", data],
        lambda data: fedids.Detector.load("table-model").evaluate(data),
    ),
    "detect, CSV": detection("table-model", "csv"),
    "detect, Parquet": detection("table-model", "parquet"),
    "detect, pcap": detection("flow-model", "pcap"),
    "detect, Zeek log": detection("flow-model", "log"),
    "detect, EVE": detection("flow-model", "json"),
    "incidents, Zeek log": (
        ("small.log", "large.log"),
        lambda data: ["detect", "flow-model", data],
        lambda data: fedids.find_incidents("flow-model", data),
    ),
    "calibrate, Zeek log": (
        ("small.log", "large.log"),
        lambda data: ["calibrate", "flow-model", data, "--out", "site.onnx", "--flagged", "attack", "--overwrite"],
        lambda data: fedids.Detector.load("flow-model").calibrate(data, flagged="attack"),
    ),
    "contracts": (("small.types", "large.types"), lambda data: ["contracts", data], fedids.design_contracts),
}


def timed(call, data):
    started = time.perf_counter()
    call(data)
    return f"{time.perf_counter() - started:.2f} s"


def rows():
    yield ["`fedids --help`", min((command("--help") for _ in range(3)), key=lambda cost: cost.wall_s), "", "", ""]
    for name, (inputs, arguments, call) in FEATURES.items():
        if not any(word in name for word in sys.argv[1:] or [""]):
            continue
        call(inputs[0])
        commands = [command(*arguments(data)) if arguments else "" for data in inputs]
        yield [name, *commands, *(timed(call, data) for data in inputs)]


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    make_inputs()
    show(["", "command, small", "command, large", "call, small", "call, large"], rows())
