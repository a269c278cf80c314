"""Finding the columns that leak: those that identify rows, and those that are the label, whole or in pieces.

A model that learns them scores well on its own data set and on nothing else. To predict the label well is not enough.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.tables.cells import key
from fedids.tables.identifiers import ORDER, ROW_ID, TIME, identifier, numbering
from fedids.tables.labels import are_flags
from fedids.tables.vocabulary import (
    LABEL_COLUMN_WORDS,
    is_benign_name,
    might_name_labels,
    names_attack,
    names_benign,
    names_measurement,
    suggests_labels,
    words,
)

LABEL = "another label column"

_FEW_VALUES = 256
_FIRST_ROWS = 2000
_ENOUGH_ROWS = 200
"""In fewer rows, a real flag can match the labels by chance."""

Marks = NDArray[np.bool_]
"""For each attack row, whether a column has another value there than in benign rows."""


def find_leaks(
    frame: pl.DataFrame, labels: pl.Series | None, benign: Sequence[str], share: float = 1
) -> dict[str, str]:
    """Why each leaking column must not be a feature.

    `labels` are the rows' class names, and the rows are a `share` of the table's.
    """
    found = {column.name: reason for column in frame if (reason := identifier(column, share) or numbering(column))}
    # Shuffling hides that a column runs with time, until the rows are put back in order.
    orders = (frame[name] for name, reason in found.items() if reason in (TIME, ROW_ID, ORDER))
    if order := next((column.name for column in orders if not column.is_sorted() and column.n_unique() > 100), None):
        ordered = frame.head(10 * _FIRST_ROWS).sort(order, maintain_order=True).drop(*found)
        found |= {column.name: ORDER for column in ordered if numbering(column) == ORDER}
    return found | dict.fromkeys(label_columns(frame.drop(*found), labels, benign), LABEL)


def label_columns(frame: pl.DataFrame, labels: pl.Series | None, benign: Sequence[str]) -> list[str]:
    """The columns that hold labels, by their own names and values, or because they restate `labels`."""
    few = [column for column in frame if _has_few_values(column)]
    found = [column.name for column in frame if _is_named_label(column)]
    if labels is None or not 0 < labels.is_in(benign).sum() < labels.count():
        return found + [column.name for column in few if _reads_as_label(column) or _is_named_code(column)]
    found += [column.name for column in few if _reads_as_label(column) or _restates(column, labels, benign)]
    return found + _pieces([column for column in few if _is_code(column)], labels, benign, found, _is_anonymous(frame))


def possible_labels(frame: pl.DataFrame, extra: Collection[str] = ()) -> list[str]:
    """The columns of a table without known labels that may hold some. Only its user can tell them from real flags.

    `extra` are the columns that only the test rows have.
    """
    few = [column for column in frame if _has_few_values(column) and column.n_unique() > 1]
    texts, last = [column for column in few if column.dtype == pl.String], frame.columns[-1:]
    # Two words, such as "in" and "out", are usually a real category.
    pairs = {column.name for column in texts if not are_flags(column.drop_nulls().unique())} - {*last, *extra}
    codes = [
        column for column in few if _is_code(column) and not (names_measurement(column.name) or column.name in pairs)
    ]
    # A name with a number is an instrument's tag, or says nothing.
    worded = [column for column in codes if not re.search(r"\d", column.name)]
    families, code_families = Counter(map(_stem, frame.columns)), Counter(_stem(column.name) for column in codes)
    alone = [column for column in worded if families[_stem(column.name)] == 1]
    episodic = [column.name for column in alone if 50 * len(column.rle()) < len(column)]
    zeros = Counter(_zeros(column) for column in codes)

    def is_nested(column: pl.Series) -> bool:
        return column.n_unique() > 2 and zeros[_zeros(column)] > 1

    def is_placed_like_a_label(column: pl.Series) -> bool:
        """Mostly one value, and the last column, or zero just where another code is, or in long episodes.

        Three or more columns in episodes are a plant's actuators.
        """
        is_last, in_episodes = column.name in last, column.name in episodic and len(episodic) < 3
        is_lopsided = bool((column.unique_counts() > 0.6 * len(column)).any())
        return is_lopsided and ((is_last and column.n_unique() == 2) or is_nested(column) or in_episodes)

    def stands_out(column: pl.Series) -> bool:
        """Named like `c17`, the first or last column, and the only code of its family, or nested."""
        is_outer = column.name in (frame.columns[0], *last) and bool(re.fullmatch(r"\w* ?\d+", words(column.name)))
        return is_outer and (code_families[_stem(column.name)] == 1 or is_nested(column))

    found = [
        *label_columns(frame, None, ()),
        *(column.name for column in codes if column.name in extra or stands_out(column)),
        *(column.name for column in worded if might_name_labels(column.name)),
        *(column.name for column in alone if is_placed_like_a_label(column)),
        *(column.name for column in texts if _says(column, names_attack)),
        *(column.name for column in texts if _says(column, names_benign) and not names_measurement(column.name)),
    ]
    return [name for name in frame.columns if name in found]


def _has_few_values(column: pl.Series) -> bool:
    return column.head(_FIRST_ROWS).n_unique() <= _FEW_VALUES and column.n_unique() <= _FEW_VALUES


def _is_code(column: pl.Series) -> bool:
    """Whether a column of few values holds flags, two words that name no state, or small numbers from 0 or 1 up."""
    values = column.drop_nulls().unique()
    if column.dtype == pl.String:
        return are_flags(values) or (len(values) <= 2 and not any(map(names_measurement, values)))
    counting = values.filter(values >= 0).to_list()
    return not (values % 1 != 0).any() and min(counting, default=2) <= 1 and max(counting) <= 5 * (len(values) - 1) + 1


def _is_named_label(column: pl.Series) -> bool:
    """The axis `y` and a set-point called `target` only sound like labels."""
    if not re.fullmatch(LABEL_COLUMN_WORDS, words(column.name)):
        return False
    return column.dtype == pl.String or (_has_few_values(column) and not (column % 1 != 0).any())


def _is_named_code(column: pl.Series) -> bool:
    return suggests_labels(column.name) and _is_code(column)


def _reads_as_label(column: pl.Series) -> bool:
    return _says(column, is_benign_name) and (suggests_labels(column.name) or _says(column, names_attack))


def _says(column: pl.Series, is_word: Callable[[str], bool]) -> bool:
    return column.dtype == pl.String and any(map(is_word, column.drop_nulls().unique()))


def _restates(column: pl.Series, labels: pl.Series, benign: Sequence[str]) -> bool:
    """Whether one column is the label in other words: the same classes, finer ones or coarser ones."""
    pairs = _pairs(column, labels)
    kinds, classes = pairs["value"].n_unique(), pairs["label"].n_unique()
    finer, coarser = pairs.height == kinds, pairs.height == classes and kinds > 1
    if suggests_labels(column.name) or _says(column, is_benign_name) or _says(column, names_attack):
        return finer or coarser
    is_benign = pairs["label"].is_in(benign)
    usual, others = set(pairs["value"].filter(is_benign)), set(pairs["value"].filter(~is_benign))
    marks_attacks = len(usual) == 1 and not usual & others
    if column.dtype == pl.String and not _is_code(column):
        is_blank = marks_attacks and key(usual.pop() or "none") == "none" and len(column) >= _ENOUGH_ROWS
        return is_blank or (finer and coarser and kinds > 3)
    is_same = marks_attacks or (finer and coarser)
    return is_same and _is_code(column) and len(column) >= _ENOUGH_ROWS and not names_measurement(column.name)


def _pieces(
    codes: list[pl.Series], labels: pl.Series, benign: Sequence[str], known: list[str], is_anonymous: bool
) -> list[str]:
    """Columns that each mark some attacks and no benign row, such as one per process or per class.

    One such flag may be a real sign of one attack. They are the label if their names say so, if they are a family of
    one-hot classes, or if together they mark all the attacks. A family with a real flag in it is real throughout,
    unless the table `is_anonymous`, so that names make no families.
    """
    is_benign, classes = labels.is_in(benign), labels.drop_nulls().n_unique()
    marks = {
        column.name: column.filter(~is_benign).ne_missing(usual[0]).to_numpy()
        for column in codes
        if column.name not in known and len(usual := column.filter(is_benign).unique()) == 1
    }
    pieces = [name for name in marks if suggests_labels(name)]
    if len(labels) < _ENOUGH_ROWS:
        return pieces
    families = []
    for stem in dict.fromkeys(map(_stem, marks)):
        family = [column for column in codes if _stem(column.name) == stem]
        names = [column.name for column in family]
        by_class = [
            column.name for column in family if column.n_unique() > 1 and len(_pairs(column, labels)) == classes
        ]
        is_whole = set(names) <= {*marks, *known, *by_class}
        if (is_whole or (is_anonymous and set(names) & set(marks))) and not all(map(names_measurement, names)):
            if is_whole and (len(by_class) > 1 or set(names) & set(known)):
                pieces += names
            families.append({name: marks[name] for name in names if name in marks})
    return pieces + _cover(families, [marks[name] for name in pieces if name in marks])


def _cover(families: list[dict[str, Marks]], marked: list[Marks]) -> list[str]:
    """The families, largest first, that it takes to mark all but 1% of the attacks; or none if they cannot."""
    needed: list[str] = []
    unions = [(list(family), np.any(list(family.values()), axis=0)) for family in families]
    so_far = np.any(marked, axis=0) if marked else np.False_
    for names, rows in sorted(unions, key=lambda union: -union[1].sum()):
        if (rows & ~so_far).any():
            needed, so_far = needed + names, so_far | rows
    return needed if so_far.mean() >= 0.99 else []


def _pairs(column: pl.Series, labels: pl.Series) -> pl.DataFrame:
    """Each value with each label that it occurs with."""
    return pl.DataFrame({"value": column, "label": labels}).drop_nulls("label").unique()


def _stem(name: str) -> str:
    """What a family of columns shares: `type` of `type_ddos`, and `p` of `P1`."""
    return re.sub(r"\d+", "", words(name).partition(" ")[0])


def _is_anonymous(frame: pl.DataFrame) -> bool:
    """Whether the columns are only numbered: `c1`, `c2` and so on."""
    return len({re.sub(r"\d+", "", name) for name in frame.columns}) == 1


def _zeros(column: pl.Series) -> bytes:
    return (column.cast(pl.String) == "0.0").fill_null(False).to_numpy().tobytes()
