"""What tables cost: file to verdicts beside pandas and LightGBM, and peak memory as files grow.

    python benchmarks/tables.py [speed] [csv] [csv.gz] [parquet]

Needs Linux, the known sets, and about 3 GB of scratch space. Peak memory is that of the whole command.
"""

import gzip
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
from measure import command

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.data.splits import hold_out
from fedids.tables.reading import read_table


def best_of_three(work) -> tuple[float, float]:
    times = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return tuple(np.min(times, axis=0))


def trained(name: str, scratch: Path) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """A set's rows with their class names: all, those of the run in scratch/NAME, and the rest."""
    known = KNOWN[name]
    classes = {member: name for name, members in known.members.items() for member in members} | {"normal": "Normal"}
    table = read_table(locate(known)[0]).with_columns(pl.col(known.label).replace(classes))
    kept, held = hold_out(table[known.label].rank("dense").to_numpy(), 0.2, seed=0)
    if not (scratch / name).exists():
        runs = {"": {}, "-classifier": {"settings": {"novelty": False}}, "-trees": {"recipe": "trees"}}
        for suffix, options in runs.items():
            fedids.train(table[kept], scratch / f"{name}{suffix}", test=table[held], privacy="none", **options)
    return table, table[kept], table[held]


def speed(scratch: Path) -> None:
    for name in "rt-iot2022", "nsl-kdd":
        compare(name, scratch)


def compare(name: str, scratch: Path) -> None:
    known, parts = KNOWN[name], dict(zip(("all", "kept", "held"), trained(name, scratch), strict=True))
    whole = [column.name for column in parts["all"] if column.dtype == pl.Float64 and not (column % 1).sum()]
    for part, table in parts.items():
        table.cast(dict.fromkeys(whole, pl.Int64)).write_csv(scratch / f"{part}.csv")
    types = dict.fromkeys(known.categories, "category")

    def features(part: str) -> pd.DataFrame:
        return pd.read_csv(scratch / f"{part}.csv", usecols=known.features, dtype=types)

    # LightGBM's defaults diverge on the rarest classes without some regularisation.
    peer = lightgbm.LGBMClassifier(reg_lambda=1, verbose=-1).fit(
        features("kept"), parts["kept"][known.label].to_numpy()
    )
    detector, classifier, trees = (
        fedids.Detector.load(scratch / f"{name}{end}") for end in ("", "-classifier", "-trees")
    )
    sides = {
        "pandas and LightGBM": lambda part: peer.predict(features(part)),
        "classifier alone": lambda part: pl.concat(classifier.scan(scratch / f"{part}.csv", reasons=False))["class"],
        "fedids": lambda part: pl.concat(detector.scan(scratch / f"{part}.csv", reasons=False))["class"],
        "fedids with reasons": lambda part: pl.concat(detector.scan(scratch / f"{part}.csv"))["class"],
        "trees": lambda part: pl.concat(trees.scan(scratch / f"{part}.csv", reasons=False))["class"],
        "trees with reasons": lambda part: pl.concat(trees.scan(scratch / f"{part}.csv"))["class"],
    }
    times = {side: best_of_three(lambda classify=classify: classify("all")) for side, classify in sides.items()}
    for side, (wall_s, cpu_s) in times.items():
        accuracy = np.mean(np.asarray(sides[side]("held")) == parts["held"][known.label].to_numpy())
        ratio = times["pandas and LightGBM"][0] / wall_s
        print(f"{name}, {side}: {wall_s:.2f} s ({cpu_s:.2f} s of CPU), {ratio:.1f} times, accuracy {accuracy:.2%}")


def memory(scratch: Path, suffix: str) -> None:
    block, path = trained("nsl-kdd", scratch)[0].head(100_000), scratch / f"rows.{suffix}"
    text = block.write_csv(include_header=False).replace(".0,", ",").encode()
    for copies in 1, 100:
        with path.open("wb") as file:
            if suffix == "parquet":
                pl.concat([block] * copies).write_parquet(file)
            else:
                file.writelines([gzip.compress(text, 6) if suffix == "csv.gz" else text] * copies)
        cost = command("detect", scratch / "nsl-kdd", path, "--format", "csv")
        print(f"detect {block.height * copies:,} rows of {suffix}: {cost}")
    path.unlink()


BENCHMARKS = {"speed": speed}
BENCHMARKS |= {suffix: partial(memory, suffix=suffix) for suffix in ("csv", "csv.gz", "parquet")}

with tempfile.TemporaryDirectory() as folder:
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name](Path(folder))
