"""FLDID: its scores on RT-IoT2022, and what Paillier adds to a site's round at the paper's load."""

import numpy as np
from cache import results
from measure import metrics_of, run_parts, score, show, site_round_s, timed

import fedids
from fedids.data.known import KNOWN
from fedids.models.neural.family import make_learner
from fedids.models.neural.learner import LocalTraining

VARIANTS = {
    "FLDID, 10 sites": {},
    "One site alone": {"data.sites": 1, "data.fraction": 0.1},
    "MLP, 10 sites": {"network.kind": "mlp"},
}
FIGURES = {
    "Accuracy": ("binary", "accuracy"),
    "F1": ("binary", "f1"),
    "Accuracy on unseen rows": ("audit", "unseen", "binary", "accuracy"),
}
SITE_ROWS = 65_667  # a tenth of X-IIoTID's training rows


def run(variant):
    return metrics_of("rt-iot2022", recipe="fldid", settings={"training.epochs": 1, **VARIANTS[variant]})


def scores():
    runs = results(run, [(variant,) for variant in VARIANTS])
    show(["", *FIGURES], ([*job, *(score([own], *path) for path in FIGURES.values())] for job, own in runs.items()))


def epoch_s():
    recipe, width = fedids.Recipe.load("fldid"), len(KNOWN["x-iiotid"].features)
    learner = make_learner(recipe.network, width, 2)
    features = np.random.default_rng(0).random((SITE_ROWS, width), dtype=np.float32)
    labels = (features[:, -1] > 0.5).astype(np.int64)
    weights, training = learner.initial_weights(0), recipe.training.model_copy(update={"epochs": 1})
    return timed(lambda: learner.train(weights, features, labels, LocalTraining(training, seed=0)))[1].cpu_s


def paillier():
    """Paillier's time does not depend on the rows, so a sample of X-IIoTID and one batch a round will do."""
    options = {"recipe": "fldid", "settings": {"training.steps": 1}}
    plain_s, sealed_s = (site_round_s("x-iiotid", 2, privacy=mode, **options) for mode in ("none", "paillier"))
    added_s, training_s = sealed_s - plain_s, epoch_s()
    rows = (
        [epochs, f"{epochs * training_s:.0f}", f"{added_s:.1f}", f"{added_s / (epochs * training_s):.1%}"]
        for epochs in (10, 1)
    )
    show(["Epochs", "Training, s", "Paillier, s", "Added"], rows)


if __name__ == "__main__":
    run_parts(scores, paillier)
