"""Why a row was flagged: the few columns that count most, each with its value and the usual benign one."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.decision import Rule, Verdicts
from fedids.detection.novelty import Matrix
from fedids.features.encoder import Encoder, feature_names
from fedids.tables.schema import Schema

Positions = NDArray[np.intp]

_MOST = 3
_WORTH_NAMING = 0.1
"""A later reason counts at least this share of the first."""
_DIGITS, _LONGEST_TEXT = 6, 60
_BLOCK_ROWS = 2048
_MISSING = "missing"
_NO_REASON = "no column differs from its usual value"


def give_reasons(rule: Rule, frame: pl.DataFrame, features: Matrix, verdicts: Verdicts) -> tuple[pl.Series, pl.Series]:
    """Texts such as "src_ports_1m 498 (usual 1.4); state refused (usual open)", and their first columns."""
    flagged = np.flatnonzero(verdicts.attack)
    if not len(flagged):
        nothing = pl.Series(dtype=pl.String).clear(frame.height)
        return nothing, nothing
    schema = rule.encoder.schema
    # Without a baseline, all that is known is the mean of every training row.
    usuals = _usual_texts(rule.encoder, rule.baseline.usual if rule.baseline else np.zeros_like(rule.encoder.center))
    is_usual = _read_as(frame, schema, usuals)
    blocks = np.split(flagged, range(_BLOCK_ROWS, len(flagged), _BLOCK_ROWS))
    chosen = np.hstack([_choose(_shares(rule, features[rows]), is_usual[rows]) for rows in blocks])

    names = [column.name for column in (*schema.numbers, *schema.categories)]
    first, later = _lookup("{} ", names, _NO_REASON), _lookup("; {} ", names)
    endings = _lookup(" (usual {})", usuals)
    values, parts = _texts(frame, schema, np.tile(flagged, _MOST), chosen.ravel()), []
    for rank, places in enumerate(chosen):
        beginnings = later if rank else first
        parts += [beginnings.gather(places), values.slice(rank * len(flagged), len(flagged)), endings.gather(places)]
    texts = pl.select(pl.concat_str(parts, ignore_nulls=True)).to_series()
    positions = pl.Series(verdicts.attack.cumsum() - 1).set(pl.Series(~verdicts.attack), None)
    return texts.gather(positions), _lookup("{}", names).gather(chosen[0]).gather(positions)


def _lookup(form: str, texts: list[str], none: str | None = None) -> pl.Series:
    """Each column's text in a form, and then what stands for no column."""
    return pl.Series([*map(form.format, texts), none], dtype=pl.String)


def _shares(rule: Rule, features: Matrix) -> Matrix:
    """How much each column counts [rows, columns]. A category's features count together."""
    schema, names = rule.encoder.schema, feature_names(rule.encoder.schema, rule.encoder.settings)
    shares = rule.baseline.shares(features) if rule.baseline else np.abs(features)
    numbers, *categories = np.split(shares, [names.index(column.name) for column in schema.categories], axis=1)
    return np.column_stack([numbers, *(category.sum(axis=1) for category in categories)])


def _choose(shares: Matrix, is_usual: NDArray[np.bool_]) -> Positions:
    """Each row's columns to name [reasons, rows], the first counting most; one past the last where there is none."""
    # A usual value can count, where the row's other values lead one to expect another. It is those that are named.
    np.putmask(shares, is_usual, -np.inf)
    rows, chosen, largest = np.arange(len(shares)), [], []
    for _ in range(_MOST):
        chosen.append(shares.argmax(axis=1))
        largest.append(shares[rows, chosen[-1]])
        shares[rows, chosen[-1]] = -np.inf
    is_named = np.array(largest) > -np.inf
    is_named[1:] &= largest[1:] >= _WORTH_NAMING * largest[0]
    return np.where(is_named, chosen, shares.shape[1])


def _read_as(frame: pl.DataFrame, schema: Schema, texts: list[str]) -> NDArray[np.bool_]:
    """Which cells [rows, columns] would read as their column's text."""
    count = len(schema.numbers)
    usuals = np.array(texts[:count], np.float64)
    last_digits = np.minimum(10 ** (np.floor(np.log10(np.abs(usuals) + 1e-30)) + 1 - _DIGITS), 1)
    numbers = zip(schema.numbers, usuals, last_digits, strict=True)
    equal = [np.abs(frame[column.name].to_numpy() - usual) <= digit / 2 for column, usual, digit in numbers]
    categories = zip(schema.categories, texts[count:], strict=True)
    equal += [(frame[column.name].fill_null(_MISSING) == text).to_numpy() for column, text in categories]
    return np.array(equal).T.copy()


def _texts(frame: pl.DataFrame, schema: Schema, rows: Positions, places: Positions) -> pl.Series:
    """Some cells as a reason shows them, or null for the place past the last column."""
    count = len(schema.numbers)
    order = places.astype(np.min_scalar_type(places.max())).argsort(kind="stable")  # small integers sort quickest
    by_column = np.split(rows[order], np.bincount(places).cumsum()[:-1])
    numbers, categories = [pl.Series(dtype=pl.Float64)], [pl.Series(dtype=pl.String)]
    for place, (column, some) in enumerate(zip((*schema.numbers, *schema.categories), by_column, strict=False)):
        if len(some):
            (numbers if place < count else categories).append(frame[column.name].gather(some))
    number = pl.lit(pl.concat(numbers, rechunk=True))
    shown = pl.when(number.abs() < 10**_DIGITS).then(number.round_sig_figs(_DIGITS)).otherwise(number.round())
    texts = pl.select(shown.cast(pl.String).str.strip_suffix(".0")).to_series()
    texts = texts.append(pl.concat(categories).str.head(_LONGEST_TEXT)).fill_null(_MISSING)
    return pl.Series(dtype=pl.String).clear(len(rows)).scatter(order[: len(texts)], texts)


def _usual_texts(encoder: Encoder, usual: Matrix) -> list[str]:
    """A number is rounded to about a tenth of its column's spread, and a category is its commonest value."""
    numbers = encoder.decode(usual)
    steps = np.maximum(encoder.decode(usual + 0.1) - numbers, 1e-6)
    texts = [
        np.format_float_positional(round(float(number), max(0, -int(np.floor(np.log10(step))))) + 0.0, trim="-")
        for number, step in zip(numbers, steps, strict=True)
    ]
    names = np.array(feature_names(encoder.schema, encoder.settings))
    for column in encoder.schema.categories:
        own = usual[names == column.name]
        code = own.argmax() if encoder.settings.categories == "one-hot" else round(own.item() * len(column.values))
        texts.append((*column.values, "other")[code])
    return texts
