"""The false-alarm budget and the label situations on tables: the default recipe, 10 sites, seeds 0 to 4.

    python benchmarks/novelty.py [budget] [labels] [unlabelled] [choices]

Results are kept under results/runs; delete that folder after changing the code.
"""

import logging
import tempfile

import polars as pl
from measure import run_parts, score, show
from runs import kept, over_seeds, train, training_rows
from withheld import validation_split

import fedids
from fedids.data.known import KNOWN
from fedids.data.sources import Sources
from fedids.tables.conform import conform

ALARMS, CAUGHT = ("binary", "false_alarm_rate"), ("binary", "recall")
COLUMNS = {"attack or benign": ("binary", "accuracy"), "false alarms": ALARMS, "five classes": ("accuracy",)}


@kept
def coordinator_run(labels, site_rows, seed):
    return train(Sources("nsl-kdd"), seed, site_rows=site_rows, **{"data.coordinator_rows": labels})


def labels():
    rows = []
    for count in (100, 500, 5000, 50_000):
        for site_rows in (False, True):
            runs = over_seeds(coordinator_run, count, site_rows)["0.01"]
            figures = (score(runs, *path) for path in COLUMNS.values())
            rows.append([f"{count:,}", "with" if site_rows else "without", *figures])
    show(["labels", "sites' rows", *COLUMNS], rows)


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
run_parts(budget, labels, unlabelled, choices)
