"""What a run's state amounts to: a detector, and the figures that came with it."""

import logging
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fedids.contracts.ledger import summarise_ledger
from fedids.detection.decision import Rule
from fedids.detection.metrics import Metrics, summarise
from fedids.detection.model import pack_model
from fedids.detection.novelty import Baseline
from fedids.detection.thresholds import shortfall
from fedids.errors import FedidsError
from fedids.federation.checkpoint import Checkpoint
from fedids.privacy.layout import Abstain, Arrays
from fedids.training.plan import Setup

log = logging.getLogger(__name__)

_NEVER = -1e4


def rule_of(setup: Setup, state: Arrays) -> Rule:
    """Offsets take back some of the favour that sampling showed to rare classes, and silence classes nobody held."""
    averaging, class_rows = setup.recipe.averaging, state["class_rows"]
    offsets = averaging.unbias * averaging.balance * np.log(np.maximum(class_rows, 1))
    offsets[class_rows == 0] = _NEVER
    is_benign = setup.schema.is_benign
    if not class_rows[is_benign].any():
        # A classifier that never saw a benign row can name attacks, but not find them.
        offsets[is_benign] = -_NEVER
    rule = Rule(setup.encoder(state), offsets.astype(np.float32), setup.recipe.false_alarms)
    if not _knows_normal(state):
        return rule
    thresholds = {name: state[name].item() for name in ("margin_threshold", "distance_threshold")}
    return replace(rule, baseline=baseline_of(setup, state), **thresholds)


def baseline_of(setup: Setup, state: Arrays) -> Baseline:
    return Baseline.of(state["baseline_mean"], state["baseline_whitening"], setup.schema)


def model_of(setup: Setup, state: Arrays) -> bytes:
    """The model file's bytes. A network that should have been trained and never was is refused."""
    if not state["rows"].item():
        raise FedidsError("Too few sites contributed any rows, so there is no model. See the warnings above.")
    if not setup.recipe.novelty and np.count_nonzero(state["class_rows"]) < 2:
        raise FedidsError(
            f"Recipe {setup.recipe.base} only classifies, and the labels are not of two classes, so there is no model. "
            "Use the default recipe, which learns what is normal."
        )
    if state["class_rows"].any() and not state["curves"][:, 0, 0].any():
        raise FedidsError("No round of training had enough contributors, so there is no model. See the warnings above.")
    if not np.isfinite(state["parameters"]).all():
        raise FedidsError("Training diverged, so there is no model. Lower the recipe's rate.")
    saw_benign = state["class_rows"][setup.schema.is_benign].any()
    if (
        setup.recipe.novelty
        and not _knows_normal(state)
        and not (saw_benign and np.count_nonzero(state["class_rows"]) > 1)
    ):
        raise FedidsError(
            "Too few benign rows are left to learn what is normal and to set thresholds, so there is no model. "
            "Add normal traffic, and keep data.validation above 0."
        )
    return pack_model(setup.learner.to_onnx(setup.weights(state)), rule_of(setup, state))


def scores_of(setup: Setup, confusion: Any) -> Metrics:
    """Scores from one of the score step's matrices."""
    return summarise(confusion, setup.schema.classes, setup.schema.benign)


def figures_of(setup: Setup, state: Arrays) -> Metrics:
    """Everything but the test scores that the totals tell about a run."""
    missing = (state["rows"] - state["present"]).astype(int).tolist()
    return {
        "validation": scores_of(setup, state["held_confusion"]),
        "training": {
            "rows": int(state["rows"].item()),
            "class_rows": dict(zip(setup.schema.classes, state["class_rows"].astype(int).tolist(), strict=True)),
            "missing": {
                column.name: count for column, count in zip(setup.schema.numbers, missing, strict=True) if count
            },
        },
        "curves": {"training": _curve(state["curves"][:, 0]), "validation": _curve(state["curves"][:, 1])},
        "budget": _budget(setup, state) if setup.recipe.novelty else None,
    }


def attendance_of(checkpoint: Checkpoint) -> Metrics:
    """What even a blind coordinator knows: who took part, who was left out of how many steps and why, and the bytes."""
    records = checkpoint.history.records
    left_out: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        for name, code in record.left_out.items():
            if code != Abstain.NOTHING_TO_ADD:
                left_out[name][code] += 1
    return {
        "format": 1,
        "contracts": summarise_ledger(checkpoint) if checkpoint.history.plan.menu else None,
        "federation": {
            "privacy": checkpoint.history.plan.recipe.privacy,
            "steps": len(records),
            "sites": sorted({name for record in records for name in record.contributors}),
            "left_out": {name: dict(codes) for name, codes in left_out.items()},
            "bytes_to_sites": sum(record.bytes_to_sites for record in records),
            "bytes_from_sites": sum(record.bytes_from_sites for record in records),
        },
    }


def _knows_normal(state: Arrays) -> bool:
    """Whether there were benign rows both for a baseline and for its threshold."""
    return "held_rows" in state and bool(state["benign_rows"].item() and state["held_rows"].item())


def _budget(setup: Setup, state: Arrays) -> Metrics:
    """What the thresholds rest on. The user is told where that is too little, or less than labels."""
    rate = setup.recipe.false_alarms
    names = ("benign_rows", "unlabelled_rows", "left_out_rows", "held_rows", "held_classified", "held_novel")
    tallies = {name: int(state[name].item()) for name in names}
    if tallies["unlabelled_rows"]:
        log.info(
            "%s of %s rows without a label were left out of the baseline as likely attacks. The false-alarm rate of "
            "%g is an estimate over the rows kept.",
            *(f"{tallies[name]:,}" for name in ("left_out_rows", "unlabelled_rows")),
            rate,
        )
    if not _knows_normal(state):
        log.warning("No benign rows were held out to set thresholds, so the classifier decides alone, at no set rate.")
    elif warning := shortfall(tallies["held_rows"], rate):
        log.warning(warning)
    return {"false_alarms": rate, **tallies}


def _curve(tallies: Any) -> dict[str, list[float | None]]:
    return {
        "loss": [loss / rows if rows else None for rows, loss, _ in tallies.tolist()],
        "accuracy": [right / rows if rows else None for rows, _, right in tallies.tolist()],
    }
