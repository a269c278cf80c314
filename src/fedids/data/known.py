"""The public data sets that fedids knows by name. Each is described by a file in sets/."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from fedids.errors import FedidsError
from fedids.files import read_toml
from fedids.tables.cells import key
from fedids.tables.schema import Column, Schema
from fedids.text import listed


class KnownFile(BaseModel, frozen=True, extra="forbid"):
    """One published file. The hash is of its unpacked bytes."""

    name: str
    rows: int
    sha256: str
    url: str | None = None


class KnownSet(BaseModel, frozen=True, extra="forbid"):
    """A public data set.

    `classes` lists the classes of each label column; `members`, the labels that make up a class.
    """

    name: str
    credit: str
    by_hand: str | None = None
    training: KnownFile
    test: KnownFile | None = None
    features: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    left_out: dict[str, str]
    label: str
    classes: dict[str, tuple[str, ...]]
    benign: tuple[str, ...]
    members: dict[str, tuple[str, ...]] = {}

    @property
    def files(self) -> tuple[KnownFile, ...]:
        return (self.training, self.test) if self.test else (self.training,)

    def schema(self, label: str | None = None) -> Schema:  # type: ignore[override]
        """The built-in schema for one of the set's label columns, or for none with "none"."""
        columns = tuple(
            Column(name=name, kind="category", values=self.categories[name])
            if name in self.categories
            else Column(name=name)
            for name in self.features
        )
        wanted = key(self.label if label is None else label)
        if wanted == "none":
            return Schema(name=self.name, columns=columns)
        label = next((name for name in self.classes if key(name) == wanted), label)
        if label not in self.classes:
            raise FedidsError(f"{self.name} has no label column {label!r}. Use {listed([*self.classes, 'none'])}.")
        aliases = {member: name for name, members in self.members.items() for member in members}
        return Schema(
            name=self.name,
            columns=columns,
            label=label,
            classes=self.classes[label],
            benign=self.benign,
            aliases=aliases,
        )


_SETS = [KnownSet.model_validate(read_toml(path)) for path in sorted(Path(__file__).with_name("sets").glob("*.toml"))]
KNOWN: Mapping[str, KnownSet] = {known.name: known for known in _SETS}


def named(name: str) -> KnownSet:
    if key(name) not in KNOWN:
        raise FedidsError(f"{name!r} is not a known data set. They are {listed(list(KNOWN))}.")
    return KNOWN[key(name)]


def recognise(frame: pl.DataFrame) -> KnownSet | None:
    """The known set whose feature columns this table has, in any order and case."""
    names = set(map(key, frame.columns))
    return next((known for known in KNOWN.values() if names.issuperset(map(key, known.features))), None)
