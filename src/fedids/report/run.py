"""A run's audit and its report.html."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedids.detection.metrics import Metrics
from fedids.detection.mismatch import Mismatch
from fedids.detection.model import Model
from fedids.detection.thresholds import shortfall
from fedids.report.audit.checks import audit_of, check_results
from fedids.report.budget import over_budget
from fedids.report.figures import class_table, detection_chart, flagged_chart, learning_charts
from fedids.report.inspection import Inspection
from fedids.report.notices import guarantee, problems_of
from fedids.report.pages import write_page
from fedids.report.sites import site_metrics
from fedids.simulation.partition import Partition
from fedids.simulation.run import Finished
from fedids.site.habits import Habits
from fedids.training.plan import Plan

_Z = 1.96


def report_local_run(
    folder: Path,
    finished: Finished,
    partition: Partition,
    model: Model,
    metrics: Metrics,
    habits: Mapping[str, Habits] | None = None,
) -> Metrics:
    """Write the report of a run whose rows are at hand, and return its metrics with the audit and the sites' added."""
    inspection, mismatch = Inspection(model, partition), Mismatch(model.rule)
    for frame in partition.test:
        mismatch.add(frame)
    mismatch.warn("The test rows")
    sites = site_metrics(finished, model, partition, habits or {})
    metrics = {**metrics, **sites, "audit": inspection.audit(metrics)}
    metrics["over_budget"] = over_budget(metrics)
    scores = inspection.scores()
    detection = detection_chart(scores)
    flagged = None if detection else flagged_chart(next(iter(scores.values())))
    figures = {"detection": detection, "flagged": flagged, "embedding": inspection.embedding(finished)}
    _write(folder, finished.setup.plan, metrics, novel=inspection.novel(), are_sites=partition.are_sites, **figures)
    return metrics


def report_totals(folder: Path, plan: Plan, metrics: Metrics) -> Metrics:
    """The same from totals alone, as in a deployment. A blind coordinator's metrics have no scores to audit."""
    if "binary" in metrics:
        metrics = {**metrics, "audit": audit_of(metrics), "over_budget": over_budget(metrics)}
    _write(folder, plan, metrics, detection=None, flagged=None, embedding=None, are_sites=True)
    return metrics


def interval(share: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share that was counted on so many rows."""
    middle = share + _Z**2 / (2 * rows)
    margin = _Z * math.sqrt(share * (1 - share) / rows + (_Z / (2 * rows)) ** 2)
    return (middle - margin) / (1 + _Z**2 / rows), (middle + margin) / (1 + _Z**2 / rows)


def _write(folder: Path, plan: Plan, metrics: Metrics, **figures: Any) -> None:
    scored = "binary" in metrics
    write_page(
        folder,
        "run.html",
        plan=plan,
        metrics=metrics,
        scored=scored,
        classes=class_table(metrics) if scored else [],
        learning=learning_charts(metrics["curves"]) if scored else {},
        checks=check_results(metrics),
        problems=problems_of(metrics),
        guarantee=guarantee,
        interval=interval,
        shortfall=shortfall,
        **figures,
    )
