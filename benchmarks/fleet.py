"""What a step costs across real processes, on fedids' server and as a FLARE job: python benchmarks/fleet.py [SITES...]

The network is the default one, on 120 features, and sums are masked. Each site trains on a single batch a round, so
nearly all of a step is what the deployment adds: five round trips, the masks, the journals and the checkpoint.
Everything runs in a network namespace that has only loopback. FLARE's figures cover both of a party's processes.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from fedids.tables.schema import Column, Schema
from fedids.training.checkpoint import Checkpoint

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("benchmarks", "tests")]
from deploy.cluster import Cluster
from deploy.job.deployment import SERVER, Deployment
from isolation import command_for
from measure import peak_mb, show

FEATURES, ROWS, WARM_STEPS, STEPS = 120, 2000, 3, 30
OPTIONS = "--rounds=1000", "--set=training.steps=1", "--set=training.batch=256"
HEADER = [
    "Server",
    "Sites",
    "Step (s)",
    "Server's CPU (ms)",
    "A site's CPU (ms)",
    "To a site (kB)",
    "A site's memory (MB)",
]


def write_inputs(folder, sites):
    names, random = [f"f{number}" for number in range(FEATURES)], np.random.default_rng(0)
    schema = Schema(columns=tuple(Column(name=name) for name in names), label="label")
    (folder / "schema.json").write_text(schema.model_dump_json())
    for site in sites:
        table = pl.DataFrame(random.normal(size=(ROWS, FEATURES)), schema=names)
        table.with_columns(label=random.choice(schema.classes, ROWS)).write_csv(folder / f"{site}.csv")


def cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def time_steps(await_step, checkpoint, server, sites):
    """A row's figures, from a run that has taken its warm steps. `server` and each of `sites` are processes."""
    marks = []
    for step in (WARM_STEPS + 1, WARM_STEPS + 1 + STEPS):
        await_step(step)
        marks.append((time.monotonic(), cpu_s(server), statistics.mean(map(cpu_s, sites)), checkpoint().step))
    *spent, steps = np.subtract(marks[1], marks[0])
    wall_s, server_s, site_s = np.divide(spent, steps)
    records = checkpoint().history.records[WARM_STEPS:]
    assert all(len(record.contributors) == len(sites) for record in records)
    sent, memory = records[0].bytes_to_sites / len(sites), statistics.median(sum(map(peak_mb, site)) for site in sites)
    return [len(sites), f"{wall_s:.2f}", *(f"{x:.0f}" for x in (server_s * 1000, site_s * 1000, sent / 1000, memory))]


def on_own_server(folder, sites):
    with Cluster(folder, sites) as cluster:
        cluster.start_all()
        cluster.start_training("--schema=schema.json", *OPTIONS)
        cluster.await_step(WARM_STEPS)
        [path] = cluster.kits.glob("server/runs/*/checkpoint.safetensors")
        server, *others = ([psutil.Process(cluster.processes[name].pid)] for name in ("server", *sites))
        return ["fedids", *time_steps(cluster.await_step, partial(Checkpoint.load, path), server, others)]


def as_a_job(folder, sites):
    with Deployment(folder, sites) as flare:
        for name in sites:
            flare.set_up(name)
        flare.start()
        flare.write_job("job", *OPTIONS)
        flare.submit("job")
        flare.await_step("job", WARM_STEPS)
        server, *others = map(flare.family, (SERVER, *sites))
        await_step, checkpoint = partial(flare.await_step, "job"), partial(flare.checkpoint, "job")
        return ["FLARE job", *time_steps(await_step, checkpoint, server, others)]


def measure(result, *counts):
    rows = []
    for deployed in (on_own_server, as_a_job):
        for count in counts:
            sites = [f"site-{number}" for number in range(int(count))]
            with tempfile.TemporaryDirectory() as folder:
                write_inputs(Path(folder), sites)
                rows.append(deployed(folder, sites))
    Path(result).write_text(json.dumps(rows))


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile() as result:
        subprocess.run(command_for(measure, result.name, *sys.argv[1:] or (3, 10)), stdout=sys.stderr, check=True)
        show(HEADER, json.load(result))
