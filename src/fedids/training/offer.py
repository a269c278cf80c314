"""From a provider's table of types to the contracts that a run offers."""

from collections.abc import Mapping, Sequence
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from fedids.contracts.menu import Items, Types
from fedids.data.site_data import derive_seed
from fedids.errors import FedidsError
from fedids.tables.cells import key
from fedids.tables.conform import conform
from fedids.tables.frames import as_polars
from fedids.tables.infer import find_column
from fedids.tables.reading import read_table
from fedids.tables.schema import Column, Schema
from fedids.training.recipe import Recipe

_COLUMNS = Schema(name="types", columns=(Column(name="willingness"), Column(name="share")))


def read_types(types: Any) -> Types:
    """Types from a file, a frame or a dict with columns `willingness` and `share`."""
    if isinstance(types, str | PathLike):
        source, table = str(types), read_table(Path(types))
    elif isinstance(types, dict):
        source, columns = "The types", [pl.Series(name, values, strict=False) for name, values in types.items()]
        if len(set(map(len, columns))) > 1:
            raise FedidsError(f"{source}: give one share for each willingness.")
        table = pl.DataFrame(columns)
    else:
        source, table = "The types", as_polars(types)
    table = table.select(table[find_column(table, column.name, source)] for column in _COLUMNS.columns)
    for column in table.select(pl.col(pl.String)):
        percentages = column.str.strip_chars().str.ends_with("%")
        if key(column.name) == "share" and percentages.any() and not percentages.all():
            raise FedidsError(f"{source}: some shares are percentages and some are not. Write them all one way.")
    table = conform(table.with_columns(pl.col(pl.String).str.strip_chars_end("% ")), _COLUMNS, source)
    return Types.of(table["willingness"].to_numpy(), table["share"].to_numpy(), source)


def make_offer(contracts: Any, recipe: Recipe) -> tuple[Types | None, Items]:
    """The types, and the different items that the recipe's terms give them; nothing for a run without contracts."""
    if contracts is None:
        return None, ()
    from fedids.contracts.design import design  # SciPy is slow to import

    offer = design(read_types(contracts), recipe.contracts)
    menu = offer.linear if recipe.contracts.offer == "linear" else offer.contract
    items = sorted({item for item in zip(menu.data.tolist(), menu.reward.tolist(), strict=True) if item[0] > 0})
    if not items:
        raise FedidsError("No type is worth paying, so the menu is empty. Give some type a willingness above 0.")
    return offer.types, tuple(items)


def draw_willingness(
    types: Types | None, sites: Sequence[str], seed: int, given: Mapping[str, float]
) -> dict[str, float]:
    """Each site's willingness in a run on one machine: as given, or else drawn from the shares."""
    if types is None:
        if given:
            raise FedidsError("Willingness matters only with contracts. Add --contracts TYPES.csv.")
        return {}
    for name, value in given.items():
        if name not in sites:
            raise FedidsError(f"A willingness is given for {name}, but the sites are {', '.join(sites[:20])}.")
        if not (isinstance(value, int | float) and isfinite(value) and value >= 0):
            raise FedidsError(f"The willingness of {name} is {value}. Give a number from 0 up.")
    return dict(zip(sites, types.draw(len(sites), derive_seed(seed, "willingness")), strict=True)) | dict(given)
