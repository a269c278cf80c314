"""The recipes `default` and `trees` beside their targets and pooled LightGBM, on the test rows of three data sets."""

from functools import cache, partial
from typing import NamedTuple

import lightgbm
import numpy as np
from cache import over_seeds
from measure import DATA, show, spread, values
from runs import ALARMS, CAUGHT, LIGHTGBM_OPTIONS, columns, parties_of, scores, train, training_rows

import fedids
from fedids.data.sources import Sources
from fedids.features.rows import Rows
from fedids.simulation.partition import load_partition
from fedids.training.recipe import resolve_recipe

SEEDS = range(5)
RECIPES, LIGHTGBM, SKEWED = ("default", "trees"), "LightGBM", "dirichlet:0.1"
RT, UNSW, NSL = "RT-IoT2022", "UNSW-NB15", "NSL-KDD"
BUDGETS = {RT: (0.01, 0.001), UNSW: (0.01,), NSL: (0.01, 0.03)}
ACCURACY, BINARY = ("accuracy",), ("binary", "accuracy")


class Figure(NamedTuple):
    data: str
    name: str
    path: tuple[str, ...]
    targets: tuple[float | None, float | None]  # for each recipe
    budget: float = 0.01
    split: str = "iid"
    is_worst: bool = False
    rows: tuple[str, ...] = ()  # all the test rows, or where the metrics of some of them are

    def job(self, recipe):
        """Pooled rows have no split."""
        return self.data, recipe, "iid" if recipe == LIGHTGBM else self.split


FIGURES = [
    Figure(RT, "accuracy", ACCURACY, (99.2, 99.55)),
    Figure(RT, "accuracy", ACCURACY, (98.8, 99.3), budget=0.001),
    Figure(RT, "accuracy, unseen rows", ACCURACY, (None, None), rows=("unseen",)),
    Figure(RT, "skewed, worst macro-F1", ("macro_f1",), (91, 94), split=SKEWED, is_worst=True),
    Figure(UNSW, "attacks caught", CAUGHT, (94, 94)),
    Figure(UNSW, "skewed, attacks caught", CAUGHT, (91, 94), split=SKEWED),
    Figure(NSL, "attack or benign", BINARY, (85.5, 88)),
    Figure(NSL, "attack or benign", BINARY, (90, 90), budget=0.03),
    Figure(NSL, "five classes", ACCURACY, (82, 83), budget=0.03),
]
WITHHELD_TARGETS = 88, 92


@cache
def sources_of(data):
    if data == UNSW:
        return Sources(fedids.read(DATA / "tables/unsw-nb15.csv.gz"), label="attack_cat")
    return Sources("nsl-kdd" if data == NSL else training_rows("rt-iot2022")[0])


def table_run(data, recipe, split, seed):
    settings = {"data.split": split, "data.coordinator_rows": 50_000 * (data == NSL)}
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

    options = LIGHTGBM_OPTIONS | {"num_class": len(schema.classes), "seed": seed, "num_threads": 1}
    categories = list(range(len(schema.numbers), len(schema.columns)))
    examples = lightgbm.Dataset(columns(training), training.labels, categorical_feature=categories)
    booster = lightgbm.train(options, examples)

    def judge(rows):
        logits = booster.predict(columns(rows), raw_score=True, num_threads=1)
        return logits, logits[:, ~schema.is_benign].max(axis=1) - logits[:, schema.is_benign].max(axis=1)

    def classify(threshold, frame):
        logits, margins = judge(Rows.from_frame(frame, schema))
        return np.where(schema.is_benign != (margins > threshold)[:, None], logits, -np.inf).argmax(axis=1)

    benign = judge(validation.select(schema.is_benign[validation.labels]))[1]
    thresholds = {str(rate): np.quantile(benign, 1 - rate, method="higher") for rate in BUDGETS[data]}
    return {name: scores(partition, partial(classify, threshold)) for name, threshold in thresholds.items()}


def withheld_run(attack, recipe, seed):
    frame, _ = training_rows("rt-iot2022")
    is_withheld = frame["Attack_type"] == attack
    trained, tested = frame.filter(~is_withheld), frame.filter(is_withheld)
    return train(Sources(trained, test=tested), seed, recipe=recipe, **{"data.fraction": 0.8})["0.01"]


def beside(figures, target):
    """A target that is missed is in bold."""
    is_missed = target and 100 * np.mean(figures) < target
    return spread(figures), f"**{target}**" if is_missed else target or ""


def row(figure, found):
    cells = [f"{figure.data}, {figure.name}", f"{100 * figure.budget:g}"]
    for recipe, target in zip((*RECIPES, LIGHTGBM), (*figure.targets, None), strict=True):
        runs = values(found[figure.job(recipe)], str(figure.budget), *figure.rows)
        figures = values(runs, *figure.path)
        own, aim = beside([min(figures)] if figure.is_worst else figures, target)
        alarms = f"{100 * np.mean(values(runs, *ALARMS)):.2f}"
        cells += [own, alarms] if recipe == LIGHTGBM else [own, aim, alarms]
    return cells


def withheld_row():
    """The mean over the attack classes of each one's recall when training never saw it. No test row is benign."""
    frame, benign = training_rows("rt-iot2022")
    attacks, cells = frame.filter(~benign)["Attack_type"].unique().sort(), [f"{RT}, withheld class caught", 1]
    found = over_seeds(withheld_run, [(attack, recipe) for attack in attacks for recipe in RECIPES], SEEDS)
    for recipe, target in zip(RECIPES, WITHHELD_TARGETS, strict=True):
        cells += [*beside(np.mean([values(found[attack, recipe], *CAUGHT) for attack in attacks], axis=0), target), ""]
    return [*cells, "", ""]


def main():
    jobs = dict.fromkeys(figure.job(recipe) for figure in FIGURES for recipe in (*RECIPES, LIGHTGBM))
    found = over_seeds(table_run, jobs, SEEDS)
    recipes = (title for recipe in RECIPES for title in (f"`{recipe}`", "Target", "Alarms"))
    show(["", "Budget", *recipes, LIGHTGBM, "Alarms"], [*(row(figure, found) for figure in FIGURES), withheld_row()])


if __name__ == "__main__":
    main()
