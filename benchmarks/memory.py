"""Peak memory and CPU time on many rows: python benchmarks/memory.py [ROWS]

Ten million rows need 20 GB in the folder for temporary files (TMPDIR), which must not be in memory.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from inputs import long_log
from measure import DATA, command, in_scratch, show

from fedids.data.synthetic import write_fleet


def long_table(path, rows):
    """UNSW-NB15 again and again, with its durations jittered so that rows differ."""
    table, random = pl.read_csv(DATA / "tables/unsw-nb15.csv.gz", infer_schema=False), np.random.default_rng(0)
    with path.open("wb") as file:
        for top in range(0, rows, table.height):
            jitter = pl.Series(random.integers(0, 1000, table.height) / 1e6)
            copy = table.with_columns(id=pl.row_index() + top, dur=(pl.col("dur").cast(pl.Float64) + jitter).round(6))
            copy.head(rows - top).write_csv(file, include_header=not top)


@in_scratch()
def main(rows=10_000_000):
    fleet = write_fleet(Path("fleet"), seed=0)
    long_log(fleet.fresh, Path("conn.log"), rows)
    long_table(Path("rows.csv"), rows)
    command("train", fleet.quiet, "--out=small")
    lines = {
        "`train`, flows": ("train", "conn.log", "--out=flows"),
        "`calibrate`, flows": ("calibrate", "small", "conn.log", "--flagged=attack", "--out=own.onnx"),
        "`train`, table": ("train", "rows.csv", "--label=attack_cat", "--out=table", "--workers=2"),
        "`detect`, table": ("detect", "table", "rows.csv", "--format=csv"),
    }
    costs = {name: command(*line) for name, line in lines.items()}
    figures = {name: (max(cost.peaks_mb), sum(cost.peaks_mb), cost.cpu_s) for name, cost in costs.items()}
    header = ["", "Largest process, MB", "All processes, MB", "CPU, s"]
    show(header, ([name, *(f"{figure:,.0f}" for figure in own)] for name, own in figures.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
