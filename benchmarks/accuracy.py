"""The recipes `default` and `trees` beside pooled LightGBM: 10 sites, seeds 0 to 4, scored on the test rows.

    python benchmarks/accuracy.py [targets] [rt-iot2022] [unsw-nb15] [nsl-kdd] [withheld] [cost]

UNSW-NB15 is read from tables/unsw-nb15.csv.gz under FEDIDS_DATA. Each run is kept under results/runs, so an interrupted
benchmark goes on where it was; delete that folder after changing the code.
"""

import logging
import os
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
from measure import command, run_parts, score, show, spread
from runs import ALONE, SEEDS, kept, over_seeds, parties_of, scores, train, training_rows

import fedids
from fedids.data.sources import Sources
from fedids.features.rows import Rows
from fedids.simulation.partition import load_partition
from fedids.training.recipe import resolve_recipe

RECIPES, LIGHTGBM, SKEWED = ("default", "trees"), "LightGBM", "dirichlet:0.1"
BUDGETS = {"rt-iot2022": (0.01, 0.001), "unsw-nb15": (0.01,), "nsl-kdd": (0.01, 0.03)}
BINARY, ALARMS, RECALL = ("binary", "accuracy"), ("binary", "false_alarm_rate"), ("binary", "recall")
ACCURACY, MACRO_F1 = ("accuracy",), ("macro_f1",)


@cache
def sources_of(data):
    if data == "unsw-nb15":
        return Sources(fedids.read(Path(os.environ["FEDIDS_DATA"], "tables/unsw-nb15.csv.gz")), label="attack_cat")
    return Sources(data if data == "nsl-kdd" else training_rows(data)[0])


@kept
def table_run(data, recipe, split, seed):
    settings = {"data.split": split, "data.coordinator_rows": 50_000 * (data == "nsl-kdd")}
    if recipe != LIGHTGBM:
        return train(sources_of(data), seed, BUDGETS[data], recipe=recipe, **settings)
    return pooled(load_partition(sources_of(data), resolve_recipe("default", {**settings, "seed": seed})), data, seed)


def pooled(partition, data, seed):
    """LightGBM on all the labelled training rows. It has no novelty score, so its threshold takes the whole budget."""
    schema = partition.schema
    training, validation = (
        Rows.concatenate([(rows := getattr(party, part)).select(rows.labels >= 0) for party in parties_of(partition)])
        for part in ("training", "validation")
    )

    def columns(rows):
        rows = rows.take(slice(None))
        return np.column_stack([rows.numbers, rows.codes])

    # LightGBM's defaults diverge on the rarest classes without some regularisation.
    options = {"objective": "multiclass", "num_class": len(schema.classes), "lambda_l2": 1, "seed": seed}
    categories = list(range(len(schema.numbers), len(schema.columns)))
    examples = lightgbm.Dataset(columns(training), training.labels, categorical_feature=categories)
    booster = lightgbm.train(options | {"num_threads": 1, "verbose": -1}, examples)

    def judge(rows):
        logits = booster.predict(columns(rows), raw_score=True, num_threads=1)
        return logits, logits[:, ~schema.is_benign].max(axis=1) - logits[:, schema.is_benign].max(axis=1)

    def classify(threshold, frame):
        logits, margins = judge(Rows.from_frame(frame, schema))
        return np.where(schema.is_benign != (margins > threshold)[:, None], logits, -np.inf).argmax(axis=1)

    benign = judge(validation.select(schema.is_benign[validation.labels]))[1]
    thresholds = {str(rate): np.quantile(benign, 1 - rate, method="higher") for rate in BUDGETS[data]} | {ALONE: 0}
    return {name: scores(partition, partial(classify, threshold)) for name, threshold in thresholds.items()}


@kept
def withheld_run(attack, recipe, seed):
    frame, _ = training_rows("rt-iot2022")
    is_withheld = frame["Attack_type"] == attack
    trained, tested = frame.filter(~is_withheld), frame.filter(is_withheld)
    return train(Sources(trained, test=tested), seed, recipe=recipe, **{"data.fraction": 0.8})


def attack_rows():
    frame, benign = training_rows("rt-iot2022")
    return dict(sorted(frame.filter(~benign)["Attack_type"].value_counts().rows()))


def withheld_recall(recipe, budget="0.01"):
    """[attack classes, seeds]."""
    runs = [[withheld_run(attack, recipe, seed)[budget] for seed in SEEDS] for attack in attack_rows()]
    return np.array([[run["binary"]["recall"] for run in row] for row in runs])


def figures(data, budget, path, recipe, split="iid"):
    """Seed by seed. Pooled rows have no split."""
    found = over_seeds(table_run, data, recipe, "iid" if recipe == LIGHTGBM else split)[str(budget)]
    for key in path:
        found = [run[key] for run in found]
    return np.array(found)


def targets():
    """Each figure with its target for the two recipes. Those on missed attacks are ceilings."""
    rt, unsw, nsl = (partial(partial, figures, data) for data in BUDGETS)
    worst, missed = rt(0.01, MACRO_F1, split=SKEWED), unsw(0.01, RECALL)
    lines = {
        "RT-IoT2022, accuracy": (rt(0.01, ACCURACY), 99.2, 99.55),
        "the same at a budget of 0.001": (rt(0.001, ACCURACY), 98.8, 99.3),
        "RT-IoT2022 at Dirichlet 0.1, macro-F1 of the worst seed": (lambda recipe: [worst(recipe).min()], 91, 94),
        "UNSW-NB15, attacks missed": (lambda recipe: 1 - missed(recipe), 6, 6),
        "UNSW-NB15 at Dirichlet 0.1, attacks missed": (lambda recipe: 1 - missed(recipe, SKEWED), 9, 6),
        "NSL-KDD, attack or benign": (nsl(0.01, BINARY), 85.5, 88),
        "the same at a budget of 0.03": (nsl(0.03, BINARY), 90, 90),
        "NSL-KDD at a budget of 0.03, five classes": (nsl(0.03, ACCURACY), 82, 83),
        "RT-IoT2022, recall of a withheld class": (lambda recipe: withheld_recall(recipe).mean(axis=0), 88, 92),
    }
    rows = []
    for name, (figure, *aims) in lines.items():
        cells = [name]
        for recipe, aim in zip(RECIPES, aims, strict=True):
            gap = 100 * np.mean(found := figure(recipe)) - aim
            cells += [spread(found), f"{aim}, {'met' if (gap <= 0 if 'missed' in name else gap >= 0) else 'missed'}"]
        rows.append([*cells, "" if "withheld" in name else spread(figure(LIGHTGBM))])
    show(["", "`default`", "target", "`trees`", "target", "pooled LightGBM"], rows)


def details(data, splits, columns):
    lines = [(recipe, split) for split in splits for recipe in RECIPES] + [(LIGHTGBM, "iid")]
    rows = [
        [recipe, "pooled" if recipe == LIGHTGBM else split, budget, *(score(runs, *path) for path in columns.values())]
        for recipe, split in lines
        for budget, runs in over_seeds(table_run, data, recipe, split).items()
    ]
    show([data, "split", "budget", *columns], rows)


def rt_iot2022():
    columns = {"accuracy": ACCURACY, "macro-F1": MACRO_F1, "false alarms": ALARMS}
    details("rt-iot2022", ("iid", SKEWED), columns | {"accuracy, unseen rows": ("unseen", "accuracy")})


def unsw_nb15():
    columns = {"attacks caught": RECALL, "false alarms": ALARMS, "accuracy": ACCURACY, "macro-F1": MACRO_F1}
    details("unsw-nb15", ("iid", SKEWED), columns)


def nsl_kdd():
    columns = {"attack or benign": BINARY, "false alarms": ALARMS, "five classes": ACCURACY}
    details("nsl-kdd", ("iid",), columns | {"weighted F1": ("weighted_f1",)})


def withheld():
    found = {
        f"`{recipe}`{note}": withheld_recall(recipe, budget)
        for recipe in RECIPES
        for budget, note in (("0.01", ""), (ALONE, f", {ALONE}"))
    }
    rows = [
        [attack, f"{count:,}", *(spread(recall[at], decimals=1) for recall in found.values())]
        for at, (attack, count) in enumerate(attack_rows().items())
    ]
    show(["withheld class", "rows", *found], rows)


def cost():
    for data in ("rt-iot2022", "nsl-kdd"):
        with TemporaryDirectory() as out:
            print(f"fedids train {data}: {command('train', data, '--out', out)}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_parts(targets, rt_iot2022, unsw_nb15, nsl_kdd, withheld, cost)
