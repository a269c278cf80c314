"""Which test rows are copies of rows that a run learned from."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.data.site_data import SiteData
from fedids.features.rows import Rows
from fedids.simulation.partition import Holdings


def fingerprints(rows: Rows) -> NDArray[np.uint64]:
    """Equal for rows whose features are equal, whatever their labels."""
    columns = {str(position): column for position, column in enumerate((*rows.numbers.T, *rows.codes.T))}
    return pl.DataFrame(columns).hash_rows().to_numpy()


def parties(holdings: Holdings) -> list[SiteData]:
    return [*holdings.sites.values(), *filter(None, [holdings.coordinator])]


def training_rows(holdings: Holdings) -> Rows:
    """Every party's rows but the test rows. Held rows count too, since they set the thresholds."""
    return Rows.concatenate([rows for data in parties(holdings) for rows in (data.fit, data.held)])


def is_unseen(test: Rows, training: Rows) -> NDArray[np.bool_]:
    return ~np.isin(fingerprints(test), fingerprints(training))


def unseen_test(holdings: Holdings) -> list[pl.DataFrame]:
    """The test frames without the rows that also occur in training."""
    test = pl.concat(holdings.test, how="diagonal")
    return [test.filter(is_unseen(Rows.from_frame(test, holdings.schema), training_rows(holdings)))]
