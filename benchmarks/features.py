"""Every feature, timed through the command line and the Python API, on a small and a large input.

    python benchmarks/features.py [WORD...]    only the features with one of these words in their name

A command is timed from the interpreter's start to its end, and a call in a process that has made it once before.
"""

import gzip
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import numpy as np
import polars as pl
import psutil
from inputs import long_capture, long_eve, long_log, polling, saved
from large_site import enlarge
from measure import DATA, FEDIDS, command, in_scratch, peak_mb, show, timed

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.synthetic import write_fleet

ONE_EPOCH = {"rounds": 1, "training.epochs": 1}


def make_inputs():
    """small.KIND and large.KIND of each kind, in the current folder. A `set` is a table, at most RT-IoT2022 itself."""
    table = pl.read_csv(locate(KNOWN["rt-iot2022"])[0], infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
    hue, fleet = DATA / "pcap-benign/philips-hue.pcap", write_fleet(Path("fleet"), seed=0)
    events = gzip.decompress((DATA / "suricata/philips-hue.eve.json.gz").read_bytes()).decode()
    for size, is_large in {"small": False, "large": True}.items():
        (table if is_large else table.head(2000)).write_csv(f"{size}.set.csv")
        (pl.concat([table] * 10) if is_large else table.head(2000)).write_csv(f"{size}.csv")
        fedids.read(f"{size}.csv").write_parquet(f"{size}.parquet")
        long_capture([hue] * (100 if is_large else 1), Path(f"{size}.pcap"))
        long_eve(events, Path(f"{size}.json"), 100 if is_large else 1)
        saved(f"{size}.modbus.pcap", polling(1_000_000 if is_large else 2000))
        willingness = np.random.default_rng(0).lognormal(size=100_000 if is_large else 10)
        pl.DataFrame({"willingness": willingness, "share": 1}).write_csv(f"{size}.types")
    shutil.copy(fleet.fresh, "small.log")
    long_log(fleet.fresh, Path("large.log"), 1_000_000)

    fedids.train("small.csv", "table-model")
    fedids.train(list(fleet.sites), "flow-run", rounds=10).detector.save("model.onnx")
    fedids.learn("learned.db", fleet.quiet)
    incidents = fedids.find_incidents("model.onnx", fleet.fresh, site=shutil.copy("learned.db", "small.db"))
    enlarge(Path(shutil.copy("small.db", "large.db")), incidents)
    Path("incident").write_text(incidents[0].id)


def new_path(name):
    """So that no run finds what another has left."""
    return Path(tempfile.mkdtemp(dir="."), name)


def learned():
    return shutil.copy("learned.db", new_path("site.db"))


def incident():
    return Path("incident").read_text()


def console(site):
    """From the command's start until the queue of incidents has arrived, on loopback."""

    def first_page():
        process = psutil.Popen([FEDIDS, "console", site, "--port=0"], stdout=subprocess.PIPE, text=True)
        try:
            link = next(line.strip() for line in process.stdout if "token=" in line)
            build_opener(ProxyHandler({}), HTTPCookieProcessor).open(link).read()
            return peak_mb(process)
        finally:
            process.kill()
            process.wait()

    peak, cost = timed(first_page)
    return replace(cost, peaks_mb=(peak,))


def training(recipe, kind="set.csv", settings=None):
    options = [f"--recipe={recipe}", *(f"--set={key}={value}" for key, value in (settings or {}).items())]
    return (
        kind,
        lambda data: command("train", data, "--out", new_path("run"), *options),
        lambda data: fedids.train(data, new_path("run"), recipe=recipe, settings=settings),
    )


def verdicts(model, kind):
    return (
        kind,
        partial(command, "detect", model, "--format=csv"),
        lambda data: sum(batch.height for batch in fedids.Detector.load(model).scan(data)),
    )


def incidents(kind):
    return kind, partial(command, "detect", "model.onnx"), partial(fedids.find_incidents, "model.onnx")


# The kind of input, the command and the call.
FEATURES = {
    "`flows`": ("log", partial(command, "flows"), fedids.read),
    "`commands`": ("modbus.pcap", partial(command, "commands"), None),
    "`train`": training("default", "csv"),
    "`trees`": training("trees"),
    "`--epsilon`": training("trees", settings={"epsilon": 8}),
    "`cfedssl`": training("cfedssl", settings=ONE_EPOCH | {"data.coordinator_rows": 500}),
    "`fldid`": training("fldid", settings=ONE_EPOCH | {"privacy": "masked"}),
    "`contract-dnn`": training("contract-dnn", settings=ONE_EPOCH),
    "`evaluate`": (
        "csv",
        partial(command, "evaluate", "table-model"),
        lambda data: fedids.Detector.load("table-model").evaluate(data),
    ),
    "`detect`, CSV": verdicts("table-model", "csv"),
    "`detect`, Parquet": verdicts("table-model", "parquet"),
    "`detect`, pcap": incidents("pcap"),
    "`detect`, EVE": incidents("json"),
    "`detect`, Zeek": incidents("log"),
    "`detect --site`": (
        "log",
        lambda data: command("detect", "model.onnx", data, "--site", learned()),
        lambda data: fedids.find_incidents("model.onnx", data, site=learned()),
    ),
    "`learn`": (
        "log",
        lambda data: command("learn", new_path("site.db"), data),
        lambda data: fedids.learn(new_path("site.db"), data),
    ),
    "`calibrate`": (
        "log",
        lambda data: command("calibrate", "model.onnx", data, "--out", new_path("own.onnx"), "--flagged=attack"),
        lambda data: fedids.Detector.load("model.onnx").calibrate(data, flagged="attack"),
    ),
    "`devices`": ("db", partial(command, "devices"), fedids.devices),
    "`incidents`": ("db", partial(command, "incidents"), fedids.list_incidents),
    "`mark`": (
        "db",
        lambda site: command("mark", site, incident(), "attack"),
        lambda site: fedids.mark(site, incident(), "harmless"),
    ),
    "`console`": ("db", console, None),
    "`contracts`": ("types", partial(command, "contracts"), fedids.design_contracts),
}


def row(name):
    kind, run, call = FEATURES[name]
    inputs, calls = [f"small.{kind}", f"large.{kind}"], ["", ""]
    small, large = map(run, inputs)
    if call:
        call(inputs[0])
        calls = [f"{timed(partial(call, data))[1].wall_s:.2f}" for data in inputs]
    return [name, f"{small.wall_s:.2f}", f"{large.wall_s:.2f}", f"{sum(large.peaks_mb):,.0f}", *calls]


if __name__ == "__main__":
    with in_scratch():
        make_inputs()
        names = (name for name in FEATURES if any(word in name for word in sys.argv[1:] or [""]))
        show(["", "Small, s", "Large, s", "Large, MB", "Small call, s", "Large call, s"], map(row, names))
