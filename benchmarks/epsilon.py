"""What differential privacy costs, with default settings. The noise has no seed, so no figure repeats exactly."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from cache import over_seeds
from measure import in_scratch, score, show, spread
from runs import ALARMS

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.sources import Sources
from fedids.detection.evaluation import evaluate_frames
from fedids.options import RunOptions
from fedids.simulation.run import Simulation
from fedids.training.folder import RunFolder
from fedids.training.recipe import resolve_recipe

EPSILONS, SEEDS = (None, 8, 3, 1), range(3)


@in_scratch()
def trees_run(epsilon, seed):
    """The report is left out. Sums are masked, since the mode decides how much noise each site adds."""
    options = RunOptions(epsilon=epsilon, seed=seed)
    recipe = resolve_recipe("trees", options.changes)
    simulation = Simulation.load(Sources.of("rt-iot2022", options), recipe, options, None)
    partition = simulation.partition
    model, metrics = simulation.run(RunFolder(Path("run").absolute()), workers=1).results(partition)
    alone = replace(model, rule=replace(model.rule, baseline=None, margin_threshold=0))
    return {**metrics, "alone": evaluate_frames(alone, partition.test, model.schema.label)}


@cache
def nsl_kdd():
    return [fedids.read(path) for path in locate(KNOWN["nsl-kdd"])]


@in_scratch()
def unlabelled_run(epsilon, seed):
    """The shares of KDDTest+'s attacks and normal rows that are flagged, after learning KDDTrain+'s normal rows."""
    training, test = nsl_kdd()
    run = fedids.train(training.filter(label="normal"), "run", label="none", epsilon=epsilon, seed=seed, workers=1)
    is_flagged, is_normal = run.detector.predict(test)["verdict"] == "attack", test["label"] == "normal"
    return [is_flagged.filter(rows).mean() for rows in (~is_normal, is_normal)]


def main():
    jobs = [(epsilon,) for epsilon in EPSILONS]
    trees, unlabelled = (over_seeds(run, jobs, SEEDS) for run in (trees_run, unlabelled_run))
    rows = (
        [
            job[0] or "none",
            *(score(trees[job], *path) for path in (("alone", "accuracy"), ("accuracy",), ("macro_f1",), ALARMS)),
            *map(spread, zip(*unlabelled[job], strict=True)),
        ]
        for job in jobs
    )
    show(["ε", "Trees alone: accuracy", "With the budget", "Macro-F1", "Alarms", "No labels: caught", "Alarms"], rows)


if __name__ == "__main__":
    main()
