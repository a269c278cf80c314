"""What a sum holds: named arrays, each with a public bound and precision."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from numpy.typing import NDArray

MAX_SITE_ROWS = 2**28
"""No site holds more rows than this, which bounds every count and every sum over rows."""


@dataclass(frozen=True)
class Field:
    """One site's array: values within ±`bound` (or 0 to `bound`), rounded to multiples of 2**-`fraction_bits`."""

    shape: tuple[int, ...]
    bound: float
    fraction_bits: int = 0
    signed: bool = True


Layout = Mapping[str, Field]
Arrays = Mapping[str, NDArray[Any]]


class Abstain(StrEnum):
    """Why a site adds nothing to a sum. The code is all that the coordinator is told."""

    NOTHING_TO_ADD = auto()
    NOT_FINITE = auto()
    OUT_OF_RANGE = auto()
    BEHIND = auto()
    DECLINED = auto()
    FAILED = auto()


def added(parts: Iterable[Arrays]) -> Arrays:
    """The sum of what batches of rows give."""
    total: Arrays = {}
    for part in parts:
        total = {name: total[name] + array for name, array in part.items()} if total else part
    return total


def counts(*shape: int) -> Field:
    """Exact counts of rows."""
    return Field(shape, MAX_SITE_ROWS, signed=False)


def row_sums(*shape: int, each: float) -> Field:
    """Sums over a site's rows of values within ±`each`."""
    return Field(shape, each * MAX_SITE_ROWS, fraction_bits=10)
