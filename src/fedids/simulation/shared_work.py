"""Work that every party repeats, done once for all those that are simulated in one process."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from fedids.federation.messages import Task, split
from fedids.federation.step import Schedule
from fedids.models.neural.learner import NetworkFactory
from fedids.privacy import intents
from fedids.privacy.codec import codec_for
from fedids.privacy.graph import Graph
from fedids.privacy.messages import read_request
from fedids.privacy.paillier import PrivateKey
from fedids.privacy.signatures import is_signed
from fedids.training.loop import schedule_of
from fedids.training.plan import Plan, Setup


def set_up(plan: str, device: str, network: NetworkFactory | None) -> tuple[Setup, Schedule]:
    """Done once, this lets the sites share one network in memory."""
    setup = Setup(Plan.from_json(plan), device, network)
    return setup, schedule_of(setup)


_CACHE_SIZES: dict[Any, int] = {is_signed: 8192, PrivateKey.decrypt: 4, Graph: 2}
_CACHE_SIZES |= dict.fromkeys([split, read_request, Task.unpack, set_up, codec_for, intents.split, intents.decrypt], 1)
_CACHED = {function: lru_cache(size)(function) for function, size in _CACHE_SIZES.items()}


def compute_once(function: Callable[..., Any], /, *arguments: object) -> Any:
    """The `Compute` of a simulated fleet. Its callers get the same object, and must not change it."""
    return _CACHED[function](*arguments)
