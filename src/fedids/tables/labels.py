"""Which labels mean that a row is no attack, in training, in evaluation and in logs alike."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import polars as pl

from fedids.tables.cells import key, name_of, to_names
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.tables.vocabulary import NO, YES, is_benign_name, is_placeholder, is_undecided, names_benign
from fedids.text import listed


def is_benign_label(label: str, flag_column: str | None = None) -> bool:
    """Whether a label marks no attack. 0 and "no" do so in a `flag_column`; in one such as `is_normal`, 1 and "yes"."""
    if flag_column is not None and key(label) in NO + YES:
        return (key(label) in YES) == is_benign_name(key(flag_column).removeprefix("is"))
    return names_benign(label) or key(label) == "none"


def are_flags(labels: Iterable[str]) -> bool:
    """Whether labels are only 0 and 1, or only no and yes."""
    keys = set(map(key, labels))
    return any(keys <= set(pair) for pair in zip(NO, YES, strict=True))


def obvious_benign(labels: Sequence[str], column: str) -> list[str]:
    """The benign ones among all of a column's different labels, or none if the user has to be asked."""
    if "0" in labels and not are_flags(labels):  # It may be a class's code, or another file's word for benign.
        return []
    return [label for label in labels if is_benign_label(label, column if are_flags(labels) else None)]


def matching(names: Iterable[str], wanted: str) -> list[str]:
    """The names that a user means by a name or, failing that, by a shell pattern."""
    names, pattern = list(names), key(name_of(wanted) or wanted)
    same = [name for name in names if key(name) == pattern]
    return same or [name for name in names if fnmatchcase(key(name), pattern)]


def is_benign_class(name: str, schema: Schema) -> bool:
    """A label that is none of the schema's classes is benign only if it says so."""
    return name in schema.benign if name in schema.classes else is_benign_label(name)


def to_classes(labels: pl.Series, schema: Schema) -> pl.Series:
    """Labels as the schema's class names. One for which the schema has no class stays as it is.

    An alias may be a shell pattern, and an empty one stands for the rows without a label.
    """
    known = {name: name for name in schema.classes} | schema.aliases
    by_key = {key(name_of(label) or label): name for label, name in known.items()}
    names = to_names(labels)
    spellings = names.drop_nulls().unique().to_list()
    patterns = [alias for alias in schema.aliases if set(alias) & set("*?[")]
    matched = {label: schema.aliases[pattern] for pattern in patterns for label in matching(spellings, pattern)}
    # Where the classes are themselves numbers or answers, 0 may well be an attack.
    flag_column = None if any(label.isdigit() or label in NO + YES for label in by_key) else labels.name
    # Another file's word for benign must not fall in with the attacks.
    finds_benign = schema.fallback or ATTACK in schema.classes or are_flags(spellings)

    def class_of(label: str) -> str | None:
        if name := by_key.get(key(label)) or matched.get(label):
            return name
        if is_placeholder(label):
            return None
        return schema.benign[0] if finds_benign and is_benign_label(label, flag_column) else schema.fallback or label

    classes = to_names(names, class_of)
    blank = next((name for alias, name in schema.aliases.items() if name_of(alias) is None), None)
    return classes if blank is None else classes.set(names.is_null(), blank)


def flow_label(label: str) -> str | None:
    """A log's label as the flow table has it: benign, attack, an attack's name, or None if it says nothing."""
    name = name_of(label)
    if name is None or is_undecided(name) or is_placeholder(name):
        return None
    if is_benign_label(name, "label"):
        return BENIGN
    return ATTACK if key(name) in (ATTACK, "malicious", *YES) else label


def describe_labels(schema: Schema) -> str:
    """What a run with labels takes for benign, for its user to check."""
    aliases = [alias for alias, name in schema.aliases.items() if name in schema.benign]
    benign, attacks = dict.fromkeys([*schema.benign, *aliases]), [c for c in schema.classes if c not in schema.benign]
    return f"The label column is {schema.label!r}. Benign: {listed(benign, 16)}. Attacks: {listed(attacks, 16)}."
