"""Contract-based participation on RT-IoT2022: the paper's detector, and what a menu buys."""

from cache import over_seeds
from measure import metrics_of, run_parts, score, show

from fedids import design_contracts

SEEDS = range(3)
BINARY = {"data.classes": "binary"}
# The settings, and the published accuracy.
VARIANTS = {
    "2 labels, 10 sites": (BINARY, 98.4),
    "12 labels, 10 sites": ({}, 97.5),
    "2 labels, pooled": (BINARY | {"data.sites": 1}, 99.64),
    "2 labels, one site alone": (BINARY | {"data.sites": 1, "data.fraction": 0.1}, 95.4),
}
TYPES = {"willingness": list(range(1, 11)), "share": [1] * 10}


def accuracies(runs):
    return score(runs, "accuracy"), score(runs, "audit", "unseen", "accuracy")


def detector_run(variant, seed):
    return metrics_of("rt-iot2022", recipe="contract-dnn", seed=seed, settings=VARIANTS[variant][0])


def detector():
    found = over_seeds(detector_run, [(variant,) for variant in VARIANTS], SEEDS)
    rows = ([variant, *accuracies(runs), VARIANTS[variant][1]] for (variant,), runs in found.items())
    show(["Run", "Accuracy", "On unseen rows", "Published"], rows)


def offer_run(offer, seed):
    """Ten sites, one of each type. The linear price is set so that it pays what the menu pays."""
    menu = design_contracts(TYPES)
    budget = float(menu.types.shares @ menu.contract.reward)
    linear = {"contracts.offer": "linear", "contracts.price": 1, "contracts.budget": budget}
    willingness = {f"site-{number:02}": number for number in TYPES["willingness"]}
    options = {"contracts": TYPES, "willingness": willingness, "settings": {} if offer == "Menu" else linear}
    return metrics_of("rt-iot2022", recipe="contract-dnn", seed=seed, **options)


def offers():
    def row(offer, runs):
        keys = "reward_owed", "accepted", "rows_contracted"
        return [*offer, *(score(runs, "contracts", key, scale=1, decimals=0) for key in keys), *accuracies(runs)]

    found = over_seeds(offer_run, [("Menu",), ("Linear price",)], SEEDS)
    show(["Offer", "Reward", "Sites", "Rows", "Accuracy", "On unseen rows"], map(row, found, found.values()))


if __name__ == "__main__":
    run_parts(detector, offers)
