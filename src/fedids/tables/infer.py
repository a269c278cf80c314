"""Working out a schema from training rows: the label, the classes, and which columns are features."""

import difflib
import re
from collections.abc import Sequence

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import key, name_of, to_names
from fedids.tables.column_types import typed
from fedids.tables.conform import to_categories
from fedids.tables.labels import is_benign_name, obvious_benign
from fedids.tables.leaks import leak
from fedids.tables.schema import ATTACK, BENIGN, Column, Schema
from fedids.text import listed

MAX_FEATURES = 512
MAX_VALUES = 64
MAX_WIDTH = 1024
MAX_CLASSES = 256

_OBVIOUS_LABEL = re.compile(
    r"labels?|class\d?|target|groundtruth|(is)?(attack|malicious|anomaly|intrusion)|attack-?(type|cat|category|label|class|name)"
)


def find_label(frame: pl.DataFrame, label: str | None, source: str) -> str | None:
    """The label column: the one asked for, else the one that is obvious. "none" asks for no labels."""
    if label is not None:
        return None if key(label) == "none" else find_column(frame, label, source)
    obvious = [name for name in frame.columns if _OBVIOUS_LABEL.fullmatch(key(name))]
    candidates = [name for name in obvious if not _is_measurement(frame[name])]
    if len(candidates) > 1:
        raise FedidsError(
            f"{source} has several columns that could be the label: {listed(candidates)}. Pick one with --label."
        )
    return candidates[0] if candidates else None


def find_column(frame: pl.DataFrame, name: str, source: str) -> str:
    """The column that a user means by `name`; a wrong name gets a suggestion."""
    columns = {key(column): column for column in frame.columns}
    if key(name) in columns:
        return columns[key(name)]
    close = [columns[match] for match in difflib.get_close_matches(key(name), columns, n=1)]
    hint = f"Did you mean {close[0]!r}?" if close else f"Its columns, from the last, are {listed(frame.columns[::-1])}."
    raise FedidsError(f"{source} has no column {name!r}. {hint}")


def infer_schema(
    training: pl.DataFrame, label: str | None, benign: Sequence[str], source: str, share: float = 1
) -> tuple[Schema, dict[str, str]]:
    """A schema for these rows, which are a `share` of all, and the reason for each column that it leaves out."""
    if label is None and benign:
        raise FedidsError(
            f"--benign names a class, but {source} is read without labels. Name their column with --label."
        )
    labels = None if label is None else _labels(training[label], source)
    classes = {} if labels is None else _classes(labels, benign, source)
    columns, left_out = [], {}
    for cells in (typed(column, source) for column in training if column.name != label):
        if reason := (
            "empty" if not cells.count() else leak(cells, labels, classes.get("benign", ()), share) or free_text(cells)
        ):
            left_out[cells.name] = reason
        elif cells.dtype == pl.String:
            values = _by_frequency(to_categories(cells))[:MAX_VALUES]
            columns.append(Column(name=cells.name, kind="category", values=tuple(sorted(values))))
        else:
            columns.append(Column(name=cells.name))
        _check_size(columns, source)
    if not columns:
        raise FedidsError(
            f"{source} has no column to learn from once {listed(list(left_out)) or 'the label'} is left out."
        )
    return Schema.model_validate({"columns": columns, "label": label, **classes}), left_out


def _is_measurement(column: pl.Series) -> bool:
    return column.dtype.is_float() and bool((column % 1 != 0).any())


def _labels(column: pl.Series, source: str) -> pl.Series:
    """The labels, each class in its commonest spelling."""
    labels = to_names(column)
    spellings = _by_frequency(labels)
    commonest = {key(spelling): spelling for spelling in reversed(spellings)}
    if len(commonest) > MAX_CLASSES:
        raise FedidsError(
            f"{source}: column {column.name!r} has {len(commonest):,} different labels; the limit is {MAX_CLASSES}. "
            "Check --label, or merge classes."
        )
    return to_names(labels, lambda label: commonest[key(label)])


def _classes(labels: pl.Series, benign: Sequence[str], source: str) -> dict[str, list[str]]:
    names = sorted(labels.drop_nulls().unique(), key=lambda name: (len(name) if name.isdigit() else 0, key(name)))
    if names and labels.has_nulls() and not obvious_benign(names, labels.name):
        # Only attacks may have labels, and the normal rows none.
        names += [name for name in benign if is_benign_name(name) and key(name) not in map(key, names)][:1]
        names += [BENIGN] if not benign and [key(name) for name in names] in ([ATTACK], ["malicious"]) else []
    hint = " If only attacks have labels, use --benign normal." if names and labels.has_nulls() else ""
    if len(names) < 2:
        found = f"a single class, {names[0]!r}" if names else "no labels"
        raise FedidsError(
            f"{source}: column {labels.name!r} holds {found}. Add rows of other classes, "
            f"or use --label none to learn normal traffic without labels.{hint}"
        )
    chosen = _chosen_benign(names, benign, source) if benign else obvious_benign(names, labels.name)
    if not chosen:
        raise FedidsError(f"{source}: which of {listed(names, 16)} is normal traffic? Say so with --benign NAME.{hint}")
    if len(chosen) == len(names):
        raise FedidsError(f"{source}: every class is benign. Add attacks, or use --label none to learn without labels.")
    return {"classes": chosen + [name for name in names if name not in chosen], "benign": chosen}


def _chosen_benign(names: list[str], benign: Sequence[str], source: str) -> list[str]:
    wanted = [key(name_of(name) or "") for name in benign]
    for name, spelling in zip(wanted, benign, strict=True):
        if name not in map(key, names):
            raise FedidsError(f"{source} has no class {spelling!r} for --benign. Its classes are {listed(names, 16)}.")
    return [name for name in names if key(name) in wanted]


def _by_frequency(cells: pl.Series) -> list[str]:
    """Distinct values, commonest first; ties go by the alphabet, so that the order of rows does not matter."""
    counts = cells.drop_nulls().rename("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].to_list()


def free_text(cells: pl.Series) -> str | None:
    """Text is of use as a category only if its values come up again."""
    if cells.dtype != pl.String:
        return None
    counts = cells.drop_nulls().unique_counts()
    covered = counts.filter(counts > 1).top_k(MAX_VALUES).sum()
    return "free text or an id" if len(counts) > 8 and 2 * covered < cells.count() else None


def _check_size(columns: list[Column], source: str) -> None:
    if len(columns) > MAX_FEATURES:
        raise FedidsError(f"{source} has more than the limit of {MAX_FEATURES} feature columns. Drop some.")
    if sum(len(column.values) + 1 for column in columns) > MAX_WIDTH:
        raise FedidsError(
            f"{source} has more than the limit of {MAX_WIDTH:,} inputs, counting one per number column and one per "
            "category value. Drop some text columns."
        )
