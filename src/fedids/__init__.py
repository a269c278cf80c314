"""Federated intrusion detection for IoT, factory and robot fleets."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedids.api import Run, design_contracts, devices, learn, list_incidents, mark, read, train, unmark
from fedids.errors import FedidsError, needs_extra

if TYPE_CHECKING:
    from fedids.detection.detector import Detector
    from fedids.experiments.compare import compare
    from fedids.sensor.sensor import find_incidents
    from fedids.training.recipe import Recipe

__all__ = [
    "Detector",
    "FedidsError",
    "Recipe",
    "Run",
    "compare",
    "design_contracts",
    "devices",
    "find_incidents",
    "learn",
    "list_incidents",
    "mark",
    "read",
    "train",
    "unmark",
]

# Without a handler, Python itself would print the warnings.
logging.getLogger(__name__).addHandler(logging.NullHandler())

_IMPORTED_ON_USE = {
    "Detector": "fedids.detection.detector",
    "Recipe": "fedids.training.recipe",
    "compare": "fedids.experiments.compare",
    "find_incidents": "fedids.sensor.sensor",
}


def __getattr__(name: str) -> Any:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module 'fedids' has no attribute {name!r}")
    with needs_extra("mlp"):
        return getattr(import_module(_IMPORTED_ON_USE[name]), name)
