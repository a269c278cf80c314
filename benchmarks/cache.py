"""The one cache. Its key holds the product's and the benchmarks' source, so nothing in it outlives a change to either.

It keeps scores and models, so that tables can share runs and an interrupted section goes on. It never keeps a time.
"""

import hashlib
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from loky import cpu_count

import fedids
from fedids.files import source_digest, write_atomically

HERE = Path(__file__).absolute().parent


def short_digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


FOLDER = HERE.parent / "results" / short_digest([source_digest(), source_digest(HERE)])


def results(function, jobs):
    """`function(*job)` by job. Those that are not kept yet run side by side, one to a core."""
    name = Path(function.__code__.co_filename).stem, function.__name__
    files = {job: FOLDER / f"{short_digest([name, job])}.json" for job in jobs}
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    with ProcessPoolExecutor(cpu_count(), multiprocessing.get_context("spawn")) as pool:
        missing = [(function, job, file) for job, file in files.items() if not file.exists()]
        list(pool.map(keep, missing))
    return {job: json.loads(file.read_text()) for job, file in files.items()}


def keep(task):
    function, job, file = task
    write_atomically(file, json.dumps(function(*job)).encode())


def over_seeds(function, jobs, seeds):
    """By job, the list of `function(*job, seed)`."""
    found = results(function, [(*job, seed) for seed in seeds for job in jobs])
    return {job: [found[*job, seed] for seed in seeds] for job in jobs}


def trained(name, data, **options):
    """The folder of the run of this name. `data` is a function that gives what it trains on."""
    folder = FOLDER / name
    if not (folder / "metrics.json").exists():
        fedids.train(data(), folder, overwrite=True, workers=1, **options)
    return folder
