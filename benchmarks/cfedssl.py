"""CFedSSL-NID's tables on NSL-KDD: mean and standard deviation over three seeds, from the last round.

    python benchmarks/cfedssl.py five-classes ablations binary per-class few-labels gain    on KDDTest+
    python benchmarks/cfedssl.py choices few-labels-choices                                 on validation rows
    python benchmarks/cfedssl.py whole-run

A run takes about two minutes of one core. Runs are kept in results/papers; delete it to run them again.
"""

from itertools import product
from tempfile import TemporaryDirectory

import polars as pl
from measure import command, score, show
from paper_tables import main
from withheld import validation_split

import fedids
from fedids.experiments.statistics import Difference

SEEDS = range(3)
CFEDSSL = fedids.Recipe.load("cfedssl")
FEW_LABELS = {"data.coordinator_rows": 500, "data.validation": 0.44952, "coordinator.epochs": 25}
LABELS_ALONE = {"training.objective": "supervised"}  # the sites have no labels, so they abstain
PROXIMAL = {"training.proximal": 0.01}
WEIGHTED = {
    "Accuracy": ["accuracy"],
    "Precision": ["weighted_precision"],
    "Recall": ["weighted_recall"],
    "F1": ["weighted_f1"],
}


def train(data, recipe, device, test=None):
    with TemporaryDirectory() as folder:
        run = fedids.train(data, folder, recipe=recipe, test=test, privacy="none", device=device, workers=1)
        return run.metrics, run.detector


def on_test_rows(recipe, device):
    return train("nsl-kdd", recipe, device)[0]


def on_validation_rows(recipe, device):
    """Train and score within KDDTrain+."""
    training, known, new = validation_split(recipe.seed)
    metrics, detector = train(training, recipe, device, test=pl.concat([known, new]))
    return {"all": metrics, "known": detector.evaluate(known), "new": detector.evaluate(new)}


def variant(*changes):
    return CFEDSSL.with_settings({key: value for change in changes for key, value in change.items()})


def supervised(*changes):
    """The same network, with all 125,973 rows labelled and at the sites."""
    recipe = fedids.Recipe.load("fedavg").with_settings(
        {
            "rounds": CFEDSSL.rounds,
            "data.validation": 0,
            "features": CFEDSSL.features.model_dump(),
            "network": CFEDSSL.network.model_dump(),
            "training": CFEDSSL.coordinator.model_dump() | {"epochs": CFEDSSL.training.epochs},
        }
    )
    return recipe.with_settings({key: value for change in changes for key, value in change.items()})


def over_seeds(run_all, function, recipes, seeds=SEEDS):
    jobs = {name: [(recipe.with_settings({"seed": seed}),) for seed in seeds] for name, recipe in recipes.items()}
    return run_all(function, jobs)


def noise(strong):
    return {"training.weak_noise": strong / 4, "training.strong_noise": strong}


def keep(share):
    return {"averaging.keep": share}


def choices(run_all, *changes):
    """Settings on which the paper is silent. The recipe does best on all rows, with many labels and few together."""
    recipes = {}
    for scaling in ("min-max", "log-standard"):
        shared = {"features.scaling": scaling, "data.validation": 0}
        recipes[scaling, "labels alone", ""] = variant(shared, noise(0.2), keep(0.5), LABELS_ALONE, *changes)
        for strong, share in product((0.05, 0.2, 0.8), (0.5, 0.9)):
            recipes[scaling, strong, share] = variant(shared, noise(strong), keep(share), *changes)
    rows = [
        [*name, *(score(runs, part, "accuracy") for part in ("known", "new", "all"))]
        for name, runs in over_seeds(run_all, on_validation_rows, recipes).items()
    ]
    show(["Scaling", "Strong noise", "ξ", "Known kinds", "Withheld kinds", "All rows"], rows)


def few_labels_choices(run_all):
    choices(run_all, FEW_LABELS)


def methods(*changes):
    """Each method whose only labels are the coordinator's."""
    consistency, fixmatch, uda = ({"training.objective": name} for name in ("consistency", "fixmatch", "uda"))
    return {
        "Labels alone": variant(*changes, LABELS_ALONE),
        "FedAvg, consistency": variant(*changes, consistency),
        "FedProx, consistency": variant(*changes, consistency, PROXIMAL),
        "FedAvg, UDA": variant(*changes, uda, {"training.confidence": 0.8}),
        "FedAvg, FixMatch": variant(*changes, fixmatch),
        "FedProx, FixMatch": variant(*changes, fixmatch, PROXIMAL),
        "CFedSSL-NID": variant(*changes),
    }


def baselines():
    return {
        "Supervised FedAvg, all rows": supervised(),
        "Supervised FedProx, all rows": supervised(PROXIMAL),
        "Pooled, all rows": supervised({"data.sites": 1, "training.epochs": CFEDSSL.coordinator.epochs}),
        **methods(),
    }


def show_scores(run_all, recipes, scores=WEIGHTED):
    results = over_seeds(run_all, on_test_rows, recipes)
    show(["", *scores], [[name, *(score(runs, *path) for path in scores.values())] for name, runs in results.items()])


def ablations(run_all):
    """Table IV."""
    recipes = {
        "No augmentation or dropout": variant(noise(0), {"network.dropout": 0}),
        "No contrastive training": variant(LABELS_ALONE),
        "No EMA": variant(keep(0)),
        "CFedSSL-NID": CFEDSSL,
    }
    show_scores(run_all, recipes)


def binary(run_all):
    """Table V, which scores the five-class models on attack against normal."""
    show_scores(run_all, baselines(), {title: ("binary", title.lower()) for title in WEIGHTED})


def five_classes(run_all):
    """Table VI."""
    show_scores(run_all, baselines())


def per_class(run_all):
    """Table VII."""
    runs = over_seeds(run_all, on_test_rows, {"": CFEDSSL})[""]
    titles = ["Precision", "Recall", "F1"]
    rows = [[name, *(score(runs, "classes", name, title.lower()) for title in titles)] for name in runs[0]["classes"]]
    show(["Class", *titles], rows)


def few_labels(run_all):
    show_scores(run_all, methods(FEW_LABELS))


def gain(run_all):
    """What the sites add to the labels alone, over more seeds than the tables take: a paired t-test."""
    rows = []
    for labels, changes in {"50,000": {}, "500": FEW_LABELS}.items():
        recipes = {"with": variant(changes), "without": variant(changes, LABELS_ALONE)}
        sides = over_seeds(run_all, on_test_rows, recipes, range(20)).values()
        difference = Difference.between(*(dict(enumerate(run["accuracy"] for run in runs)) for runs in sides))
        rows.append([labels, *(score(runs, "accuracy") for runs in sides), difference])
    show(["Labels", "CFedSSL-NID", "Labels alone", "Gain, with its 95% margin"], rows)


def whole_run(_):
    with TemporaryDirectory() as folder:
        cost = command("train", "nsl-kdd", "--recipe", "cfedssl", "--out", folder)
    show(["Wall time and memory", "CPU, s"], [[cost, f"{cost.cpu_s:.0f}"]])


if __name__ == "__main__":
    main(
        __doc__, [choices, few_labels_choices, ablations, binary, five_classes, per_class, few_labels, gain, whole_run]
    )
