"""What FLDID costs at the paper's size. Both parts start from whatever X-IIoTID file is at hand; a sample will do.

python benchmarks/fldid_costs.py paillier    the CPU time that Paillier adds to a site's round
python benchmarks/fldid_costs.py memory      peak memory on a generated file of the whole set's size and quirks
"""

import csv
import io
import random
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import command, run_parts, show

import fedids
from fedids.data.fetch import locate
from fedids.data.known import KNOWN
from fedids.models.neural.family import make_learner
from fedids.models.neural.learner import LocalTraining
from fedids.streams import open_source

X_IIOTID = KNOWN["x-iiotid"]
SITES, SITE_ROWS = 10, 65_667


def second_round(privacy, folder):
    """A site's CPU seconds in the second round, when it opens one total and seals its own update; and the run."""
    clock = []

    def note(step, done, total):
        if step == "train":
            clock.append(time.process_time())

    run = fedids.train(
        "x-iiotid",
        folder,
        recipe="fldid",
        settings={"training.steps": 1},
        rounds=2,
        sites=SITES,
        privacy=privacy,
        workers=1,
        progress=note,
    )
    return (clock[1] - clock[0]) / SITES, run


def paillier():
    seconds, models = {}, set()
    for privacy in ("none", "paillier"):
        with TemporaryDirectory() as folder:
            seconds[privacy], run = second_round(privacy, folder)
            models.add((run.path / "model.onnx").read_bytes())
    print(f"Paillier gives {'the same' if len(models) == 1 else 'a DIFFERENT'} model as sums in the clear.\n")
    added_s = seconds["paillier"] - seconds["none"]

    recipe, width = fedids.Recipe.load("fldid"), len(X_IIOTID.features)
    learner = make_learner(recipe.network, width, 2)
    features = np.random.default_rng(0).random((SITE_ROWS, width), dtype=np.float32)
    labels = (features[:, -1] > 0.5).astype(np.int64)
    rows = []
    for epochs in (10, 1):
        training = recipe.training.model_copy(update={"epochs": epochs})
        started = time.process_time()
        learner.train(learner.initial_weights(0), features, labels, LocalTraining(training, seed=0))
        training_s = time.process_time() - started
        rows.append([epochs, f"{training_s:.1f}", f"{added_s:.1f}", f"{added_s / training_s:.1%}"])
    show(["Epochs", "Training, s", "Paillier, s", "Added"], rows)


def generate(path):
    """Real rows drawn at random, with the quirks that are reported of the whole file."""
    with open_source(locate(X_IIOTID, None)[0]) as stream:
        header, *sample = islice(csv.reader(io.TextIOWrapper(stream)), 10_000)
    first, last = header.index("Duration"), header.index("std_num_cswch/s")
    draw = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for number in range(X_IIOTID.training.rows):
            row = list(draw.choice(sample))
            row[first] = f"{draw.random() * 10:.9f}"
            if draw.random() < 0.01:
                row[draw.randint(first, last)] = draw.choice(["-", "?", "excel", "#DIV/0!"])
            if number > X_IIOTID.training.rows // 2:
                row = [cell.title() if cell in ("TRUE", "FALSE") else cell for cell in row]
            if row[header.index("class1")] == "RDOS":
                row[header.index("Date")] = ""
            writer.writerow(row)


def memory():
    """A whole run but for its length: read, profile, encode, one batch at each site, and score the test rows."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "generated.csv")
        generate(path)
        options = ["--recipe=fldid", "--rounds=1", "--set=training.steps=1", "--privacy=masked", "--workers=1"]
        cost = command("train", path, "--out", Path(folder, "run"), *options)
        cells = [X_IIOTID.training.rows, path.stat().st_size / 1e6, cost.megabytes, cost.cpu_s]
    show(["Rows", "File, MB", "Peak memory, MB", "CPU, s"], [[f"{cell:,.0f}" for cell in cells]])


if __name__ == "__main__":
    run_parts(paillier, memory)
