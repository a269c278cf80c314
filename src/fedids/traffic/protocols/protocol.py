"""What describes an industrial protocol: how its messages are framed, which are requests, and what those do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fedids.traffic.packets.frames import Integers, Mask, Octets
from fedids.traffic.records import Operation

Lengths = NDArray[np.integer]

MISSING = 1 << 24
"""The value of a field that was not captured. An offset that is worked out from it lies beyond any message too."""

Functions = dict[Operation, dict[int | tuple[int, ...], str]]
"""Names by operation. A key is a function, or a function followed by those of its sub-functions that differ from it."""

_OPERATIONS: tuple[Operation, ...] = get_args(Operation)


@dataclass(frozen=True)
class Messages:
    """Messages that lie in `data`, each from `at` to `end`, which comes early where the rest was not seen or needed."""

    data: Octets
    at: Integers
    end: Integers
    src_port: Integers
    dst_port: Integers

    def __getitem__(self, rows: Mask | Integers) -> Self:
        return type(self)(self.data, self.at[rows], self.end[rows], self.src_port[rows], self.dst_port[rows])

    def inside(self, offset: Integers | int, length: Integers | int = MISSING) -> Self:
        """What each message carries from `offset` on."""
        return replace(self, at=self.at + offset, end=np.minimum(self.end, self.at + offset + length))

    def byte(self, offset: Integers | int) -> Integers:
        at = self.at + offset
        return np.where(at < self.end, self.data.take(at, mode="clip"), np.int64(MISSING))

    def big_endian(self, offset: Integers | int) -> Integers:
        return (self.byte(offset) << 8 | self.byte(offset + 1)).clip(max=MISSING)

    def little_endian(self, offset: Integers | int) -> Integers:
        return (self.byte(offset + 1) << 8 | self.byte(offset)).clip(max=MISSING)


class Requests(NamedTuple):
    """Where each request lies, its function, and whatever else decides its operation, or else `MISSING`."""

    at: Integers
    function: Integers
    subfunction: Integers

    @classmethod
    def among(cls, messages: Messages, is_request: Mask, function: Integers, sub: Integers | int = MISSING) -> Self:
        rows = np.flatnonzero(is_request & (function < MISSING))
        return cls(messages.at[rows], function[rows], np.broadcast_to(sub, function.shape)[rows])

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Protocol:
    """How one industrial protocol is read.

    `lengths` takes (n, `header_bytes`) and gives the length of the message that each row begins, or 0 for none.

    `requests` sees at most the first `needed_bytes` of each message. What the `ports` send is read only if
    `either_end_asks`. A server sends the `pulled` functions to fetch what its client offered, so they are the client's.
    """

    name: str
    transports: tuple[int, ...]
    ports: tuple[int, ...]
    header_bytes: int
    needed_bytes: int
    lengths: Callable[[Octets], Lengths]
    requests: Callable[[Messages], Requests]
    functions: Functions
    either_end_asks: bool = True
    pulled: tuple[int, ...] = ()

    def operations(self, function: Integers, subfunction: Integers) -> pl.Series:
        """Each request's operation: its sub-function's, or else its function's, or else "other"."""
        plain, keys, special = self._tables
        found = plain.take(function, mode="clip")
        rows = np.flatnonzero(subfunction != MISSING)
        key = function[rows] << 32 | subfunction[rows]
        place = np.searchsorted(keys[:-1], key)
        found[rows] = np.where(keys[place] == key, special[place], found[rows])
        return pl.Series(_OPERATIONS)[found]

    @cached_property
    def _tables(self) -> tuple[NDArray[np.uint32], Integers, NDArray[np.uint32]]:
        other = _OPERATIONS.index("other")
        plain, special = np.full(1 << 16, other, np.uint32), {1 << 62: other}
        for operation, names in self.functions.items():
            for key in names:
                if isinstance(key, int):
                    plain[key] = _OPERATIONS.index(operation)
                else:
                    special |= {key[0] << 32 | sub: _OPERATIONS.index(operation) for sub in key[1:]}
        keys = sorted(special)
        return plain, np.array(keys), np.array([special[key] for key in keys], np.uint32)

    def function_name(self, function: int, operation: str | None) -> str:
        names = {
            key: name
            for own, named in self.functions.items()
            for key, name in named.items()
            if operation in (None, own) and function == (key if isinstance(key, int) else key[0])
        }
        return names.get(function) or " or ".join(names.values()) or f"function {function}"


def word(high: Octets, low: Octets) -> Lengths:
    return high.astype(np.uint16) << 8 | low
