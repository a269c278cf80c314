"""What differential privacy costs: 10 sites, δ = 1e-5, scored on the test rows.

    python benchmarks/epsilon.py [classifier] [budget] [table-without-labels] [traffic]

The noise has no seed, so no figure repeats exactly.
"""

import logging
import os
import tempfile
from pathlib import Path

import polars as pl
from measure import run_parts, score, show, spread

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.synthetic import write_fleet

EPSILONS = (None, 8, 3, 1)
SEEDS = range(5)
SCRATCH = tempfile.TemporaryDirectory()


def train(data, epsilon, seeds=SEEDS, **options):
    for seed in seeds:
        yield fedids.train(data, tempfile.mkdtemp(dir=SCRATCH.name), epsilon=epsilon, seed=seed, workers=1, **options)


def flags(run, rows):
    return run.detector.predict(rows)["verdict"] == "attack"


def table(data, columns, **options):
    def row(epsilon):
        runs = [run.metrics for run in train(data, epsilon, **options)]
        return [epsilon or "no noise", *(score(runs, *path) for path in columns.values())]

    show(["ε", *columns], map(row, EPSILONS))


DETECTION = {"attacks caught": ("binary", "recall"), "false alarms": ("binary", "false_alarm_rate")}
CLASSES = {"accuracy": ("accuracy",), "macro-F1": ("macro_f1",), **DETECTION}


def classifier():
    unseen = {"accuracy, unseen rows": ("audit", "unseen", "accuracy")}
    table("rt-iot2022", CLASSES | unseen, recipe="trees", settings={"novelty": False})


def budget():
    table("rt-iot2022", CLASSES, recipe="trees", seeds=range(3))


def table_without_labels():
    """Learned from the normal rows of KDDTrain+, and scored on KDDTest+."""
    training, test = (fedids.read(path) for path in locate(KNOWN["nsl-kdd"], None))
    normal = training.filter(label="normal")
    is_normal = test["label"] == "normal"

    def row(epsilon):
        runs = list(train(normal, epsilon, range(3), label="none"))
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
            [flags(run, fresh) for run in train(demo, epsilon, range(3), label="none")],
            fresh["label"] == "benign",
        )
        shares = (spread(own.filter(rows).mean() for own in flagged) for rows in (~is_benign, is_benign))
        real = (pl.concat(flags(run, flows) for flows in later).mean() for run in train(recorded, epsilon, range(3)))
        return [epsilon or "no noise", *shares, spread(real)]

    show(["ε", "demo: attacks caught", "demo: false alarms", "recorded: false alarms"], map(row, EPSILONS))


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    run_parts(classifier, budget, table_without_labels, traffic)
