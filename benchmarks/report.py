"""What the audit and the report add to a run on RT-IoT2022, and how well their t-SNE keeps neighbours."""

import tempfile
import time
from pathlib import Path

from measure import show
from threadpoolctl import threadpool_limits

from fedids.data.sources import Sources
from fedids.simulation.partition import load_partition
from fedids.simulation.run import Simulation
from fedids.training.folder import RunFolder
from fedids.training.recipe import Recipe


def timed(function, *arguments):
    started = time.process_time()
    result = function(*arguments)
    return result, f"{time.process_time() - started:.2f}"


def report(*arguments):
    from fedids.report.run import report_local_run  # the import is part of the cost

    return report_local_run(*arguments)


def main():
    partition = load_partition(Sources("rt-iot2022"), Recipe())
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        finished = Simulation(Recipe(), partition).run(folder, workers=1)
        model, metrics = finished.results(partition)
        metrics, cpu_s = timed(report, folder.path, finished, partition, model, metrics)
        kilobytes = (folder.path / "report.html").stat().st_size // 1000
    audit = metrics["audit"]
    column, accuracy = next(iter(audit["telling_columns"].items()))
    show(
        ("CPU s", "page, kB", "copies of training rows", "most telling column"),
        [(cpu_s, kilobytes, f"{audit['overlap']:.1%}", f"{column}, {accuracy:.1%}")],
    )

    from sklearn.manifold import trustworthiness

    from fedids.report.embedding import tsne

    rows = next(iter(partition.sites.values())).training
    distinct = rows.distinct()
    points = model.rule.encoder.encode(rows.take(distinct[:: len(distinct) // 400][:400]))
    places, cpu_s = timed(tsne, points)
    show(("t-SNE of 400 rows, CPU s", "trustworthiness"), [(cpu_s, f"{trustworthiness(points, places):.3f}")])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
