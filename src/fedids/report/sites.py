"""Each site's own figures, where one machine holds them all."""

from collections.abc import Mapping

import numpy as np

from fedids.data.site_data import SiteData
from fedids.detection.metrics import Metrics, count_pairs, summarise
from fedids.detection.model import Model
from fedids.features.rows import UNLABELLED
from fedids.models.unlabelled import Presumed
from fedids.simulation.partition import Partition
from fedids.simulation.run import Finished
from fedids.site.habits import Habits


def site_metrics(finished: Finished, model: Model, partition: Partition, habits: Mapping[str, Habits]) -> Metrics:
    """`habits` go by input."""
    return {
        "sites": {
            name: _flagged(finished, model, data) | {"scores": own_scores(model, data)}
            for name, data in partition.sites.items()
        },
        "site_files": {
            name: {
                "name": known.name,
                "devices": len(known.devices),
                "conversations": known["conversations"].height,
                "hours": known.hours,
            }
            for name, known in habits.items()
            if known.hours
        },
    }


def own_scores(model: Model, data: SiteData) -> Metrics | None:
    """On a site's labelled test rows; where one table was split among sites, it has only its validation rows."""
    rows, schema = data.test if len(data.test) else data.validation, model.schema
    confusion = np.zeros((len(schema.classes) + 1, len(schema.classes)), int)
    for batch in rows.batches(rows.labels >= 0, width=len(model.rule.encoder.scale)):
        features = model.rule.encoder.encode(batch)
        confusion += count_pairs(
            batch.labels, model.rule.decide(features, model.logits(features)).classes, confusion.shape
        )
    metrics = summarise(confusion, schema.classes, schema.benign)
    binary = {name: metrics["binary"][name] for name in ("recall", "false_alarm_rate")}
    return {name: metrics[name] for name in ("rows", "accuracy", "macro_f1")} | binary if metrics["rows"] else None


def _flagged(finished: Finished, model: Model, data: SiteData) -> Metrics:
    """On test rows, or else validation rows: those labelled benign, and those without a label if they pass for normal.

    They do if the run presumed so, or if there are no others and the run did not hide their labels itself.
    """
    rows = data.test if len(data.test) else data.validation
    is_benign = np.isin(rows.labels, np.flatnonzero(model.schema.is_benign))
    is_presumed = finished.state.get(Presumed) or not (is_benign.any() or finished.setup.recipe.data.coordinator_rows)
    checked = rows.select(is_benign | (rows.labels == UNLABELLED) if is_presumed else is_benign)
    features = map(model.rule.encoder.encode, checked.batches(width=finished.setup.width))
    return {
        "rows": len(data.training) + len(data.validation),
        "part": "test" if len(data.test) else "validation",
        "labelled": bool(0 < is_benign.sum() == len(checked)),
        "checked": len(checked),
        "flagged": sum(int(model.rule.decide(batch, model.logits(batch)).attack.sum()) for batch in features),
    }
