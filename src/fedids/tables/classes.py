"""Working out a table's classes from its label column, and which of them are benign."""

from collections.abc import Sequence

import polars as pl

from fedids.errors import FedidsError
from fedids.tables.cells import by_frequency, key, name_of, to_names
from fedids.tables.labels import matching, obvious_benign, to_classes
from fedids.tables.schema import ATTACK, BENIGN, Schema
from fedids.tables.vocabulary import is_benign_name, is_obvious_label_name, is_placeholder, names_attack
from fedids.text import listed

MAX_CLASSES = 256


def infer_classes(
    column: pl.Series, others: pl.DataFrame, benign: Sequence[str], source: str, *, needs_attacks: bool = True
) -> Schema:
    """A schema without features. `others` are the table's other columns, and `benign` what its user calls benign.

    Where no row is an attack, the classes are benign and attack, and any other label counts as an attack.
    """
    labels = to_names(column)
    names = _names(labels, benign, source)
    wanted = [name for name in benign if name_of(name) is not None]
    is_blank_benign = len(wanted) < len(benign) or _flags_blanks_as_benign(others, labels)
    hint = ""
    if names and labels.has_nulls() and not obvious_benign(names, labels.name):
        # Only attacks may have labels, and the normal rows none.
        unused = [name for name in wanted if is_benign_name(name) and not matching(names, name)]
        is_plain = not wanted and (is_blank_benign or [key(name) for name in names] in ([ATTACK], ["malicious"]))
        names += unused[:1] or [BENIGN] * is_plain
        hint = " If a blank label means benign, use --benign ''; if those rows are only unlabelled, --benign normal."
    if not needs_attacks and names and obvious_benign(names, labels.name) == names:
        wanted = []  # They may be the test rows' names for benign.
    chosen = _chosen(names, wanted, source) if wanted and names else obvious_benign(names, labels.name)
    if len(chosen) == len(names) and not needs_attacks:
        aliases = dict.fromkeys([*chosen, *benign], BENIGN)
        return Schema(columns=(), label=column.name, aliases=aliases, fallback=ATTACK)
    alone = "or learn from benign rows alone: with a labelled --test to score on, or with --label none."
    if len(names) < 2 and (needs_attacks or names_attack(names[0])):
        found = f"a single class, {names[0]!r}" if names else "no labels"
        raise FedidsError(f"{source}: column {labels.name!r} holds {found}. Add rows of other classes, {alone}{hint}")
    if len(chosen) == len(names):
        raise FedidsError(f"{source}: every class is benign. Add attacks, {alone}")
    if not chosen:
        raise FedidsError(f"{source}: which of {listed(names, 16)} is normal traffic? Say so with --benign NAME.{hint}")
    classes = (*chosen, *(name for name in names if name not in chosen))
    aliases = {"": chosen[0]} if is_blank_benign else {}
    return Schema(columns=(), label=column.name, classes=classes, benign=tuple(chosen), aliases=aliases)


def check_test_labels(test: pl.Series, training: pl.Series, schema: Schema, benign: Sequence[str]) -> None:
    """Where training has no attacks, any new label counts as one. So fail if one of them may be the word for benign."""
    source, named = "The test data", [name for name in benign if name_of(name) is not None]
    if to_names(training).count():
        _chosen(pl.concat([test, to_names(training)]).drop_nulls().unique().sort().to_list(), named, source)
    names = sorted(to_classes(test, schema.model_copy(update={"fallback": None})).drop_nulls().unique())
    if len(names) > 1 and BENIGN not in names and not all(map(names_attack, names)):
        raise FedidsError(f"{source}: which of {listed(names, 16)} is normal traffic? Say so with --benign NAME.")


def _names(labels: pl.Series, benign: Sequence[str], source: str) -> list[str]:
    """The different labels in order, each in its commonest spelling. A placeholder is none, unless it is benign."""
    commonest = {key(spelling): spelling for spelling in reversed(by_frequency(labels))}
    if len(commonest) > MAX_CLASSES:
        raise FedidsError(
            f"{source}: column {labels.name!r} has {len(commonest):,} different labels; the limit is {MAX_CLASSES}. "
            "Check --label, or merge classes."
        )
    names = [name for name in commonest.values() if not is_placeholder(name) or key(name) in map(key, benign)]
    return sorted(names, key=lambda name: (len(name) if name.isdigit() else 0, key(name)))


def _chosen(names: list[str], benign: Sequence[str], source: str) -> list[str]:
    meant = {wanted: matching(names, wanted) for wanted in benign}
    if unknown := [wanted for wanted in benign if not meant[wanted]]:
        raise FedidsError(f"{source} has no class {unknown[0]!r} for --benign. Its classes are {listed(names, 16)}.")
    return [name for name in names if any(name in found for found in meant.values())]


def _flags_blanks_as_benign(others: pl.DataFrame, labels: pl.Series) -> bool:
    """Whether another label column calls exactly those rows benign whose label is blank."""
    for column in (column for column in others if labels.has_nulls() and is_obvious_label_name(column.name)):
        flags = to_names(column)
        benign = obvious_benign(flags.drop_nulls().unique().to_list(), column.name)
        if (flags.is_in(benign).fill_null(False) == labels.is_null()).all():
            return True
    return False
