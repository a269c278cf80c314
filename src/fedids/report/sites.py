"""Each site's own figures, where one machine holds them all."""

from collections.abc import Mapping

import numpy as np

from fedids.data.site_data import SiteData
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.features.rows import UNLABELLED
from fedids.simulation.partition import Partition
from fedids.site.habits import Habits


def site_metrics(model: Model, partition: Partition, habits: Mapping[str, Habits], *, hides_labels: bool) -> Metrics:
    """`habits` go by input. A run that `hides_labels` from its sites cannot take their unlabelled rows for normal."""
    return {
        "sites": {name: _flagged(model, data, hides_labels) for name, data in partition.sites.items()},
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


def _flagged(model: Model, data: SiteData, hides_labels: bool) -> Metrics:
    """On test rows, or else validation rows: those labelled benign, or else those without a label."""
    rows = data.test if len(data.test) else data.validation
    is_benign = np.isin(rows.labels, np.flatnonzero(model.schema.is_benign))
    checked = rows.take(is_benign if is_benign.any() or hides_labels else rows.labels == UNLABELLED)
    features = model.rule.encoder.encode(checked)
    return {
        "rows": len(data.training) + len(data.validation),
        "part": "test" if len(data.test) else "validation",
        "labelled": bool(is_benign.any()),
        "checked": len(checked),
        "flagged": int(model.rule.decide(features, model.logits(features)).attack.sum()),
    }
