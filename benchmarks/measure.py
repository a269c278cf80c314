"""What benchmarks share: the cost of a command or a call, and Markdown tables. Memory is read from Linux's /proc."""

import logging
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import fedids

DATA = Path(os.environ.get("FEDIDS_DATA", ".")).absolute()
FEDIDS = Path(sys.executable).with_name("fedids")
logging.getLogger("fedids").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    peaks_mb: tuple[float, ...] = ()  # of a command's process and each of its workers


def cpu_seconds():
    """Of this process and its children, whether or not they have ended."""
    ended = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    running = (child.cpu_times() for child in psutil.Process().children())
    return sum(usage.ru_utime + usage.ru_stime for usage in ended) + sum(own.user + own.system for own in running)


def timed(work):
    """What a call returns, and its cost."""
    cpu_s, started = cpu_seconds(), time.perf_counter()
    result, wall_s = work(), time.perf_counter() - started
    return result, Cost(wall_s, cpu_seconds() - cpu_s)


def peak_mb(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def command(*arguments, program=FEDIDS):
    """The cost of a command, from its start to its end."""
    before, started, peaks = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), {}
    with tempfile.TemporaryFile() as notes:
        process = psutil.Popen([program, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=notes)
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):  # a process may end while it is read
                for member in (process, *process.children()):
                    peaks[member.pid] = peak_mb(member)
            time.sleep(min(0.5, max(0.01, (time.perf_counter() - started) / 50)))
        wall_s, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if process.returncode:
            notes.seek(0)
            raise SystemExit(f"{program} {arguments} failed:\n{notes.read().decode()}")
    return Cost(wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, tuple(peaks.values()))


def site_round_s(data, rounds, **options):
    """The CPU seconds that a round of training costs one of ten sites, leaving out the first round.

    Sites in one process share work, such as decrypting a total. So each site here has a process to itself, as it would
    in a deployment, and the site in the coordinator's process is not counted.
    """
    clock = []

    def note(step, done, total):
        if step == "train":
            workers = [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]
            assert len(workers) == 9
            clock.append(statistics.mean(sum(worker.cpu_times()[:2]) for worker in workers))
        if len(clock) == rounds:
            raise StopIteration

    with tempfile.TemporaryDirectory() as folder, suppress(StopIteration):
        fedids.train(data, folder, sites=10, workers=10, progress=note, **options)
    return (clock[rounds - 1] - clock[0]) / (rounds - 1)


def metrics_of(data, **options):
    """A run on one core. Sums are in the clear, since every mode of privacy gives the same model."""
    with tempfile.TemporaryDirectory() as folder:
        return fedids.train(data, folder, privacy="none", workers=1, **options).metrics


@contextmanager
def in_scratch():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def values(runs, *path):
    """One figure of several runs' metrics."""
    for key in path:
        runs = [run[key] for run in runs]
    return runs


def spread(figures, scale=100, decimals=2):
    """The mean, and the standard deviation unless all are the same. In per cent, unless `scale` says otherwise."""
    figures = [scale * figure for figure in figures]
    deviation = f"±{statistics.stdev(figures):,.{decimals}f}" if len(set(figures)) > 1 else ""
    return f"{statistics.mean(figures):,.{decimals}f}{deviation}"


def score(runs, *path, **form):
    return spread(values(runs, *path), **form)


def show(header, rows):
    def line(cells):
        return "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in cells)

    print(line(header), "|---" * len(header) + "|", *map(line, rows), "", sep="\n", flush=True)


def chosen(options):
    """Those of a dict's items that the command line names, or all of them."""
    if unknown := set(sys.argv[1:]) - set(options):
        raise SystemExit(f"There is no {', '.join(unknown)}. Choose from {', '.join(options)}.")
    return {name: options[name] for name in sys.argv[1:] or options}


def run_parts(*parts):
    for part in chosen({part.__name__: part for part in parts}).values():
        part()
