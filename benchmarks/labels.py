"""What few or biased labels cost, and what an attack that one site confirms does for the others.

    python benchmarks/labels.py [demo] [plants] [tables] [confirmed]

"Labels alone" is `--set unlabelled=mixed`, under which rows without a label neither train the classifier nor count
against it. All else is default.
"""

import logging
import os
import tempfile
from pathlib import Path

import polars as pl
from measure import run_parts, score, show
from withheld import validation_split

import fedids
from fedids.data.synthetic import write_fleet

DATA = Path(os.environ["FEDIDS_DATA"])
SCRATCH = tempfile.TemporaryDirectory()
LEARN = {folder.parent.name: folder for folder in sorted(DATA.glob("sites/*/learn"))}
SETTINGS = {"labels alone": {"unlabelled": "mixed"}, "default": {}}
ROW = pl.int_range(pl.len())
SEEDS = range(3)


def train(sites, **options):
    """Privacy changes no model."""
    return fedids.train(sites, tempfile.mkdtemp(dir=SCRATCH.name), workers=1, privacy="none", **options)


def keeping(frame, labelled):
    return frame.with_columns(label=pl.when(labelled).then("label"))


def flagged(run, frame):
    return f"{100 * (run.detector.predict(frame)['verdict'] == 'attack').mean():.1f}"


def demo():
    """The demo's fleet with some of its labels, scored on its next day."""
    fleet = write_fleet(Path(SCRATCH.name), 0)
    logs, fresh = [fedids.read(path) for path in fleet.sites], fedids.read(fleet.fresh_labelled)
    is_attack = pl.col("label") != "benign"
    is_modbus = (pl.col("dst_port") == 502) & ~is_attack
    is_known = pl.col("label").is_in([attack.name for attack in fleet.attacks if attack.seen_in_training])
    cases = {
        "none": pl.lit(False),
        "the attacks": is_attack,
        "the attacks, and 30 Modbus flows a site": is_attack | is_modbus & (is_modbus.cum_sum() <= 30),
        "the attacks, and all Modbus flows": is_attack | is_modbus,
        "all": pl.lit(True),
    }

    def row(name):
        runs = [train([keeping(log, cases[name]) for log in logs], settings=own) for own in SETTINGS.values()]
        judged = [run.detector.predict(fresh).with_columns(fresh["label"]) for run in runs]
        shares = (
            (pl.col("verdict") == "attack").filter(~is_attack),
            pl.col("class").eq(pl.col("label")).filter(is_known),
        )
        return [name, *(f"{100 * own.select(share.mean()).item():.1f}" for share in shares for own in judged)]

    show(["labels", "false alarms: labels alone", "default", "attacks named: labels alone", "default"], map(row, cases))


def plants():
    """The Modbus plant labels 40 flows. Each network's other normal traffic is scored by the fleet's model alone."""
    logs = {name: fedids.read(folder) for name, folder in LEARN.items()}
    later = {name: fedids.read(folder.with_name("normal")) for name, folder in LEARN.items()}
    is_poll, attack, benign = pl.col("dst_port") == 502, pl.lit("attack"), pl.lit("benign")
    cases = {
        "20 polls benign, 20 other flows attacks": pl.when(ROW.over(is_poll) < 20).then(
            pl.when(is_poll).then(benign).otherwise(attack)
        ),
        "40 ordinary polls attacks": pl.when(is_poll & ROW.over(is_poll).is_between(100, 139)).then(attack),
    }
    runs = {("none", ""): train(logs)}
    for name, label in cases.items():
        sites = logs | {"modbus": logs["modbus"].with_columns(label=label)}
        runs |= {(name, how): train(sites, settings=own) for how, own in SETTINGS.items()}
    rows = ([*case, *(flagged(run, flows) for flows in later.values())] for case, run in runs.items())
    show(["labels", "", *later], rows)


def tables():
    """40,000 rows of KDDTrain+ at four sites, scored on other rows of it."""

    def cases(seed):
        rows, test, _ = validation_split(seed)
        rows, is_normal = rows[:40_000], pl.col("label") == "normal"
        normal, attacks = rows.filter(is_normal), rows.filter(~is_normal)
        web, rest = normal[:1000].filter(service="http"), keeping(normal[1000:], pl.lit(False))
        frames = {
            **{(f"{count:,} at random", "47% attacks"): keeping(rows, count > ROW) for count in (100, 500, 5000)},
            ("200 at random, over four sites", "47% attacks"): keeping(rows, ROW % 200 == 0),
            ("20 attacks, 20 web rows", "normal"): pl.concat([attacks[:20], web[:20], rest]),
            ("200 attacks", "normal"): pl.concat([attacks[:200], rest]),
            ("2,000 attacks, about 850 web rows", "normal"): pl.concat(
                [attacks[:2000], normal[:1500].filter(service="http"), rest[500:]]
            ),
        }
        return {case: (list(frame.iter_slices(frame.height // 4 + 1)), test) for case, frame in frames.items()}

    found = [cases(seed) for seed in SEEDS]

    def row(case):
        runs = [
            [train(own[case][0], test=own[case][1], seed=seed, settings=how).metrics for seed, own in enumerate(found)]
            for how in SETTINGS.values()
        ]
        keys = ("false_alarm_rate", "recall")
        return [*case, *(score(own, "binary", key, decimals=1) for key in keys for own in runs)]

    header = ["labels", "other rows", "false alarms: labels alone", "default", "caught: labels alone", "default"]
    show(header, map(row, found[0]))


if __name__ == "__main__":
    logging.getLogger("fedids").setLevel(logging.ERROR)
    run_parts(demo, plants, tables)
