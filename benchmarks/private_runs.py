"""What privacy costs a whole default run on RT-IoT2022.

python benchmarks/private_runs.py [modes] [overhead] [precision] [thousand]
"""

import json
import statistics
import tempfile
from pathlib import Path

from measure import RESULTS, command, run_parts, score, show

from fedids import compare


def train(*options):
    with tempfile.TemporaryDirectory() as out:
        cost = command("train", "rt-iot2022", "--out", out, *options)
        return (
            cost,
            Path(out, "model.onnx").read_bytes(),
            json.loads(Path(out, "metrics.json").read_text())["federation"],
        )


def modes():
    runs = {mode: train("--privacy", mode) for mode in ("none", "masked", "paillier")}
    rows = [
        [f"`{mode}`", model == runs["none"][1], f"{cost.cpu_s:.0f} s", f"{federation['bytes_from_sites'] / 1e6:.1f} MB"]
        for mode, (cost, model, federation) in runs.items()
    ]
    show(["mode", "same model.onnx as `none`", "CPU time", "sent by all sites"], rows)


def overhead():
    """The modes take turns, so that a change in the machine's load falls on both alike."""
    turns = [[train("--privacy", mode)[0] for mode in ("none", "masked")] for _ in range(5)]
    for clock in ("wall_s", "cpu_s"):
        plain_s, masked_s = (
            statistics.median(getattr(cost, clock) for cost in mode) for mode in zip(*turns, strict=True)
        )
        print(f"{clock}, median of 5: none {plain_s:.2f}, masked {masked_s:.2f}, {masked_s / plain_s - 1:+.1%}")


def precision():
    """40 bits are finer than float32 weights can tell."""
    sweep = {"averaging.precision_bits": [20, 40]}
    found = compare("rt-iot2022", RESULTS / "precision", sweep=sweep, baselines=(), privacy="none")
    rows = [[name, *(score(found.metrics(name), key) for key in ("accuracy", "macro_f1"))] for name in found.variants]
    show(["updates", "accuracy", "macro-F1"], rows)


def thousand():
    cost, _, federation = train("--sites", 1000, "--rounds", 3)
    print(f"{len(federation['sites']):,} sites, 3 rounds, {federation['steps']} masked sums: {cost}")


run_parts(modes, overhead, precision, thousand)
