"""Which test rows are copies of rows that a run learned from."""

import numpy as np
from numpy.typing import NDArray

from fedids.data.site_data import SiteData
from fedids.features.rows import Rows, StoredRows
from fedids.simulation.partition import Partition
from fedids.storage.frames import Frames


def parties(partition: Partition) -> list[SiteData]:
    return [*partition.sites.values(), *filter(None, [partition.coordinator])]


def training_rows(partition: Partition) -> StoredRows:
    """Every party's rows but the test rows. Validation rows count too, since they set the thresholds."""
    return StoredRows.concatenate([rows for data in parties(partition) for rows in (data.training, data.validation)])


def held_out_rows(partition: Partition) -> StoredRows:
    """The test frames as rows."""
    batches = (Rows.from_frame(frame, partition.schema) for frame in partition.test)
    return StoredRows.store(parties(partition)[0].scratch, batches)


def is_unseen(test: StoredRows, training: StoredRows) -> NDArray[np.bool_]:
    known, asked = training.fingerprints(), test.fingerprints()
    known.sort()
    return np.asarray(known.searchsorted(asked, side="left") == known.searchsorted(asked, side="right"))


def unseen_test(partition: Partition) -> Frames:
    """The test frames without the rows that also occur in training."""
    return partition.test.filter(is_unseen(held_out_rows(partition), training_rows(partition)))
