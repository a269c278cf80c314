"""What benchmarks share: the cost of a whole command, and Markdown tables."""

import itertools
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psutil

RESULTS = Path(__file__).parents[1] / "results"


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    megabytes: float

    def __str__(self):
        return f"{self.wall_s:.2f} s, {self.megabytes:,.0f} MB"


def command(*arguments):
    """The cost of a `fedids` command, from the interpreter's start to its end."""
    return cost_of([Path(sys.executable).with_name("fedids"), *arguments])


def cost_of(line):
    """Memory is the sum of the peaks of the process and its workers, which Linux keeps for each."""
    before, started, peaks = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), {}
    with tempfile.TemporaryFile() as notes:
        process = psutil.Popen(list(map(str, line)), stdout=subprocess.DEVNULL, stderr=notes)
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for member in (process, *process.children()):
                    peaks[member.pid] = int(
                        Path(f"/proc/{member.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    )
            time.sleep(min(0.5, max(0.02, (time.perf_counter() - started) / 50)))
        wall_s, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if process.returncode:
            notes.seek(0)
            raise SystemExit(f"{line} failed:\n{notes.read().decode()}")
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(wall_s, cpu_s, sum(peaks.values()) * 1024 / 1e6)


def long_log(log, path, flows):
    """A Zeek log again and again, each copy a minute after the last, until it has so many flows."""
    rows = pl.read_csv(log, separator="\t", comment_prefix="#", has_header=False, infer_schema=False)
    header = "".join(line for line in log.read_text().splitlines(keepends=True)[:10] if line.startswith("#"))
    starts = rows.to_series().cast(pl.Float64)
    with path.open("wb") as file:
        file.write(header.encode())
        for copy in range(flows // rows.height):
            later = rows.with_columns(starts + copy * (starts.max() - starts.min() + 60))
            later.write_csv(file, separator="\t", include_header=False, quote_style="never")


def spread(values, scale=100, decimals=2):
    """The mean and the standard deviation."""
    values = [scale * value for value in values]
    deviation = f" ± {statistics.stdev(values):,.{decimals}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):,.{decimals}f}{deviation}"


def score(runs, *path, **form):
    """The spread of one figure of several runs' metrics, in per cent unless `scale` says otherwise."""
    for key in path:
        runs = [run[key] for run in runs]
    return spread(runs, **form)


def show(header, rows):
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print(flush=True)


def run_parts(*parts):
    """Run the functions named on the command line, or all of them."""
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        raise SystemExit(f"No part {', '.join(unknown)}. The parts are {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
