"""The default recipe on tables with no labels, or few."""

from pathlib import Path

import polars as pl
from cache import over_seeds
from measure import in_scratch, metrics_of, run_parts, score, show
from runs import ALARMS, CAUGHT, train, training_rows

from fedids.data.known import KNOWN
from fedids.data.sources import Sources

SEEDS = range(3)
BENIGN_ROWS, HIDDEN_ATTACKS = 9500, 500
UNLABELLED = ("RT-IoT2022", "all"), ("NSL-KDD", "all"), ("NSL-KDD", "portsweep")
FEW = (100, "at random"), (500, "at random"), (5000, "at random"), (200, "attacks")


def shuffled(rows, seed):
    return rows.sample(fraction=1, shuffle=True, seed=seed)


@in_scratch()
def unlabelled_run(data, attack, hidden, seed):
    """Benign rows with so many attacks hidden in them. The test rows are other rows of the same kinds."""
    known, (frame, benign) = KNOWN[data.lower()], training_rows(data.lower())
    normal = shuffled(frame.filter(benign), seed)
    attacks = shuffled(frame.filter(~benign if attack == "all" else pl.col(known.label) == attack), seed)
    Path("schema.json").write_text(known.schema(known.label).binary().model_dump_json())
    trained = pl.concat([normal[:BENIGN_ROWS], attacks[:hidden]]).drop(known.label)
    tested = pl.concat([normal[BENIGN_ROWS:], attacks[HIDDEN_ATTACKS:]])
    return train(Sources(trained, test=tested, schema="schema.json"), seed, rounds=1)["0.01"]


def caught_and_alarms(runs):
    return [score(runs, *path, decimals=1) for path in (CAUGHT, ALARMS)]


def none():
    found = over_seeds(unlabelled_run, [(*case, count) for case in UNLABELLED for count in (0, HIDDEN_ATTACKS)], SEEDS)
    rows = (
        [*case, *caught_and_alarms(found[*case, 0]), *caught_and_alarms(found[*case, HIDDEN_ATTACKS])]
        for case in UNLABELLED
    )
    show(["Data", "Attacks", "Caught, clean", "Alarms", "Caught, mixed", "Alarms"], rows)


def few_run(count, which, seed):
    """40,000 rows of KDDTrain+ at four sites, the first of which has all the labels."""
    frame = shuffled(training_rows("nsl-kdd")[0], seed)
    rows, test = frame[:40_000], frame[40_000:50_000]
    if which == "attacks":
        rows = pl.concat([rows.remove(label="normal")[:count], rows.filter(label="normal")])
    rows = rows.with_columns(label=pl.when(pl.row_index() < count).then("label"))
    return metrics_of(list(rows.iter_slices(rows.height // 4 + 1)), test=test, seed=seed)


def few():
    rows = (
        [f"{count:,} {which}", "normal" if which == "attacks" else "mixed", *caught_and_alarms(runs)]
        for (count, which), runs in over_seeds(few_run, FEW, SEEDS).items()
    )
    show(["Labels", "Other rows", "Caught", "Alarms"], rows)


if __name__ == "__main__":
    run_parts(none, few)
