"""The list of steps that a recipe fixes."""

from fedids.detection.trimming import PASSES
from fedids.features.sets import feature_set
from fedids.federation.step import Step
from fedids.models.neural.rounds import TrainStep
from fedids.training.plan import Setup
from fedids.training.steps.novelty import BaselineStep, CalibrateStep, TrimStep
from fedids.training.steps.profile import ProfileStep
from fedids.training.steps.score import ScoreStep


def list_steps(setup: Setup) -> list[Step]:
    recipe, schema = setup.recipe, setup.schema
    steps: list[Step] = [ProfileStep(setup), *(TrainStep(setup, round) for round in range(recipe.rounds))]
    if recipe.novelty:
        # A site trims its flows alone, by host and time, as it reads them.
        if recipe.trim and not feature_set(schema).is_traffic and schema.numbers:
            steps += [TrimStep(setup, turn) for turn in range(PASSES)]
        steps += [BaselineStep(setup), CalibrateStep(setup)]
    return [*steps, ScoreStep(setup)]
