"""Arguments and options that several commands share."""

import inspect
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from fedids.errors import FedidsError
from fedids.options import OPTIONS, Function

_PAIRS = ("settings", "willingness")
_TYPES: dict[str, Any] = {
    **dict.fromkeys((*_PAIRS, "benign", "drop"), list[str] | None),
    **dict.fromkeys(("test", "schema", "exclude", "coordinator_data", "contracts"), Path | None),
}
"""Where the command line takes another type than Python does."""


def _run_option(name: str) -> Any:
    flag, about = "--set" if name == "settings" else f"--{name.replace('_', '-')}", OPTIONS[name].metadata
    return Option(flag, metavar=about["metavar"], help=about["help"])


ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A model file, or the run's folder that holds it.")]
Data = Annotated[
    list[str],
    Argument(metavar="DATA...", help="A known set, one file to split among sites, or a file or folder per site."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Out = Annotated[Path, Option(metavar="RUN", help="The folder to write the run to.")]
RecipeName = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="default, trees, fedavg, cfedssl, fldid, contract-dnn, or a TOML file."),
]
Resume = Annotated[bool, Option("--resume", help="Go on from the run's checkpoint.")]
Overwrite = Annotated[bool, _run_option("overwrite")]
Benign = Annotated[list[str] | None, _run_option("benign")]
LabelFromNames = Annotated[bool, _run_option("label_from_names")]
Exclude = Annotated[Path | None, _run_option("exclude")]
Device = Annotated[Literal["cpu", "cuda"], _run_option("device")]


def takes_run_options(*left_out: str) -> Callable[[Function], Function]:
    """Show Typer a run's options in place of the command's `**run_options`."""

    def decorate(command: Function) -> Function:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if name in _TYPES else option.default,
                annotation=Annotated[_TYPES.get(name, option.type), _run_option(name)],
            )
            for name, option in OPTIONS.items()
            if name not in left_out
        ]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return command

    return decorate


def for_api(run_options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in run_options.items() if value is not None}
    return given | {name: parse_pairs(given[name]) for name in _PAIRS if name in given}


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """Read repeated KEY=VALUE options. A value is TOML, or else plain text."""
    parsed = {}
    for pair in pairs or []:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise FedidsError(f"Write {pair!r} as KEY=VALUE, such as training.rate=0.05.")
        try:
            parsed[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            parsed[key] = value
    return parsed
