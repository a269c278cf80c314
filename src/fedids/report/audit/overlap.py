"""Which test rows are copies of rows that a run learned from."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.data.site_data import SiteData
from fedids.features.rows import Rows
from fedids.simulation.partition import Partition


def fingerprints(rows: Rows) -> NDArray[np.uint64]:
    """Equal for rows whose features are equal, whatever their labels."""
    columns = {str(position): column for position, column in enumerate((*rows.numbers.T, *rows.codes.T))}
    return pl.DataFrame(columns).hash_rows().to_numpy()


def parties(partition: Partition) -> list[SiteData]:
    return [*partition.sites.values(), *filter(None, [partition.coordinator])]


def training_rows(partition: Partition) -> Rows:
    """Every party's rows but the test rows. Validation rows count too, since they set the thresholds."""
    return Rows.concatenate([rows for data in parties(partition) for rows in (data.training, data.validation)])


def is_unseen(test: Rows, training: Rows) -> NDArray[np.bool_]:
    return ~np.isin(fingerprints(test), fingerprints(training))


def unseen_test(partition: Partition) -> list[pl.DataFrame]:
    """The test frames without the rows that also occur in training."""
    test = pl.concat(partition.test, how="diagonal")
    return [test.filter(is_unseen(Rows.from_frame(test, partition.schema), training_rows(partition)))]
