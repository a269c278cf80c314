"""Each site's own figures, where one machine holds them all."""

from collections.abc import Mapping

import numpy as np

from fedids.data.site_data import SiteData
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.features.rows import UNLABELLED
from fedids.models.unlabelled import Presumed
from fedids.simulation.partition import Partition
from fedids.simulation.run import Finished
from fedids.site.habits import Habits


def site_metrics(finished: Finished, model: Model, partition: Partition, habits: Mapping[str, Habits]) -> Metrics:
    """`habits` go by input."""
    return {
        "sites": {name: _flagged(finished, model, data) for name, data in partition.sites.items()},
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
