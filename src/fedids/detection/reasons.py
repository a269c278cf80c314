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
_NO_REASON = "no column differs from its usual value"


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
    # A usual value can count, where the row's other values lead one to expect another. It is those that are named.
    cells, usuals = _Cells(frame, flagged, schema), _usual_texts(encoder, usual)
    shares[cells.equal(usuals)] = -np.inf

    rows, chosen, is_named = np.arange(len(flagged)), [], []
    first = shares.max(axis=1)
    for rank in range(min(_MOST, len(columns))):
        chosen.append(shares.argmax(axis=1))
        share = shares[rows, chosen[-1]]
        is_named.append(pl.Series((share > -np.inf) & ((share >= _WORTH_NAMING * first) | (rank == 0))))
        shares[rows, chosen[-1]] = -np.inf
    places = np.concatenate(chosen)
    name, usual_text = (pl.Series(texts).gather(places) for texts in (columns, usuals))
    values = cells.texts(np.tile(rows, len(chosen)), places)
    texts = pl.select(pl.format("{} {} (usual {})", name, values, usual_text)).to_series()
    parts = (pl.when(named).then(texts.slice(at * len(rows), len(rows))) for at, named in enumerate(is_named))
    joined, main = pl.select(
        joined=pl.concat_str(parts, separator="; ", ignore_nulls=True).replace("", _NO_REASON),
        main=pl.when(is_named[0]).then(name.head(len(rows))),
    )
    return reasons.clone().scatter(flagged, joined), reasons.scatter(flagged, main)


class _Cells:
    """Some rows' values as a reason shows them, with the columns counted as the encoder orders them."""

    def __init__(self, frame: pl.DataFrame, rows: Positions, schema: Schema) -> None:
        numbers = [frame[column.name].to_numpy()[rows] for column in schema.numbers]
        self._numbers = np.reshape(numbers, (-1, len(rows)))
        self._categories = [
            frame[column.name].gather(rows).cast(pl.String).fill_null("missing") for column in schema.categories
        ]

    def equal(self, texts: list[str]) -> NDArray[np.bool_]:
        """Which cells [rows, columns] would read as their column's text."""
        count = len(self._numbers)
        numbers = np.array(texts[:count], np.float64)[:, None]
        last_digit = np.minimum(10 ** (np.floor(np.log10(np.abs(numbers) + 1e-30)) + 1 - _DIGITS), 1)
        categories = ((cells == text).to_numpy() for cells, text in zip(self._categories, texts[count:], strict=True))
        return np.vstack([np.abs(self._numbers - numbers) <= last_digit / 2, *categories]).T

    def texts(self, rows: Positions, columns: Positions) -> pl.Series:
        count, height = self._numbers.shape
        cells, is_number = pl.Series(columns * height + rows), pl.Series(columns < count)
        number = pl.lit(pl.Series(self._numbers.ravel(), dtype=pl.Float64)).gather(pl.when(is_number).then(cells))
        shown = pl.when(number.abs() < 10**_DIGITS).then(number.round_sig_figs(_DIGITS)).otherwise(number.round())
        category = pl.lit(pl.concat([pl.Series(dtype=pl.String), *self._categories]))
        return pl.select(
            pl.coalesce(
                shown.fill_nan(None).cast(pl.String).str.strip_suffix(".0"),
                category.gather(pl.when(~is_number).then(cells - count * height)).str.head(_LONGEST_TEXT),
                pl.lit("missing"),
            )
        ).to_series()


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
