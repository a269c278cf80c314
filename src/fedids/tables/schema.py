"""The public agreement on what a table holds."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_validator, model_validator

from fedids.errors import FedidsError, validating
from fedids.tables.cells import key

BENIGN, ATTACK = "benign", "attack"


class Column(BaseModel, frozen=True, extra="forbid"):
    """A feature. A category's `values` are in lower case; any other value counts as "other".

    `aliases` are the names that other files have for it.
    """

    name: str
    kind: Literal["number", "category"] = "number"
    values: tuple[str, ...] = ()
    aliases: tuple[str, ...] = Field(default=(), exclude_if=lambda aliases: not aliases)

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases

    @field_validator("values")
    @classmethod
    def _in_lower_case(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(str.lower, values)))


class Schema(BaseModel, frozen=True, extra="forbid"):
    """Feature columns and classes, fixed before training. `name` and `version` say which feature set the columns are.

    A label names a class directly or through `aliases`; any other label belongs to `fallback`, if there is one.
    """

    format: Literal[1] = 1
    name: str = "table"
    version: int = Field(default=1, exclude_if=lambda version: version == 1)
    columns: tuple[Column, ...]
    label: str | None = None
    classes: tuple[str, ...] = (BENIGN, ATTACK)
    benign: tuple[str, ...] = (BENIGN,)
    aliases: dict[str, str] = {}
    fallback: str | None = None

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not self.benign or not set(self.benign) < set(self.classes):
            raise ValueError("benign must name some of the classes, but not all")
        for name in (*self.aliases.values(), self.fallback):
            if name is not None and name not in self.classes:
                raise ValueError(f"aliases and fallback must lead to classes, and {name!r} is none")
        columns = [name for column in self.columns for name in {key(name): name for name in column.names}.values()]
        columns += [self.label] if self.label else []
        for names, where in ((columns, "columns and the label"), (self.classes, "classes")):
            counts = Counter(map(key, names))
            if twice := [name for name in names if counts[key(name)] > 1]:
                raise ValueError(f"{twice[0]!r} stands twice among the {where}")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with validating(f"{path} is not a schema", "See a run's schema.json."):
                return cls.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
        except OSError as error:
            raise FedidsError(f"Cannot read the schema {path}: {error.strerror}.") from error

    @property
    def numbers(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind == "number")

    @property
    def categories(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.kind == "category")

    @property
    def is_benign(self) -> NDArray[np.bool_]:
        """For each class."""
        return np.array([name in self.benign for name in self.classes])

    def renaming(self, names: Sequence[str]) -> dict[str, str]:
        """For those of a table's columns that go by an alias, the schema's own names."""
        present = {key(name): name for name in names}
        found = {column.name: next(filter(present.get, map(key, column.names)), None) for column in self.columns}
        return {present[alias]: name for name, alias in found.items() if alias and alias != key(name)}

    def without(self, names: Collection[str]) -> Self:
        """The same without some columns."""
        return self.model_copy(update={"columns": tuple(column for column in self.columns if column.name not in names)})

    def binary(self) -> Self:
        """The same columns with two classes: benign, and attack for everything else."""
        benign_labels = [*self.benign, *(label for label, name in self.aliases.items() if name in self.benign)]
        aliases = dict.fromkeys(benign_labels, BENIGN)
        return self.model_copy(
            update={"classes": (BENIGN, ATTACK), "benign": (BENIGN,), "aliases": aliases, "fallback": ATTACK}
        )
