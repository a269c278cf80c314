"""Which labels mean that a row is no attack, in training, in evaluation and in logs alike."""

import re
from collections.abc import Sequence

import polars as pl

from fedids.tables.cells import key, name_of, to_names
from fedids.tables.schema import ATTACK, BENIGN, Schema

_BENIGN_NAME = re.compile(r"(benign|normal|legit|legitimate|clean|harmless)(traffic)?|no(n|t)?-?(attack|malicious)")
_NO, _YES = ("0", "no"), ("1", "yes")


def is_benign_name(name: str) -> bool:
    """Whether a word says "no attack" wherever it stands, even in a column that holds no labels."""
    return bool(_BENIGN_NAME.fullmatch(key(name)))


def is_benign_label(label: str, flag_column: str | None = None) -> bool:
    """Whether a label marks no attack. 0 and "no" do so in a `flag_column`; in one such as `is_normal`, 1 and "yes"."""
    if flag_column is not None and key(label) in _NO + _YES:
        return (key(label) in _YES) == is_benign_name(key(flag_column).removeprefix("is"))
    return is_benign_name(label) or key(label) == "none"


def obvious_benign(labels: Sequence[str], column: str) -> list[str]:
    """The benign ones among all of a column's different labels, or none if the user has to be asked."""
    are_flags = sorted(map(key, labels)) in (["0", "1"], ["no", "yes"])
    if "0" in labels and not are_flags:  # It may be a class's code, or another file's word for benign.
        return []
    return [label for label in labels if is_benign_label(label, column if are_flags else None)]


def is_benign_class(name: str, schema: Schema) -> bool:
    """A label that is none of the schema's classes is benign only if it says so."""
    return name in schema.benign if name in schema.classes else is_benign_label(name)


def to_classes(labels: pl.Series, schema: Schema) -> pl.Series:
    """Labels as the schema's class names. One for which the schema has no class stays as it is."""
    known = {name: name for name in schema.classes} | schema.aliases
    by_key = {key(name_of(label) or label): name for label, name in known.items()}
    catches_all = schema.fallback or ATTACK in schema.classes
    # Where the classes are themselves numbers or answers, 0 may well be an attack.
    flag_column = None if any(label.isdigit() or label in _NO + _YES for label in by_key) else labels.name

    def class_of(label: str) -> str:
        # Another file's word for benign must not fall in with the attacks.
        is_benign = catches_all and is_benign_label(label, flag_column)
        return by_key.get(key(label), schema.benign[0] if is_benign else schema.fallback or label)

    return to_names(labels, class_of)


def flow_label(label: str) -> str | None:
    """A log's label as the flow table has it: benign, attack, an attack's name, or None if it says nothing."""
    name = name_of(label)
    if name is None or key(name) in ("unknown", "background"):
        return None
    if is_benign_label(name, "label"):
        return BENIGN
    return ATTACK if key(name) in (ATTACK, "malicious", *_YES) else label
