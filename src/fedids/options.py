"""A run's options. The Python API's keywords, the command line's options and the help of both are made from these."""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from fedids.errors import FedidsError
from fedids.files import File

Function = TypeVar("Function", bound=Callable[..., Any])


def _option(metavar: str | None, text: str, default: Any = None, setting: str | None = None) -> Any:
    """An option with a `setting` is a shorthand for that key of the recipe."""
    return field(default=default, metadata={"metavar": metavar, "help": text, "setting": setting})


@dataclass(kw_only=True)
class InputOptions:
    """What is read beside the sites' data, and how. In Python, a frame may stand for a file of rows."""

    test: Any = _option("FILE", "Rows to score on, instead of a fifth held out.")
    label: str | None = _option("COLUMN", "The label column, or 'none' to ignore labels.")
    benign: str | Sequence[str] = _option("NAME", "A label or shell pattern that means normal; may be repeated.", ())
    label_from_names: bool = _option(None, "Label each table's rows by its file's or folder's name.", False)
    drop: str | Sequence[str] = _option("COLUMN", "A column or shell pattern to leave out; may be repeated.", ())
    schema: File | None = _option("FILE", "An agreed schema.json.")
    exclude: File | None = _option("FILE", "A TOML file of hosts and periods not to learn from.")
    coordinator_data: Any = _option("FILE", "Labelled rows that the coordinator holds.")


@dataclass(kw_only=True)
class RunOptions(InputOptions):
    """The options of a run, which the command line and the Python API share."""

    settings: Mapping[str, Any] | None = _option("KEY=VALUE", "Change a setting of the recipe.")
    overwrite: bool = _option(None, "Replace what is there.", False)
    sites: int | None = _option(
        "N",
        "How many sites to split one input among.  [default: 10, or fewer for little traffic]",
        setting="data.sites",
    )
    split: str | None = _option("HOW", "iid, dirichlet:ALPHA or by:COLUMN.  [default: iid]", setting="data.split")
    coordinator_rows: int | None = _option(
        "N", "Move N labelled rows to the coordinator and hide the sites' labels.", setting="data.coordinator_rows"
    )
    rounds: int | None = _option("N", "Rounds of training.", setting="rounds")
    privacy: Literal["masked", "paillier", "none"] | None = _option(
        None, "How sums are hidden.  [default: masked]", setting="privacy"
    )
    epsilon: float | None = _option(
        "E", "Differential privacy for each row, with the recipe trees or without labels.", setting="epsilon"
    )
    false_alarms: float | None = _option(
        "RATE", "The share of benign rows that may be flagged.  [default: 0.01]", setting="false_alarms"
    )
    contracts: Any = _option("TYPES.csv", "Offer contracts to these types of site.")
    willingness: Mapping[str, float] | None = _option(
        "SITE=VALUE", "A site's willingness, instead of one drawn from the shares."
    )
    seed: int | None = _option("N", "The seed of splits and training.  [default: 0]", setting="seed")
    device: Literal["cpu", "cuda"] = _option(None, "Where to train.", "cpu")
    workers: int | None = _option("N", "How many processes to use.  [default: one per core]")

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise FedidsError(f"There must be at least 1 worker, not {self.workers}. Leave it out for one per core.")

    @property
    def changes(self) -> dict[str, Any]:
        """The recipe's settings that these options change, by dotted key. A shorthand has the last word."""
        given = {key: value for name, key in SHORTHANDS.items() if (value := getattr(self, name)) is not None}
        return {**(self.settings or {}), **given}


OPTIONS = {option.name: option for option in fields(RunOptions)}
SHORTHANDS = {name: option.metadata["setting"] for name, option in OPTIONS.items() if option.metadata["setting"]}


def documents_options(function: Function) -> Function:
    """Add the options to the docstring of a function that takes them as keywords."""
    lines = "\n".join(f"{name}: {option.metadata['help']}" for name, option in OPTIONS.items())
    function.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n{textwrap.indent(lines, '    ')}"
    return function
