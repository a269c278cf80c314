"""A run under differential privacy: its steps, and the states from which a site will answer them."""

from typing import Any

import numpy as np

from fedids.errors import FedidsError
from fedids.federation.step import State, Step
from fedids.models.trees.cuts import Cuts
from fedids.models.trees.forest import Forest
from fedids.training.plan import Setup
from fedids.training.steps.noisy_novelty import CentreStep, NoisyBaselineStep, NoisyCalibrateStep
from fedids.training.steps.noisy_totals import NoisyProfileStep, NoisyScoreStep

Form = tuple[tuple[int, ...] | None, type[np.generic]]
"""An array's shape and type. One without a shape is never put to rows."""


def noisy_steps(setup: Setup) -> list[Step]:
    """The steps of a run under differential privacy, each of which every site answers.

    Trimming, learning curves and behaviours are left out, since they are not worth their share of the budget, or are
    not sums over rows.
    """
    rounds = setup.family.rounds(None) if setup.can_classify else []
    novelty = [CentreStep(setup), NoisyBaselineStep(setup), NoisyCalibrateStep(setup)] if setup.recipe.novelty else []
    return [NoisyProfileStep(setup), *rounds, *novelty, NoisyScoreStep(setup)]


def check_state(setup: Setup, state: State) -> None:
    """Refuse a state under which one row could affect another row's numbers, or make a step fail.

    The check does not look at the rows. NumPy would line up an array of the wrong shape with the rows, and a split on a
    feature past the last would read the next row.
    """
    forms = _forms(setup, state)
    for name, array in state.arrays.items():
        shape, kind = forms.get(name, ((-1,), np.void))
        is_sound = array.dtype == kind and shape in (None, array.shape) and np.isfinite(array).all()
        if not is_sound or (name.endswith("_features") and not ((array >= 0) & (array < setup.width)).all()):
            raise FedidsError(f"The coordinator sent a state that this run cannot have (see {name!r:.40}).")


def _forms(setup: Setup, state: State) -> dict[str, Form]:
    width, classes = setup.width, len(setup.schema.classes)
    single = "parties rows presumed_rows labels_suffice centre_rows centre_radius benign_rows held_rows"
    unread = "site_rows present unlabelled_rows left_out_rows held_classified held_novel"
    forms: dict[str, Any] = {
        **dict.fromkeys((*single.split(), "margin_threshold", "distance_threshold"), ((1,), np.float64)),
        **dict.fromkeys(unread.split(), (None, np.float64)),
        **dict.fromkeys(("center", "scale", "baseline_mean"), ((width,), np.float32)),
        "class_rows": ((classes,), np.float64),
        "centre_mean": ((width,), np.float64),
        "baseline_whitening": ((width * width,), np.float32),
    }
    if settings := setup.recipe.trees:
        trees = min(forest.size, setup.recipe.rounds) if (forest := state.get(Forest)) else 0
        nodes, leaves = len(cuts.open_nodes) if (cuts := state.get(Cuts)) else 0, 2**settings.depth
        for name, shape in {
            "forest": (trees, leaves - 1),
            "split": (leaves - 1,),
            "cut": (nodes, settings.cuts),
        }.items():
            forms |= {f"{name}_features": (shape, np.int16), f"{name}_thresholds": (shape, np.float32)}
        forms |= {"leaves": ((trees, leaves, classes), np.int16), "open_nodes": ((nodes,), np.intp)}
    return forms
