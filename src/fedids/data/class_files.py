"""Tables that come as a file or a folder for each class, with the labels in their names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from fedids.data.inputs import read_tables, tables_in
from fedids.errors import FedidsError
from fedids.storage.frames import Frames
from fedids.storage.scratch import Scratch
from fedids.tables.cells import key
from fedids.tables.column_types import with_one_type
from fedids.tables.schema import Schema
from fedids.tables.vocabulary import names_attack, names_benign
from fedids.text import listed

_SUFFIXES = re.compile(r"(?i)(\.(csv|tsv|txt|data|parquet|arff|xlsx|zip|gz|zst|pcap(ng)?|log))+$")
_NUMBERING = re.compile(r"(?i)^\d+[\W_]+|([\W_]*(?<![a-z])(part|day|run|train|test)|[\W_]*\(\d+\)|[\W_]*\d)+$")


@dataclass(frozen=True)
class ClassFiles:
    """One input: its name in messages, each file's class, and the column that is to hold the classes."""

    source: str
    classes: Mapping[Path, str]
    label: str

    @classmethod
    def of(cls, inputs: Mapping[str, Any], label: str) -> dict[str, Self]:
        """Files and folders, by name. Their classes are named together, since each input may be one."""
        files = {name: tables_in(data) for name, data in inputs.items()}
        for data in (inputs[name] for name in inputs if not files[name]):
            given = data if isinstance(data, str | Path) else "a frame"
            raise FedidsError(f"--label-from-names needs files or folders of tables, and {given} is none.")
        classes = class_names([file for own in files.values() for file in own])
        return {name: cls(str(inputs[name]), {file: classes[file] for file in files[name]}, label) for name in inputs}

    @classmethod
    def of_one(cls, data: Any, label: str) -> Self:
        return cls.of({"": data}, label)[""]

    def read(self, scratch: Scratch, schema: Schema | None) -> Frames:
        tables = zip(read_tables(list(self.classes), schema, scratch), self.classes.values(), strict=True)
        whole = Frames.concat(table.map(partial(self._labelled, name)) for table, name in tables)
        return with_one_type(whole, self.source, scratch)

    def _labelled(self, name: str, frame: pl.DataFrame) -> pl.DataFrame:
        own = [column for column in frame.columns if key(column) == key(self.label)]
        return frame.drop(own).with_columns(pl.lit(name).alias(self.label))


def class_names(files: Sequence[Path]) -> dict[Path, str]:
    """Each file's class: its own name or a folder's, without numbering, at the level where a name says benign."""
    paths = {file: file.absolute() for file in files}
    lines = [{path, *path.parents} for path in paths.values()]
    entries = set().union(*lines)
    if any(names_benign(_name(file)) or names_attack(_name(file)) for file in files):
        entries -= set.intersection(*lines) - set(paths.values())  # A folder that holds every class is none of them.
    benign = {entry.parent: entry in paths.values() for entry in sorted(entries) if names_benign(_name(entry))}
    return {file: _class_of(path, benign) for file, path in paths.items()}


def refuse_class_files(inputs: Iterable[Any], otherwise: str) -> None:
    """Fail if unlabelled inputs seem to have their labels in their names: their attacks would be learned as normal."""
    names = sorted(set(class_names([file for data in inputs for file in tables_in(data)]).values()))
    if look_like_classes(names):
        raise FedidsError(
            f"The files seem to be named after their classes: {listed(names)}. Add --label-from-names, {otherwise}."
        )


def look_like_classes(names: Iterable[str]) -> bool:
    """Whether names are rather those of classes than of sites or days."""
    names = set(names)
    benign, attacks = sum(map(names_benign, names)), sum(map(names_attack, names))
    return 0 < benign < len(names) or 2 * attacks >= len(names) > 1


def _class_of(path: Path, benign: Mapping[Path, bool]) -> str:
    """`benign` holds the folders that have a benign entry, and whether that is a file."""
    for entry in (path, *path.parents[:2]):
        if entry.parent in benign:
            # Beside a benign file, a folder holds a family of attacks, and each file in it is one.
            is_family = benign[entry.parent] and entry != path and _name(path) not in ("", _name(entry))
            return f"{_name(entry)}/{_name(path)}" if is_family else _name(entry) or entry.name
    return _name(path) or _name(path.parent) or path.name


def _name(path: Path) -> str:
    return _NUMBERING.sub("", _SUFFIXES.sub("", path.name))
