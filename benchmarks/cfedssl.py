"""CFedSSL-NID at the paper's full setting, on KDDTest+, beside the paper's Tables V and VI."""

from cache import over_seeds
from measure import metrics_of, score, show

from fedids.experiments.statistics import Difference

SEEDS = range(5)
OURS, LABELS_ALONE = "CFedSSL-NID", "Labels alone"
# The objective at the sites, then as published: accuracy and weighted F1 on five classes, and binary accuracy.
METHODS = {
    LABELS_ALONE: ("supervised", 76.67, 73.12, 79.22),  # the sites have no labels, so they abstain
    OURS: ("contrastive", 80.82, 79.20, 85.33),
}
FIGURES = ("accuracy",), ("weighted_f1",), ("binary", "accuracy")


def run(method, seed):
    return metrics_of("nsl-kdd", recipe="cfedssl", seed=seed, settings={"training.objective": METHODS[method][0]})


def main():
    runs = dict(zip(METHODS, over_seeds(run, [(method,) for method in METHODS], SEEDS).values(), strict=True))

    def row(method):
        pairs = zip(FIGURES, METHODS[method][1:], strict=True)
        return [method, *(cell for path, paper in pairs for cell in (score(runs[method], *path), f"{paper:.2f}"))]

    header = ["Method", "Accuracy", "Published", "Weighted F1", "Published", "Attack or benign", "Published"]
    show(header, map(row, METHODS))
    sides = ({seed: own["accuracy"] for seed, own in enumerate(runs[method])} for method in (OURS, LABELS_ALONE))
    gain, published = Difference.between(*sides), METHODS[OURS][1] - METHODS[LABELS_ALONE][1]
    cells = (f"{100 * gain.mean:+.2f}", f"{100 * gain.margin:.2f}", f"{published:+.2f}")
    show(["Gain in accuracy over the labels alone", "Its 95% margin", "Published gain"], [cells])


if __name__ == "__main__":
    main()
