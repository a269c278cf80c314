"""Captured frames, and reading the same field of many of them at once.

A place is an offset into the frames' buffer. A read past the buffer's end gives nonsense, not an error, so whoever
reads compares places with the frame's end afterwards.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool]
Octets = NDArray[np.uint8]


@dataclass(frozen=True)
class Frames:
    """Captured frames that lie in one buffer; each array has one entry a frame."""

    data: bytes
    offset: Integers
    captured: Integers
    wire_length: Integers
    link_type: Integers
    time: NDArray[np.float64]


def runs(data: bytes, at: Integers, length: int) -> Octets:
    """The `length` bytes at each place, as (n, length). Beyond the buffer's end they are zero."""
    last = max(len(data) - length, 0)
    found = windows(data.ljust(length, b"\0"), length)[np.minimum(at, last)]
    if len(late := np.flatnonzero(at > last)):
        found[late] = windows(data[last:].ljust(2 * length, b"\0"), length)[np.minimum(at[late] - last, length)]
    return found.view(np.uint8).reshape(-1, length)


def windows(buffer: bytes | bytearray, length: int) -> NDArray[np.void]:
    """A view with an item of `length` bytes at every place."""
    return np.ndarray(len(buffer) - length + 1, f"V{length}", buffer, strides=(1,))


def u8(data: bytes, at: Integers) -> Integers:
    return np.frombuffer(data.ljust(1), np.uint8).take(at, mode="clip").astype(np.int64)


def u16(data: bytes, at: Integers) -> Integers:
    """Big-endian."""
    return runs(data, at, 2).view(">u2")[:, 0].astype(np.int64)


def among(values: Integers, *choices: int) -> Mask:
    """As `np.isin`, and several times faster for a few choices."""
    found = np.zeros(len(values), bool)
    for choice in choices:
        found |= values == choice
    return found


def joined(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    """Concatenate records as plain bytes, which is many times faster than field by field."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
