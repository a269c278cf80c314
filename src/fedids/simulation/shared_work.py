"""Work that every party of a sum repeats, done once for all those that are simulated in one process."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from fedids.privacy.codec import codec_for
from fedids.privacy.graph import Graph
from fedids.privacy.messages import is_signed, read_request
from fedids.privacy.paillier import PrivateKey

_CACHE_SIZES: dict[Any, int] = {is_signed: 8192, PrivateKey.decrypt: 4, Graph: 2, read_request: 1, codec_for: 1}
_CACHED = {function: lru_cache(size)(function) for function, size in _CACHE_SIZES.items()}


def compute_once(function: Callable[..., Any], /, *arguments: object) -> Any:
    """The `Compute` of a simulated fleet. Its callers get the same object, and must not change it."""
    return _CACHED[function](*arguments)
