"""Peak memory and CPU time as the rows grow: python benchmarks/memory.py [--rows N]... [PART...]

Flows are a synthetic site's Zeek log, again and again at later times. The table is UNSW-NB15 again and again, with its
durations jittered so that rows differ, and its schema is inferred. Files are written below the working folder, which
needs 20 GB for ten million rows and must not be in memory. Linux only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from measure import long_log, show

from fedids.data.synthetic import write_fleet

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from deploy.cluster import FEDIDS, Cluster

UNSW = Path(os.environ["FEDIDS_DATA"]).absolute() / "tables/unsw-nb15.csv.gz"


@cache
def fleet():
    return write_fleet(Path("fleet").absolute(), seed=0)


@cache
def log(rows):
    long_log(fleet().fresh, path := Path(f"{rows}.conn.log").absolute(), rows)
    return path


@cache
def csv(rows):
    table, random = pl.read_csv(UNSW, infer_schema=False), np.random.default_rng(0)
    with (path := Path(f"{rows}.csv").absolute()).open("wb") as file:
        for top in range(0, rows, table.height):
            jitter = pl.Series(random.integers(0, 1000, table.height) / 1e6)
            copy = table.with_columns(id=pl.row_index() + top, dur=(pl.col("dur").cast(pl.Float64) + jitter).round(6))
            copy.head(rows - top).write_csv(file, include_header=not top)
    return path


def megabytes(pid, measure):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{measure}:")[1].split()[0]) * 1024 / 1e6


def scratch_gigabytes(folder):
    with suppress(OSError):
        return sum(file.stat().st_size for rows in ("**/.scratch-*/*", "**/rows-*") for file in folder.glob(rows)) / 1e9
    return 0


def command(*arguments):
    """The peak of the largest process, the CPU time of them all, and the most that was seen on disk."""
    line, out, disk = [*FEDIDS, *map(str, arguments)], Path(tempfile.mkdtemp(dir=".")), 0
    with tempfile.TemporaryFile() as notes:
        process = subprocess.Popen([*line, "--out", out], stdout=notes, stderr=notes)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            disk = max(disk, scratch_gigabytes(out))
            time.sleep(0.5)
        _, process.returncode, usage = ended
        if process.returncode:
            notes.seek(0)
            raise SystemExit(f"{line} failed:\n{notes.read().decode()}")
    return usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime, disk


def flows(rows):
    return command("train", log(rows))


def table(rows):
    return command("train", csv(rows), "--label", "attack_cat")


def table_at_one_site(rows):
    return command("train", csv(rows), "--label", "attack_cat", "--sites", 1)


def three_trees(rows):
    """The first trees take the most memory, since they fit the fewest rows."""
    return command("train", csv(rows), "--label", "attack_cat", "--recipe", "trees", "--rounds", 3)


def deployed_site(rows):
    """The site's process alone, and last what it holds a few seconds after the run."""
    with Cluster(tempfile.mkdtemp(dir=Path.cwd()), ["a"]) as cluster:
        cluster.start_server()
        cluster.start_site("a", "--min-sites=1", data=log(rows))
        cluster.await_log("a", "is connected")
        cluster.start_training("--min-sites=1")
        site, disk = psutil.Process(cluster.processes["a"].pid), 0
        while cluster.processes["train"].poll() is None:
            disk = max(disk, scratch_gigabytes(cluster.kits))
            time.sleep(0.5)
        if cluster.end_of("train"):
            raise SystemExit(cluster.log("train"))
        time.sleep(15)
        return megabytes(site.pid, "VmHWM"), sum(site.cpu_times()[:2]), disk, megabytes(site.pid, "VmRSS")


def calibrate(rows):
    small = tempfile.mkdtemp(dir=".")
    subprocess.run([*FEDIDS, "train", log(20_000), "--out", small], capture_output=True, check=True)
    return command("calibrate", small, log(rows), "--flagged", "attack")


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (flows, deployed_site, table, table_at_one_site, three_trees, calibrate)
}


def measured(parts, sizes):
    for name in parts:
        for rows in sizes:
            peak, cpu_s, disk, *idle = PARTS[name](rows)
            yield name, f"{rows:,}", f"{peak:,.0f}", f"{idle[0]:,.0f}" if idle else "", f"{cpu_s:,.0f}", f"{disk:.1f}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--rows", type=int, action="append")
    given, here = parser.parse_args(), Path.cwd()
    with tempfile.TemporaryDirectory(dir=here) as folder:
        os.chdir(folder)
        header = "", "Rows", "Peak of the largest process, MB", "When idle, MB", "CPU, s", "On disk, GB"
        show(header, measured(given.parts or PARTS, given.rows or (1_000_000, 10_000_000)))


if __name__ == "__main__":
    main()
