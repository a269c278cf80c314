"""Who holds which rows under differential privacy, where no row may decide what becomes of another."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fedids.data.row_split import TEST, TRAINING, VALIDATION, parts_by_row
from fedids.data.site_data import SiteData
from fedids.data.sources import Table
from fedids.data.splits import split_rows
from fedids.errors import FedidsError
from fedids.features.rows import StoredRows
from fedids.storage.arrays import positions_of
from fedids.storage.scratch import Scratch
from fedids.tables.schema import Schema
from fedids.training.noisy_recipes import NETWORKS
from fedids.training.recipe import Recipe


def own_by_row(table: Table, schema: Schema, recipe: Recipe) -> SiteData:
    """A deployed site's rows."""
    rows = table.rows(schema)
    return _site_data(rows, parts_by_row(rows, recipe.data.validation, recipe.data.test, recipe.seed), table.scratch)


def deal_by_row(
    tables: Mapping[str, Table], schema: Schema, recipe: Recipe, test_share: float, *, are_sites: bool
) -> tuple[dict[str, SiteData], list[Table]]:
    """The sites of a run on one machine, and each input's test rows.

    One input's rows get their parts before they are dealt out. No total depends on which site a row then goes to.
    """
    sites, tests = {}, []
    for name, table in tables.items():
        rows = table.rows(schema)
        if not recipe.trees and (rows.labels >= 0).any():
            raise FedidsError(NETWORKS)
        parts = parts_by_row(rows, recipe.data.validation, test_share, recipe.seed)
        tests.append(table.part(table.frames.filter(parts == TEST)))
        if are_sites:
            sites[name] = _site_data(rows, parts, table.scratch)
            continue
        kept, frames = positions_of(parts != TEST), table.frames.filter(parts != TEST)
        shares = split_rows(frames, rows.labels[kept], recipe.data.split, recipe.data.sites, recipe.seed)
        for site, share in shares.items():
            sites[site] = _site_data(rows.select(kept[share]), parts[kept[share]], table.scratch)
    return sites, tests


def _site_data(rows: StoredRows, parts: NDArray[np.int8], scratch: Scratch) -> SiteData:
    stored = (StoredRows.store(scratch, rows.batches(parts == part)) for part in (TRAINING, VALIDATION, TEST))
    return SiteData(*stored, scratch=scratch)
