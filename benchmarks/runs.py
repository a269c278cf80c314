"""One training on a table, scored at several budgets of false alarms."""

import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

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

ALARMS, CAUGHT = ("binary", "false_alarm_rate"), ("binary", "recall")
# LightGBM's defaults diverge on the rarest classes without some regularisation.
LIGHTGBM_OPTIONS = {"objective": "multiclass", "lambda_l2": 1, "verbose": -1}


@cache
def training_rows(name):
    """A known set's training file, with which of its rows are benign."""
    frame, schema = fedids.read(locate(KNOWN[name])[0]), KNOWN[name].schema(KNOWN[name].label)
    return frame, conform(frame, schema, name)[schema.label].is_in(schema.benign)


def train(sources, seed, rates=(0.01,), *, recipe="default", **settings):
    """The test scores by rate."""
    recipe = resolve_recipe(recipe, {**settings, "seed": seed, "privacy": "none"})
    partition = load_partition(sources, recipe)
    with tempfile.TemporaryDirectory() as folder:
        finished = Simulation(recipe, partition).run(RunFolder(Path(folder)), workers=1)
    models = {str(rate): at_rate(finished, partition, rate) for rate in rates}
    return {name: scores(partition, partial(classes_by, model)) for name, model in models.items()}


def columns(rows):
    """Rows as LightGBM and XGBoost take them."""
    rows = rows.take(slice(None))
    return np.column_stack([rows.numbers, rows.codes])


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
