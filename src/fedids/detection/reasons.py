"""Why a row was flagged: the few columns that count most, each with its value and the usual benign one."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.detection.decision import Rule, Verdicts
from fedids.detection.novelty import Matrix
from fedids.features.encoder import Encoder, feature_names

Positions = NDArray[np.intp]

_MOST = 3
_WORTH_NAMING = 0.1
"""A later reason counts at least this share of the first."""
_DIGITS, _LONGEST_TEXT = 6, 60


def give_reasons(rule: Rule, frame: pl.DataFrame, features: Matrix, verdicts: Verdicts) -> tuple[pl.Series, pl.Series]:
    """Texts such as "src_ports_1m 498 (usual 1.4); state refused (usual open)", and their first columns."""
    reasons = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
    flagged = np.flatnonzero(verdicts.attack)
    if not len(flagged):
        return reasons, reasons
    encoder, schema = rule.encoder, rule.encoder.schema
    # Without a baseline, all that is known is the mean of every training row.
    usual = rule.baseline.usual if rule.baseline else np.zeros_like(encoder.center)
    shares = rule.baseline.shares(features[flagged]) if rule.baseline else np.abs(features[flagged])
    columns = [column.name for column in (*schema.numbers, *schema.categories)]
    names = feature_names(schema, encoder.settings)
    for place in range(len(schema.numbers), len(columns)):  # a category's features count together
        start = names.index(columns[place])
        shares[:, place] = shares[:, start : start + names.count(columns[place])].sum(axis=1)
    shares = np.ascontiguousarray(shares[:, : len(columns)])

    rows, chosen, is_named = np.arange(len(flagged)), [], []
    first = shares.max(axis=1)
    for rank in range(min(_MOST, len(columns))):
        chosen.append(shares.argmax(axis=1))
        is_named.append(pl.Series((shares[rows, chosen[-1]] >= _WORTH_NAMING * first) | (rank == 0)))
        shares[rows, chosen[-1]] = -np.inf
    texts = _texts(frame, encoder, usual, np.tile(flagged, len(chosen)), np.concatenate(chosen))
    parts = (pl.when(named).then(texts.slice(at * len(rows), len(rows))) for at, named in enumerate(is_named))
    joined = pl.select(pl.concat_str(parts, separator="; ", ignore_nulls=True)).to_series()
    return reasons.clone().scatter(flagged, joined), reasons.scatter(flagged, pl.Series(columns).gather(chosen[0]))


def _texts(frame: pl.DataFrame, encoder: Encoder, usual: Matrix, rows: Positions, columns: Positions) -> pl.Series:
    """A reason for each of these cells, with the columns counted as the encoder orders them."""
    numbers = [column.name for column in encoder.schema.numbers]
    categories = [column.name for column in encoder.schema.categories]

    def pick(names: list[str], places: Positions) -> pl.Expr:
        is_here = pl.Series((places >= 0) & (places < len(names)))
        cells = pl.when(is_here).then(pl.Series(places * frame.height + rows))
        return pl.lit(pl.concat(map(frame.get_column, names))).gather(cells)

    values = []
    if numbers:
        number = pick(numbers, columns)
        shown = pl.when(number.abs() < 10**_DIGITS).then(number.round_sig_figs(_DIGITS)).otherwise(number.round())
        values.append(shown.cast(pl.String).str.strip_suffix(".0"))
    if categories:
        values.append(pick(categories, columns - len(numbers)).cast(pl.String).str.head(_LONGEST_TEXT))
    names, usuals = (pl.Series(texts).gather(columns) for texts in (numbers + categories, _usual_texts(encoder, usual)))
    return pl.select(pl.format("{} {} (usual {})", names, pl.coalesce(*values, pl.lit("missing")), usuals)).to_series()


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
