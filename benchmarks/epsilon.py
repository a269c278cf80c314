"""What differential privacy costs: δ = 1e-5, and default settings.

    python benchmarks/epsilon.py [trees] [table-without-labels] [traffic]

The noise has no seed, so no figure repeats exactly.
"""

import logging
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import polars as pl
from measure import run_parts, score, show, spread

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.sources import Sources
from fedids.data.synthetic import write_fleet
from fedids.detection.evaluation import evaluate_frames
from fedids.options import RunOptions
from fedids.simulation.run import Simulation
from fedids.training.folder import RunFolder
from fedids.training.recipe import resolve_recipe

EPSILONS = (8, 3, 1, None)
SCRATCH = tempfile.TemporaryDirectory()


def train(data, epsilon, **options):
    for seed in range(3):
        yield fedids.train(data, tempfile.mkdtemp(dir=SCRATCH.name), epsilon=epsilon, seed=seed, workers=1, **options)


def flags(run, rows):
    return run.detector.predict(rows)["verdict"] == "attack"


def both_ways(epsilon, seed):
    """A run's scores by its trees alone, and as the whole detector. The report, which takes long, is left out."""
    options, started = RunOptions(epsilon=epsilon, seed=seed), time.process_time()
    recipe = resolve_recipe("trees", options.changes)
    simulation = Simulation.load(Sources.of("rt-iot2022", options), recipe, options, None)
    finished = simulation.run(RunFolder(Path(tempfile.mkdtemp(dir=SCRATCH.name))), workers=1)
    model, metrics = finished.results(simulation.partition)
    alone = model.with_rule(replace(model.rule, baseline=None, margin_threshold=0.0))
    cpu_s = time.process_time() - started
    return {"alone": evaluate_frames(alone, simulation.partition.test, model.schema.label), **metrics, "cpu_s": cpu_s}


def trees():
    columns = {
        "trees alone: accuracy": ("alone", "accuracy"),
        "macro-F1": ("alone", "macro_f1"),
        "false alarms": ("alone", "binary", "false_alarm_rate"),
        "at the budget: accuracy": ("accuracy",),
        "attacks caught": ("binary", "recall"),
        "its false alarms": ("binary", "false_alarm_rate"),
    }

    def row(epsilon):
        runs = [both_ways(epsilon, seed) for seed in range(5)]
        scores = (score(runs, *path) for path in columns.values())
        return [epsilon or "no noise", *scores, score(runs, "cpu_s", scale=1, decimals=0)]

    show(["ε", *columns, "CPU seconds"], map(row, EPSILONS))


def table_without_labels():
    """Learned from the normal rows of KDDTrain+, and scored on KDDTest+."""
    training, test = (fedids.read(path) for path in locate(KNOWN["nsl-kdd"], None))
    normal = training.filter(label="normal")
    is_normal = test["label"] == "normal"

    def row(epsilon):
        runs = list(train(normal, epsilon, label="none"))
        held_out = [run.metrics["unlabelled"]["flagged"] / run.metrics["unlabelled"]["rows"] for run in runs]
        flagged = [flags(run, test) for run in runs]
        shares = (spread(own.filter(rows).mean() for own in flagged) for rows in (~is_normal, is_normal))
        return [epsilon or "no noise", *shares, spread(held_out)]

    show(["ε", "attacks caught", "false alarms", "false alarms, held-out training rows"], map(row, EPSILONS))


def traffic():
    """Without labels: the demo's synthetic fleet, scored on its next day, and the recorded networks' normal traffic."""
    fleet = write_fleet(Path(SCRATCH.name), 0)
    demo, fresh = [fedids.read(path).filter(label="benign") for path in fleet.sites], fedids.read(fleet.fresh_labelled)
    folders = sorted(Path(os.environ["FEDIDS_DATA"]).glob("sites/*/learn"))
    recorded = {folder.parent.name: fedids.read(folder) for folder in folders}
    later = [fedids.read(folder.with_name("normal")) for folder in folders]
    print(f"Flows: {sum(map(len, demo)):,} in the demo, and {sum(map(len, recorded.values())):,} recorded.\n")

    def row(epsilon):
        flagged, is_benign = (
            [flags(run, fresh) for run in train(demo, epsilon, label="none")],
            fresh["label"] == "benign",
        )
        shares = (spread(own.filter(rows).mean() for own in flagged) for rows in (~is_benign, is_benign))
        real = (pl.concat(flags(run, flows) for flows in later).mean() for run in train(recorded, epsilon))
        return [epsilon or "no noise", *shares, spread(real)]

    show(["ε", "demo: attacks caught", "demo: false alarms", "recorded: false alarms"], map(row, EPSILONS))


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    run_parts(trees, table_without_labels, traffic)
