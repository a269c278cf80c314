"""The options of a run on one machine, which `train` and `compare` share."""

import inspect
from collections.abc import Callable
from typing import Any

from fedids.cli import options


def _keywords(
    *,
    settings: options.Settings = None,
    overwrite: options.Overwrite = False,
    sites: options.Sites = None,
    split: options.Split = None,
    test: options.Test = None,
    label: options.Label = None,
    benign: options.Benign = None,
    schema: options.SchemaFile = None,
    exclude: options.Exclude = None,
    coordinator_data: options.CoordinatorData = None,
    coordinator_rows: options.CoordinatorRows = None,
    rounds: options.Rounds = None,
    privacy: options.Privacy = None,
    false_alarms: options.FalseAlarms = None,
    contracts: options.Contracts = None,
    willingness: options.Willingness = None,
    seed: options.Seed = None,
    device: options.Device = "cpu",
    workers: options.Workers = None,
) -> None:
    """Each is named after its keyword in the Python API."""


def takes_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer these options in place of the command's `**run_options`."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(_keywords).parameters.values()
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command


def for_api(run_options: dict[str, Any]) -> dict[str, Any]:
    return run_options | {name: options.parse_pairs(run_options[name]) for name in ("settings", "willingness")}
