"""Runs on tables that benchmarks share: one training scored at several budgets, and kept on disk."""

import json
import tempfile
from dataclasses import replace
from functools import cache, partial, wraps
from pathlib import Path

import numpy as np
import polars as pl
from measure import RESULTS

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.detection.evaluation import score_frames
from fedids.features.rows import Rows
from fedids.simulation.partition import load_partition
from fedids.simulation.run import Simulation
from fedids.tables.conform import conform
from fedids.training.export import model_of
from fedids.training.folder import RunFolder
from fedids.training.recipe import resolve_recipe
from fedids.training.steps.novelty import BaselineStep, CalibrateStep

SEEDS = range(5)
ALONE = "classifier alone"


def kept(function):
    """Keep a function's result on disk, by its arguments."""

    @wraps(function)
    def load(*arguments):
        file = RESULTS / "runs" / f"{'-'.join(map(str, [function.__name__, *arguments]))}.json"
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


def train(sources, seed, rates=(0.01,), *, recipe="default", site_rows=True, **settings):
    """The test scores of one trained classifier: alone, and with the last steps taken at each rate."""
    recipe = resolve_recipe(recipe, {**settings, "seed": seed, "privacy": "none"})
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
    return {name: scores(partition, partial(classes_by, model)) for name, model in models.items()}


def classes_by(model, frame):
    return model.decide(frame).classes


def parties_of(partition):
    return [*partition.sites.values(), *filter(None, [partition.coordinator])]


def scores(partition, classify):
    """The metrics on all test rows, and under "unseen" on those that are no copy of a row that a party holds."""
    schema, test = partition.schema, pl.concat(list(partition.test))
    held = [rows.fingerprints() for party in parties_of(partition) for rows in (party.training, party.validation)]
    is_unseen = ~np.isin(Rows.from_frame(test, schema).fingerprints(), np.concatenate(held))
    every, unseen = (score_frames(schema, classify, [rows], schema.label) for rows in (test, test.filter(is_unseen)))
    return {**every, "unseen": unseen}


def at_rate(finished, partition, rate):
    """The model that `--false-alarms` would have given. Training does not depend on it, and is not repeated."""
    plan, state = finished.setup.plan, finished.state
    setup = replace(finished.setup, plan=replace(plan, recipe=plan.recipe.with_settings({"false_alarms": rate})))
    for step in (BaselineStep(setup), CalibrateStep(setup)) if rate != plan.recipe.false_alarms else ():
        shares = [share for party in parties_of(partition) if (share := step.contribute(state, party, 0))]
        state = step.advance(state, {name: np.sum([share[name] for share in shares], axis=0) for name in shares[0]})
    return model_of(setup, state)


def over_seeds(function, *arguments):
    """For each variant, its metrics seed by seed."""
    runs = [function(*arguments, seed) for seed in SEEDS]
    return {variant: [run[variant] for run in runs] for variant in runs[0]}
