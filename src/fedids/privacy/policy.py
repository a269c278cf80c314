"""What a site agrees to whatever the coordinator asks, how it refuses, and whether it shares computations."""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Literal, Protocol, TypeVar, TypeVarTuple

from pydantic import BaseModel, Field

Mode = Literal["masked", "paillier", "none"]
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Policy(BaseModel, frozen=True, extra="forbid"):
    """The privacy modes that a site accepts, and the fewest contributors whose total it joins."""

    modes: tuple[Mode, ...] = Field(default=("masked",), min_length=1)
    min_contributors: int = Field(default=3, ge=1)


class Refusal(StrEnum):
    """Why a site will not do as asked."""

    MALFORMED = auto()
    MODE = auto()
    KEY = auto()
    LAYOUT = auto()
    TOO_FEW = auto()
    UNKNOWN_SITE = auto()
    BAD_SIGNATURE = auto()
    REPLAYED = auto()
    OUT_OF_ORDER = auto()
    REOPENED = auto()


class RefusedError(Exception):
    """Ends a site's part in a sum."""

    def __init__(self, code: Refusal) -> None:
        self.code = code


def require(condition: object, otherwise: Refusal) -> None:
    if not condition:
        raise RefusedError(otherwise)


class Compute(Protocol):
    """Calls a pure function that many parties call alike. Deployed, it is `operator.call`; a simulation memoises."""

    def __call__(self, function: Callable[[*Arguments], Result], /, *arguments: *Arguments) -> Result: ...
