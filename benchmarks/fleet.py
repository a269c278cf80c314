"""What a step costs over FLARE, with a real process for the server and each site: python benchmarks/fleet.py [SITES...]

The network is the default one, on 120 features. Each site trains on a single batch a round, so nearly all of a step is
what the deployment adds: five round trips, the masks, each site's journal and the server's checkpoint.
"""

import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from measure import show

from fedids.tables.schema import Column, Schema

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from deploy.cluster import Cluster

FEATURES, ROWS, ROUNDS, WARM_STEPS = 120, 2000, 25, 3


def write_inputs(folder, sites):
    names, random = [f"f{number}" for number in range(FEATURES)], np.random.default_rng(0)
    schema = Schema(columns=tuple(Column(name=name) for name in names), label="label")
    (folder / "schema.json").write_text(schema.model_dump_json())
    for site in sites:
        table = pl.DataFrame(random.normal(size=(ROWS, FEATURES)), schema=names)
        table.with_columns(label=random.choice(schema.classes, ROWS)).write_csv(folder / f"{site}.csv")


def cpu_s(cluster, names):
    return sum(sum(psutil.Process(cluster.processes[name].pid).cpu_times()[:2]) for name in names)


def peak_megabytes(cluster, name):
    status = Path(f"/proc/{cluster.processes[name].pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def time_steps(cluster, privacy):
    one_batch = "--set=training.steps=1", "--set=training.batch=256"
    options = "--schema=schema.json", f"--rounds={ROUNDS}", *one_batch, f"--privacy={privacy}"
    earlier = cluster.progress().get("run")
    cluster.start_training(*options, out=privacy)
    while cluster.progress().get("run") == earlier:
        time.sleep(0.1)
    marks = []
    for step in range(WARM_STEPS, ROUNDS + 1):
        cluster.await_step(step)
        marks.append((time.monotonic(), cpu_s(cluster, ["server"]), cpu_s(cluster, cluster.sites)))
    if cluster.end_of("train"):
        raise SystemExit(cluster.log("train"))

    record, sites = cluster.records(privacy)[WARM_STEPS], len(cluster.sites)
    assert len(record.contributors) == sites
    wall_s, server_s, sites_s = (np.subtract(marks[-1], marks[0]) / (len(marks) - 1)).tolist()
    return [
        sites,
        privacy,
        f"{wall_s:.2f} s",
        f"{max(after[0] - before[0] for before, after in pairwise(marks)):.2f} s",
        f"{server_s * 1000:.0f} ms",
        f"{sites_s / sites * 1000:.0f} ms",
        f"{record.bytes_to_sites / sites / 1000:.0f} kB",
        f"{record.bytes_from_sites / sites / 1000:.0f} kB",
        f"{statistics.median(peak_megabytes(cluster, name) for name in cluster.sites):.0f} MB",
        f"{peak_megabytes(cluster, 'server'):.0f} MB",
    ]


def measure(count):
    sites = [f"site-{number}" for number in range(count)]
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, sites) as cluster:
        write_inputs(Path(folder), sites)
        cluster.start_all("--allow=none")
        for site in sites:
            cluster.await_log(site, "is connected")
        return [time_steps(cluster, privacy) for privacy in ("masked", "none")]


if __name__ == "__main__":
    header = (
        "Sites, Privacy, Mean step, Slowest, Server CPU, Site CPU, To a site, From a site, Site memory, Server memory"
    )
    show(header.split(", "), [row for count in sys.argv[1:] or (3, 10) for row in measure(int(count))])
