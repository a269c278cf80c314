"""What a run's state amounts to: a detector, and the figures that came with it."""

import logging
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from fedids.contracts.ledger import summarise_ledger
from fedids.detection.metrics import Metrics, summarise
from fedids.detection.model import Model, pack_model
from fedids.detection.thresholds import shortfall
from fedids.errors import FedidsError
from fedids.federation.step import Array, State
from fedids.models.curves import Curves
from fedids.models.family import FleetProfile, Round
from fedids.models.unlabelled import Presumed, is_taken_for_normal
from fedids.privacy.layout import Abstain
from fedids.training.checkpoint import Checkpoint
from fedids.training.plan import Setup
from fedids.training.recipe import Recipe
from fedids.training.state import Calibration, Confusions, DoubtCalibration, Normal, rule_of
from fedids.training.steps.behaviours import BehavioursStep, Common
from fedids.training.steps.noisy_novelty import Resolution

log = logging.getLogger(__name__)


def result_of(setup: Setup, state: State) -> State:
    """All that the model and the metrics are made from."""
    return setup.classifier(state).sent(state) | state.only(
        FleetProfile, Curves, Normal, Calibration, DoubtCalibration, Confusions, Common, Resolution
    )


def model_of(setup: Setup, state: State) -> Model:
    """Fails if the state can tell no attack from normal, or holds a classifier that was never trained."""
    profile, rule = state[FleetProfile], rule_of(setup, state)
    if setup.recipe.epsilon and not (rule.baseline or np.count_nonzero(profile.class_rows) > 1):
        raise FedidsError(
            f"Too few rows stand out from the noise of ε = {setup.recipe.epsilon:g}, so there is no model. "
            "Add rows, or raise --epsilon."
        )
    if not profile.rows.item():
        raise FedidsError("Too few sites contributed any rows, so there is no model. See the warnings above.")
    has_two_classes = np.count_nonzero(profile.class_rows) > 1
    if not setup.recipe.novelty and not has_two_classes:
        raise FedidsError(
            f"Recipe {setup.recipe.base} only classifies, and the labels are not of two classes, so there is no model. "
            "Use the default recipe, which learns what is normal."
        )
    if profile.has_labels and not (setup.recipe.epsilon or state[Curves].curves[:, 0, 0].any()):
        raise FedidsError(
            "No round of training had enough contributors, so there is no model. See the warnings above. "
            f"A site needs {setup.recipe.min_rows} rows to train on (min_rows), and a fleet needs labels at as many "
            "sites as make up a total (--min-sites)."
        )
    graph = setup.classifier(state).to_onnx(state)
    finds_attacks = has_two_classes and profile.class_rows[setup.schema.is_benign].any()
    if setup.recipe.novelty and not rule.baseline and not finds_attacks:
        raise FedidsError(
            "Too few benign rows are left to learn what is normal and to set thresholds, so there is no model. "
            "Add normal traffic, and keep data.validation above 0."
        )
    rule = replace(rule, common=BehavioursStep(setup.schema).common(state))
    return Model.parse(pack_model(graph, rule), "The new model")


def metrics_of(setup: Setup, state: State) -> Metrics:
    """What the totals tell about a run. The test scores are those of all the sites' own test rows together."""
    schema, profile, confusions = setup.schema, state[FleetProfile], state[Confusions]
    missing = (profile.rows - profile.present).astype(int).tolist()
    return {
        "format": 1,
        **summarise(confusions.test_confusion, schema.classes, schema.benign),
        "validation": summarise(confusions.held_confusion, schema.classes, schema.benign),
        "training": {
            "rows": int(profile.rows.item()),
            "class_rows": dict(zip(schema.classes, profile.class_rows.astype(int).tolist(), strict=True)),
            "missing": {column.name: count for column, count in zip(schema.numbers, missing, strict=True) if count},
        },
        "curves": curves_of(state),
        "budget": _budget(setup, state) if setup.recipe.novelty else None,
        **_guarantee(setup.recipe),
    }


def curves_of(state: State) -> dict[str, dict[str, list[float | None]]]:
    """The loss and the accuracy of each round so far."""
    tallies = curves.curves if (curves := state.get(Curves)) else np.empty((0, 2, 3))
    return {"training": _curve(tallies[:, 0]), "validation": _curve(tallies[:, 1])}


def attendance_of(checkpoint: Checkpoint) -> Metrics:
    """What even a blind coordinator knows: who took part, who was left out of how many steps and why, and the bytes."""
    records = [record for record in checkpoint.history.records if not record.skipped]
    left_out: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        for name, code in record.left_out.items():
            if code != Abstain.NOTHING_TO_ADD:
                left_out[name][code] += 1
    return {
        "format": 1,
        **_guarantee(checkpoint.history.plan.recipe),
        "contracts": summarise_ledger(checkpoint.ledger()) if checkpoint.history.plan.menu else None,
        "federation": {
            "privacy": checkpoint.history.plan.recipe.privacy,
            "steps": len(records),
            "rounds": sum(record.step == Round.name and bool(record.contributors) for record in records),
            "sites": sorted({name for record in records for name in record.contributors}),
            "left_out": {name: dict(codes) for name, codes in left_out.items()},
            "bytes_to_sites": sum(record.bytes_to_sites for record in records),
            "bytes_from_sites": sum(record.bytes_from_sites for record in records),
        },
    }


def _guarantee(recipe: Recipe) -> Metrics:
    return {"differential_privacy": {"epsilon": recipe.epsilon, "delta": recipe.delta}} if recipe.epsilon else {}


def _budget(setup: Setup, state: State) -> Metrics:
    """What the thresholds rest on. The user is told where that is too little, or less than labels."""
    rate = setup.recipe.false_alarms
    found = vars(state[Normal]) | vars(state[Calibration])
    names = ("benign_rows", "unlabelled_rows", "left_out_rows", "held_rows", "held_classified", "held_novel")
    tallies = {name: int(found[name].item()) for name in names}
    if resolution := state.get(Resolution):
        tallies["resolved_rows"] = round(resolution.resolved_rows.item())
    if tallies["unlabelled_rows"]:
        log.info(
            "%s of %s rows without a label were left out of the baseline as likely attacks. The false-alarm rate of "
            "%g is an estimate over the rows kept.",
            *(f"{tallies[name]:,}" for name in ("left_out_rows", "unlabelled_rows")),
            rate,
        )
    if is_taken_for_normal(state):
        log.info(
            "The labels show too little of normal, so the rows without one taught the classifier as normal, and its "
            "alarms on them count against the budget. If they are full of attacks, use --set unlabelled=mixed."
        )
    if not rule_of(setup, state).baseline:
        log.warning("No benign rows were held out to set thresholds, so the classifier decides alone, at no set rate.")
    elif warning := shortfall(tallies["held_rows"], rate, tallies.get("resolved_rows", 0)):
        log.warning(warning)
    return {"false_alarms": rate, **tallies, "covers_unlabelled": bool(state.get(Presumed))}


def _curve(tallies: Array) -> dict[str, list[float | None]]:
    return {
        "loss": [loss / rows if rows else None for rows, loss, _ in tallies.tolist()],
        "accuracy": [right / rows if rows else None for rows, _, right in tallies.tolist()],
    }
