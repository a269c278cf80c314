"""The labelled rows that a coordinator holds."""

from collections.abc import Mapping

import numpy as np

from fedids.data.site_data import SiteData, derive_seed
from fedids.errors import FedidsError
from fedids.features.rows import StoredRows
from fedids.storage.arrays import positions_of
from fedids.storage.scratch import Scratch
from fedids.training.recipe import Recipe


def coordinator_parts(rows: StoredRows | None, recipe: Recipe, scratch: Scratch, *, by_time: bool) -> SiteData | None:
    if rows is None and recipe.coordinator:
        raise FedidsError("This recipe trains at the coordinator. Give --coordinator-data or --coordinator-rows.")
    if rows is None:
        return None
    if not (rows.labels >= 0).any():
        raise FedidsError(
            "The coordinator's rows have no labels. Give it a labelled file, or name the column with --label."
        )
    return SiteData.part(rows, recipe.data.coordinator_validation, recipe.seed, scratch, by_time=by_time, test=None)


def move_to_coordinator(sites: Mapping[str, StoredRows], recipe: Recipe) -> tuple[dict[str, StoredRows], StoredRows]:
    """Move labelled rows, drawn at random, to the coordinator, and hide the labels of the rest."""
    pooled, wanted = StoredRows.concatenate(list(sites.values())), recipe.data.coordinator_rows
    labelled = positions_of(pooled.labels >= 0)
    if wanted > len(labelled):
        raise FedidsError(
            f"The coordinator is to hold {wanted:,} labelled rows, but there are only {len(labelled):,} to train on. "
            "Lower --coordinator-rows."
        )
    moved = np.zeros(len(pooled), bool)
    moved[np.random.default_rng(derive_seed(recipe.seed, "moved")).permutation(labelled)[:wanted]] = True
    by_site = np.split(moved, np.cumsum([len(rows) for rows in sites.values()])[:-1])
    kept = {
        name: rows.select(~gone).without_labels() for (name, rows), gone in zip(sites.items(), by_site, strict=True)
    }
    return kept, pooled.select(moved)
