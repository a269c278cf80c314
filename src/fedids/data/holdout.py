"""Choosing a run's test rows by time or by site, where a random share would be too like the training rows."""

import logging
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.data.sources import Table
from fedids.data.splits import split_rows
from fedids.errors import FedidsError
from fedids.tables.column_types import typed
from fedids.tables.identifiers import TIME, identifier
from fedids.tables.infer import find_column
from fedids.tables.labels import matching
from fedids.text import listed

log = logging.getLogger(__name__)


def hold_out_latest(table: Table, how: str, share: float) -> tuple[Table, Table]:
    """Earlier and later rows, for `time:COLUMN`, for `time` (the first column of times, if any) or for `last`."""
    columns = []
    if wanted := how.partition(":")[2]:
        columns = [find_column(table.frames.empty, wanted, table.source)]
    elif how == "time":
        columns = _time_columns([typed(column, table.source) for column in table.sample if column.count()])
    order = _times(table, columns).argsort(kind="stable") if columns else np.arange(table.frames.height)
    log.info("%s: the test rows are the last %s.", table.source, f"by {listed(columns)}" if columns else "of the file")
    kept = len(order) - int(len(order) * share)
    return table.part(table.frames.take(order[:kept])), table.part(table.frames.take(order[kept:]))


def hold_out_sites(
    tables: Mapping[str, Table], split: str, wanted: str, share: float, seed: int
) -> tuple[dict[str, Table], list[Table]]:
    """The inputs to train on, and the rows of the sites that are `wanted`, or else of a `share` drawn by the seed."""
    if len(tables) > 1:
        held = _held_sites(list(tables), wanted, share, seed)
        return {name: tables[name] for name in tables if name not in held}, [tables[name] for name in held]
    if not split.startswith("by:"):
        raise FedidsError("A test split by site needs real sites. Give an input for each, or --split by:COLUMN.")
    [(name, table)] = tables.items()
    sites, is_test = split_rows(table.frames, np.empty(0, int), split, None, seed), np.zeros(table.frames.height, bool)
    for site in _held_sites(list(sites), wanted, share, seed):
        is_test[sites[site]] = True
    return {name: table.part(table.frames.filter(~is_test))}, [table.part(table.frames.filter(is_test))]


def _held_sites(sites: list[str], wanted: str, share: float, seed: int) -> list[str]:
    held = [str(site) for site in np.random.default_rng([seed, 2]).permutation(sorted(sites))]
    held = held[: max(1, round(share * len(sites)))]
    if wanted:
        meant = {name: matching(sites, name) for name in wanted.split(",")}
        for name in (name for name in meant if not meant[name]):
            raise FedidsError(f"There is no site {name!r} to test on. The sites are {listed(sites)}.")
        held = [site for site in sites if any(site in found for found in meant.values())]
    if len(held) == len(sites):
        raise FedidsError("A test split by site must leave a site to train on.")
    log.info("The test rows are all those of %s.", listed(held))
    return held


def _time_columns(columns: list[pl.Series]) -> list[str]:
    """The first column of times, or else the two that hold the date and the time of day."""
    times = [cells for cells in columns if identifier(cells) == TIME]
    texts = [cells for cells in times[:2] if cells.dtype == pl.String]
    dates = [cells.name for cells in texts if not cells.str.contains(":").any()]
    clocks = [cells.name for cells in texts if cells.str.contains(r"^\d\d?:\d\d").all()]
    return dates + clocks if dates and clocks else [cells.name for cells in times[:1]]


def _times(table: Table, columns: list[str]) -> NDArray[np.float64]:
    """Numbers as they are, and dates only where the year comes first: 01/02/2024 may be either of two days."""
    parts = []
    for frame in table.frames:
        whole = pl.concat_str(columns, separator=" ") if len(columns) > 1 else columns[0]
        cells = typed(frame.select(whole).to_series(), table.source)
        if cells.dtype == pl.String and cells.str.contains(r"^\d{4}[-/]\d\d[-/]\d\d").all():
            with suppress(pl.exceptions.PolarsError):
                cells = cells.str.to_datetime(time_unit="us", time_zone="UTC").dt.epoch().cast(pl.Float64)
        if cells.dtype == pl.String or cells.has_nulls():
            raise FedidsError(
                f"{table.source}: column {listed(columns)} does not give each row a number, or a time such as "
                "2024-02-01 13:30:00. Mend it, or set data.test_split=last if the rows are in order of time."
            )
        parts.append(cells.to_numpy())
    return np.concatenate(parts)
