"""Novel attacks, the false-alarm budget and the label situations on tables: the default recipe, 10 sites, seeds 0 to 4.

    python benchmarks/novelty.py [nsl-kdd] [withheld] [budget] [labels] [unlabelled] [choices]

Results are kept under results/novelty; delete that folder after changing the code.
"""

import json
import logging
import tempfile
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path

import numpy as np
import polars as pl
from measure import RESULTS, run_parts, score, show, spread
from withheld import validation_split

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.sources import Sources
from fedids.detection.evaluation import evaluate_frames
from fedids.simulation.partition import load_partition
from fedids.simulation.run import Simulation
from fedids.tables.conform import conform
from fedids.training.export import model_of
from fedids.training.folder import RunFolder
from fedids.training.recipe import resolve_recipe
from fedids.training.steps.novelty import BaselineStep, CalibrateStep

SEEDS = range(5)
ALONE = "classifier alone"
ALARMS, CAUGHT = ("binary", "false_alarm_rate"), ("binary", "recall")
COLUMNS = {
    "attack or benign": ("binary", "accuracy"),
    "false alarms": ALARMS,
    "accuracy": ("accuracy",),
    "macro-F1": ("macro_f1",),
    "weighted F1": ("weighted_f1",),
}


def kept(function):
    """Keep a function's result on disk, by its arguments."""

    @wraps(function)
    def load(*arguments):
        file = RESULTS / "novelty" / f"{'-'.join(map(str, [function.__name__, *arguments]))}.json"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(function(*arguments)))
        return json.loads(file.read_text())

    return load


@cache
def training_rows(name):
    """A known set's training file, with which of its rows are benign."""
    frame, schema = fedids.read(locate(KNOWN[name])[0]), KNOWN[name].schema(KNOWN[name].label)
    return frame, conform(frame, schema, name)[schema.label].is_in(schema.benign)


def train(sources, seed, rates=(0.01,), *, site_rows=True, **settings):
    """The test scores of one trained network: alone, and with the last steps taken at each rate."""
    recipe = resolve_recipe("default", {**settings, "seed": seed, "privacy": "none"})
    partition = load_partition(sources, recipe)
    if not site_rows:
        name, data = next(iter(partition.sites.items()))
        nothing = data.training.take(slice(0))
        partition = replace(partition, sites={name: replace(data, training=nothing, validation=nothing)})
    with tempfile.TemporaryDirectory() as folder:
        finished = Simulation(recipe, partition).run(RunFolder(Path(folder)), workers=1)
    models = {str(rate): at_rate(finished, partition, rate) for rate in rates}
    first = models[str(rates[0])]
    models[ALONE] = first.with_rule(replace(first.rule, baseline=None, margin_threshold=0.0))
    return {name: evaluate_frames(model, partition.test, model.schema.label) for name, model in models.items()}


def at_rate(finished, partition, rate):
    """The model that `--false-alarms` would have given. Training does not depend on it, and is not repeated."""
    plan, state = finished.setup.plan, finished.state
    setup = replace(finished.setup, plan=replace(plan, recipe=plan.recipe.with_settings({"false_alarms": rate})))
    parties = [*partition.sites.values(), *filter(None, [partition.coordinator])]
    for step in (BaselineStep(setup), CalibrateStep(setup)) if rate != plan.recipe.false_alarms else ():
        shares = [share for party in parties if (share := step.contribute(state, party, 0))]
        state = step.advance(state, {name: np.sum([share[name] for share in shares], axis=0) for name in shares[0]})
    return model_of(setup, state)


def over_seeds(function, *arguments):
    """For each variant, its metrics seed by seed."""
    runs = [function(*arguments, seed) for seed in SEEDS]
    return {variant: [run[variant] for run in runs] for variant in runs[0]}


@kept
def coordinator_run(labels, site_rows, seed):
    return train(Sources("nsl-kdd"), seed, (0.01, 0.03), site_rows=site_rows, **{"data.coordinator_rows": labels})


def nsl_kdd():
    found = over_seeds(coordinator_run, 50_000, True)
    show(
        ["budget", *COLUMNS],
        [[name, *(score(runs, *path) for path in COLUMNS.values())] for name, runs in found.items()],
    )


def labels():
    rows = []
    for count in (100, 500, 5000, 50_000):
        for site_rows in (False, True):
            runs = over_seeds(coordinator_run, count, site_rows)["0.01"]
            figures = (score(runs, *COLUMNS[name]) for name in ("attack or benign", "false alarms", "accuracy"))
            rows.append([f"{count:,}", "with" if site_rows else "without", *figures])
    show(["labels", "sites' rows", "attack or benign", "false alarms", "five classes"], rows)


@kept
def withheld_run(attack, seed):
    frame, _ = training_rows("rt-iot2022")
    is_withheld = frame["Attack_type"] == attack
    trained, tested = frame.filter(~is_withheld), frame.filter(is_withheld)
    return train(Sources(trained, test=tested), seed, **{"data.fraction": 0.8})


def withheld():
    frame, benign = training_rows("rt-iot2022")
    attacks = dict(sorted(frame.filter(~benign)["Attack_type"].value_counts().rows()))
    runs = [[withheld_run(attack, seed) for attack in attacks] for seed in SEEDS]
    recall = np.array([[[run[name]["binary"]["recall"] for name in (ALONE, "0.01")] for run in row] for row in runs])
    rows = [[name, f"{count:,}", *map(spread, recall[:, at].T)] for at, (name, count) in enumerate(attacks.items())]
    show(["withheld class", "rows", ALONE, "default"], [*rows, ["mean", "", *map(spread, recall.mean(axis=1).T)]])


@kept
def budget_run(name, seed):
    return train(Sources(training_rows(name)[0]), seed, (0.01, 0.001, 0.05))


def budget():
    rates = ("0.001", "0.01", "0.05")
    found = {name: over_seeds(budget_run, name) for name in ("rt-iot2022", "nsl-kdd")}
    rows = [[name, *(score(runs[rate], *ALARMS, decimals=3) for rate in rates)] for name, runs in found.items()]
    show(["false alarms at a budget of", *rates], rows)
    print(f"{twins():.2%} of RT-IoT2022's rows are attacks with the very features of a benign row.\n")


def twins():
    frame, benign = training_rows("rt-iot2022")
    hashes = conform(frame, KNOWN["rt-iot2022"].schema("none"), "rt-iot2022").hash_rows()
    return (~benign & hashes.is_in(hashes.filter(benign).implode())).mean()


@kept
def unlabelled_run(name, attack, mixed_in, trim, seed):
    """Benign rows with 5% of attacks or none, and no labels; the test rows are other rows of the same kinds."""
    frame, benign = training_rows(name)
    label = KNOWN[name].label
    attacks = frame.filter(~benign if attack == "all" else pl.col(label) == attack)
    normal, attacks = (rows.sample(fraction=1, shuffle=True, seed=seed) for rows in (frame.filter(benign), attacks))
    fit, hidden = 9500, 500
    trained = pl.concat([normal[:fit], attacks[: hidden if mixed_in else 0]]).drop(label)
    schema = KNOWN[name].schema(label).binary()
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(schema.model_dump_json())
        file.flush()
        sources = Sources(trained, test=pl.concat([normal[fit:], attacks[hidden:]]), schema=file.name)
        return train(sources, seed, rounds=1, trim=trim)


def unlabelled():
    cases = {"rt-iot2022": ("all", "NMAP_TCP_scan"), "nsl-kdd": ("all", "neptune", "portsweep")}
    rows = []
    for name, attacks in cases.items():
        for attack in attacks:
            situations = ((False, True), (True, False), (True, True))
            clean, learned, trimmed = (over_seeds(unlabelled_run, name, attack, *case)["0.01"] for case in situations)
            caught = (score(runs, *CAUGHT, decimals=1) for runs in (clean, learned, trimmed))
            rows.append([name, attack, *caught, score(clean, *ALARMS), score(trimmed, *ALARMS)])
    caught = ["caught: clean", "5%, `trim=false`", "5%"]
    show(["data", "attacks", *caught, "false alarms: clean", "5%"], rows)


@kept
def on_validation_rows(labels, rate, tuned, seed):
    """Untuned, the coordinator takes 40 steps a round, which is four times 10, and the weights do not decay."""
    training, known, new = validation_split(seed)
    settings = {} if tuned else {"training.steps": 10, "training.weight_decay": 0}
    options = {"coordinator_rows": labels, "false_alarms": rate, "seed": seed, "privacy": "none", "workers": 1}
    with tempfile.TemporaryDirectory() as folder:
        run = fedids.train(training, folder, test=known, settings=settings, **options)
        return {"known": run.metrics, "new": run.detector.evaluate(new)}


def choices():
    """What weight decay and a lone coordinator's extra steps do, within KDDTrain+, over seeds 10 to 21."""
    paths = [("known", "accuracy"), ("known", "macro_f1"), ("new", "accuracy")]
    rows = []
    for labels, rate in ((500, 0.03), (50_000, 0.03), (50_000, 0.01)):
        sides = [[on_validation_rows(labels, rate, tuned, seed) for seed in range(10, 22)] for tuned in (False, True)]
        rows.append([f"{labels:,}", rate, *(score(runs, *path, decimals=1) for path in paths for runs in sides)])
    show(["labels", "budget", "accuracy: without", "with", "macro-F1", "with", "withheld kinds", "with"], rows)


logging.disable(logging.WARNING)
run_parts(nsl_kdd, withheld, budget, labels, unlabelled, choices)
