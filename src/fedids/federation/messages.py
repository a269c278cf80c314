"""What the coordinator sends a site, and the one seam to the network. A request is one byte of kind, then its body."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import msgpack
import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field

from fedids.privacy.layout import Arrays

SUM = b"S"
"""A message of a secure sum; the sum carries a task."""
OFFER = b"O"
"""A task with the plan alone. The reply is the terms on which the site takes part, or DECLINE."""
FINISH = b"F"
"""A task with the last state, from which a site makes its own copy of the model."""

DECLINE = b"-"
DONE = b"done"


class Task(BaseModel, frozen=True, extra="forbid", strict=True):
    """The plan, and the state or, from a blind coordinator, the sealed totals of the steps from `first` on.

    An empty sealed total stands for a step to which nobody contributed.
    """

    plan: str
    state: bytes | None = None
    first: int = Field(default=0, ge=0)
    sealed: list[bytes] = []

    def pack(self) -> bytes:
        return bytes(msgpack.packb(self.model_dump()))

    @staticmethod
    def unpack(content: bytes) -> "Task":
        return Task.model_validate(msgpack.unpackb(content))

    @cached_property
    def arrays(self) -> Arrays | None:
        return None if self.state is None else safetensors.numpy.load(self.state)


def split(request: bytes) -> tuple[bytes, bytes]:
    """A request's kind and body."""
    return request[:1], request[1:]


def pack_arrays(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


@dataclass(frozen=True)
class Failure:
    """Why a site gave no reply."""

    reason: Literal["late", "unreachable"]


class Fleet(Protocol):
    """All that a coordinator needs of the network."""

    def sites(self) -> list[str]:
        """The sites that can be asked now."""

    def call(self, requests: Mapping[str, bytes], timeout_s: float) -> dict[str, bytes | Failure]:
        """Send each site its request, and gather what comes back within the time."""
