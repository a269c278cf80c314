"""FLDID's tables: attack against benign, seed 0, from the last round.

    python benchmarks/fldid.py grid networks alone sizes classes    on RT-IoT2022, at one local epoch
    python benchmarks/fldid.py recurrent                            on RT-IoT2022, at ten
    python benchmarks/fldid.py table3                               on the whole X-IIoTID file, as published

Sums are in the clear here, since Paillier gives the same model bit for bit. A run on RT-IoT2022 takes about six
minutes of one core. Runs are kept in results/papers; delete it to run them again.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from measure import score, show
from paper_tables import main

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.sources import Sources
from fedids.detection.evaluation import evaluate_frames
from fedids.report.audit.overlap import unseen_test
from fedids.simulation.partition import load_partition
from fedids.training.checkpoint import Checkpoint
from fedids.training.export import model_of
from fedids.training.plan import Setup

FLDID = fedids.Recipe.load("fldid").with_settings({"privacy": "none"})
ONE_EPOCH = FLDID.with_settings({"training.epochs": 1})
SCORES = {title: ("binary", title.lower()) for title in ("Accuracy", "Precision", "Recall", "F1")}
SCORES["Accuracy, unseen rows"] = "unseen", "binary", "accuracy"


def train_and_score_each_round(recipe, data, device):
    """No round depends on how many follow it, so one run stands for all the shorter ones."""
    partition, rounds = load_partition(Sources(data), recipe), []
    unseen = unseen_test(partition)
    with TemporaryDirectory() as folder:

        def note(step, done, total):
            if step == "train":
                checkpoint = Checkpoint.load(Path(folder, "checkpoint.safetensors"))
                model = model_of(Setup(checkpoint.history.plan), checkpoint.state)
                scores, rest = (evaluate_frames(model, test, model.schema.label) for test in (partition.test, unseen))
                rounds.append({**scores, "unseen": rest})

        fedids.train(data, folder, recipe=recipe, device=device, workers=1, progress=note)
    return {"rounds": rounds}


def run_variants(run_all, variants):
    """The last round's scores of each variant, among 10 sites unless it says otherwise."""
    jobs = {
        name: [(ONE_EPOCH.with_settings({"data.sites": 10, **settings}), "rt-iot2022")]
        for name, settings in variants.items()
    }
    return {name: [run["rounds"][-1]] for name, [run] in run_all(train_and_score_each_round, jobs).items()}


def binary_scores(runs):
    return [score(runs, *path) for path in SCORES.values()]


def show_variants(run_all, title, variants):
    show([title, *SCORES], [[name, *binary_scores(runs)] for name, runs in run_variants(run_all, variants).items()])


def grid(run_all, recipe=ONE_EPOCH, data="rt-iot2022"):
    jobs = {sites: [(recipe.with_settings({"data.sites": sites}), data)] for sites in (2, 5, 10, 15)}
    rows = [
        [sites, rounds, *binary_scores([run["rounds"][rounds - 1]])]
        for sites, [run] in run_all(train_and_score_each_round, jobs).items()
        for rounds in (2, 4, 6, 8, 10)
    ]
    show(["Sites", "Rounds", *SCORES], rows)


def table3(run_all):
    known = KNOWN["x-iiotid"]
    if (rows := fedids.read(locate(known, None)[0]).height) != known.training.rows:
        raise SystemExit(f"Table 3 needs all {known.training.rows:,} rows of X-IIoTID, and this file has {rows:,}.")
    grid(run_all, FLDID, "x-iiotid")


def networks(run_all):
    variants = {kind: {"network.kind": kind} for kind in ("cnn-lstm", "cnn", "lstm", "gru", "mlp")}
    show_variants(run_all, "Network", variants)


def recurrent(run_all):
    """The networks that one local epoch is too little for, at the paper's ten."""
    variants = {kind: {"network.kind": kind, "training.epochs": FLDID.training.epochs} for kind in ("lstm", "gru")}
    show_variants(run_all, "Network", variants)


def alone(run_all):
    variants = {
        "federated": {},
        "pooled": {"data.sites": 1},
        "one site alone, with its tenth": {"data.sites": 1, "data.fraction": 0.1},
    }
    show_variants(run_all, "Training", variants)


def sizes(run_all):
    shares = (0.05, 0.1, 0.25, 0.5, 1)
    show_variants(run_all, "Training rows", {f"{share:.0%}": {"data.fraction": share} for share in shares})


def classes(run_all):
    [runs] = run_variants(run_all, {"all": {"data.classes": "all"}}).values()
    scores = [score(runs, "accuracy"), score(runs, "macro_f1"), score(runs, "unseen", "accuracy")]
    show(["Classes", "Accuracy", "Macro-F1", "Accuracy, unseen rows"], [[len(runs[0]["classes"]), *scores]])


if __name__ == "__main__":
    main(__doc__, [grid, networks, recurrent, alone, sizes, classes, table3])
