"""Dividing one table's rows: into training and test rows, and among sites."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.errors import FedidsError
from fedids.storage.arrays import positions_of
from fedids.storage.frames import Frames, ranks_of
from fedids.tables.cells import key, to_names
from fedids.tables.infer import find_column

DEFAULT_SITES = 10
MAX_SITES_BY_COLUMN = 1000

Positions = NDArray[np.int32]


def hold_out(labels: NDArray[np.integer], share: float, seed: int) -> tuple[Positions, Positions]:
    """Kept and held rows, each in table order. Every class, and -1 for no label, gives its share and keeps a row."""
    random = np.random.default_rng([seed, 0])
    held = np.zeros(len(labels), dtype=bool)
    for rows in _shuffled_classes(labels, random):
        count = max(1, round(share * len(rows))) if share else 0
        held[rows[: min(count, len(rows) - 1)]] = True
    return positions_of(~held), positions_of(held)


def split_rows(
    frames: Frames, labels: NDArray[np.integer], split: str, sites: int | None, seed: int
) -> dict[str, Positions]:
    """Each site's rows, in table order, for `iid`, `dirichlet:ALPHA` or `by:COLUMN`. No site is empty."""
    kind, _, argument = split.partition(":")
    kind = key(kind)
    if kind == "by" and argument:
        return _by_column(frames, find_column(frames.empty, argument, "The table"), sites)
    sites = DEFAULT_SITES if sites is None else sites
    if sites < 1:
        raise FedidsError(f"--sites must be at least 1, not {sites}.")
    if sites > len(labels):
        raise FedidsError(f"There are more sites ({sites:,}) than training rows ({len(labels):,}). Lower --sites.")
    random = np.random.default_rng([seed, 1])
    if kind == "iid" and not argument:
        order = random.permutation(np.arange(len(labels), dtype=np.int32))
        groups = [np.sort(order[site::sites]) for site in range(sites)]
    elif kind == "dirichlet":
        groups = _groups(_dirichlet(labels, sites, _alpha(argument), random))
    else:
        raise FedidsError(f"{split!r} is not a split. Use iid, dirichlet:ALPHA (such as dirichlet:0.5) or by:COLUMN.")
    digits = max(2, len(str(sites)))
    return {f"site-{site:0{digits}}": rows for site, rows in enumerate(groups, 1)}


def _groups(values: NDArray[np.integer]) -> list[Positions]:
    """The rows of each distinct value, lowest value first."""
    order = positions_of(np.argsort(values, kind="stable"))
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def _shuffled_classes(labels: NDArray[np.integer], random: np.random.Generator) -> list[Positions]:
    return [random.permutation(rows) for rows in _groups(labels)]


def _alpha(text: str) -> float:
    try:
        alpha = float(text)
    except ValueError:
        alpha = math.nan
    if not 0 < alpha < 1e100:
        raise FedidsError(
            f"A Dirichlet split needs a number above 0, not {text!r}. Try dirichlet:0.5; less is more skewed."
        )
    return alpha


def _dirichlet(labels: NDArray[np.integer], sites: int, alpha: float, random: np.random.Generator) -> Positions:
    owners = np.empty(len(labels), dtype=np.int32)
    for rows in _shuffled_classes(labels, random):
        counts = random.multinomial(len(rows), random.dirichlet(np.full(sites, alpha)))
        owners[rows] = np.repeat(np.arange(sites), counts)
    # Drawing again until no site is empty might never end, so the largest site gives up a row instead.
    sizes = np.bincount(owners, minlength=sites)
    for site in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        owners[random.choice(np.flatnonzero(owners == largest))] = site
        sizes[largest] -= 1
    return owners


def _by_column(frames: Frames, column: str, sites: int | None) -> dict[str, Positions]:
    ranks, spellings = ranks_of(to_names(frame[column]).fill_null("(missing)") for frame in frames)
    if len(spellings) > MAX_SITES_BY_COLUMN:
        raise FedidsError(
            f"Column {column!r} has {len(spellings):,} values, and a split by column makes at most "
            f"{MAX_SITES_BY_COLUMN:,} sites. Pick a column that names the site."
        )
    names = {name.casefold(): name for name in reversed(spellings.to_list())}
    owners, site_names = ranks_of([pl.Series([names[name.casefold()] for name in spellings])])
    if sites not in (None, len(names)):
        raise FedidsError(f"Column {column!r} makes {len(names):,} sites, not {sites:,}. Leave --sites out.")
    return dict(zip(site_names, _groups(owners[ranks]), strict=True))
