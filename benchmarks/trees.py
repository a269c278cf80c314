"""Growing trees on RT-IoT2022: a masked run of 10 sites, pooled LightGBM, and XGBoost's own federated mode.

Each is timed from rows in memory to a trained model, on all cores, and scored by its classifier alone. XGBoost's server
listens on every interface, so the script starts itself again in a network namespace that has only a loopback.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import xgboost
from measure import show, spread
from runs import LIGHTGBM_OPTIONS, columns
from xgboost.federated import FederatedTracker

from fedids.data.sources import Sources
from fedids.features.rows import Rows
from fedids.simulation.partition import load_partition
from fedids.simulation.run import Simulation
from fedids.training.export import model_of
from fedids.training.folder import RunFolder
from fedids.training.recipe import Recipe

PORT, XGBOOST_ROUNDS = 9091, 30


def masked(recipe, partition, test):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        finished = Simulation(recipe, partition).run(RunFolder(Path(folder)))
        model = model_of(finished.setup, finished.state)
        return time.perf_counter() - started, model.logits(model.rule.encoder.encode(test))


def pooled(sites, classes, test):
    started = time.perf_counter()
    options = LIGHTGBM_OPTIONS | {"num_class": classes}
    booster = lightgbm.train(options, lightgbm.Dataset(*map(np.concatenate, zip(*sites, strict=True))))
    return time.perf_counter() - started, booster.predict(test)


def xgboost_site(rank, count, rows, classes, results):
    where = {"federated_server_address": f"127.0.0.1:{PORT}", "federated_world_size": count, "federated_rank": rank}
    with xgboost.collective.CommunicatorContext(dmlc_communicator="federated", **where):
        xgboost.collective.allreduce(np.zeros(1), xgboost.collective.Op.SUM)  # waits until all have started
        started = time.perf_counter()
        options = {"objective": "multi:softprob", "num_class": classes, "nthread": 1}
        booster = xgboost.train(options, xgboost.DMatrix(*rows), XGBOOST_ROUNDS)
        if rank == 0:
            results.put((time.perf_counter() - started, booster.save_raw()))


def federated_xgboost(sites, classes, test):
    """Its sums are in the clear."""
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    for rank, rows in enumerate(sites):
        context.Process(target=xgboost_site, args=(rank, len(sites), rows, classes, results), daemon=True).start()
    seconds, model = results.get(timeout=600)
    return seconds, xgboost.Booster(model_file=model).predict(xgboost.DMatrix(test))


def main():
    recipe = Recipe.load("trees")
    partition = load_partition(Sources("rt-iot2022"), recipe)
    test = Rows.from_frame(pl.concat(list(partition.test)), partition.schema)
    plain = (
        [(columns(site.training), site.training.labels) for site in partition.sites.values()],
        len(partition.schema.classes),
        columns(test),
    )
    server = FederatedTracker(len(partition.sites), PORT, secure=False)
    server.start()
    sides = {
        "`trees`, masked": lambda: masked(recipe, partition, test),
        "LightGBM, pooled, 100 rounds": lambda: pooled(*plain),
        f"XGBoost, federated, unmasked, {XGBOOST_ROUNDS} rounds": lambda: federated_xgboost(*plain),
    }
    timed = ((name, *side()) for name, side in sides.items())
    rows = ([name, f"{took:.1f}", spread([np.mean(scores.argmax(1) == test.labels)])] for name, took, scores in timed)
    show(["", "Seconds", "Accuracy"], rows)
    os._exit(0)  # XGBoost's server cannot be stopped.


if __name__ == "__main__":
    if sys.argv[1:] == ["inside"]:
        main()
    script = 'ip link set lo up && "$0" "$1" inside'
    subprocess.run(["unshare", "--map-root-user", "--net", "sh", "-c", script, sys.executable, __file__], check=True)
