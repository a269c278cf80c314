"""What a site agrees to whatever the coordinator asks, how it refuses, and whether it shares computations."""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Literal, Protocol, TypeVar, TypeVarTuple

from pydantic import BaseModel, Field

Mode = Literal["masked", "paillier", "none"]
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

MIN_CONTRIBUTORS = 3


class Policy(BaseModel, frozen=True, extra="forbid"):
    """The privacy modes that a site accepts, and the fewest sites whose total it joins, if its operator has said."""

    modes: tuple[Mode, ...] = Field(default=("masked",), min_length=1)
    min_contributors: int | None = Field(default=None, ge=1)

    @property
    def fewest_contributors(self) -> int:
        """How many sites must have something to add."""
        return self.min_contributors or MIN_CONTRIBUTORS

    def fewest_participants(self, mode: Mode, roster_size: int) -> int:
        """How many must take part. The coordinator picks them, so by default a masked sum takes most of the roster."""
        majority = roster_size // 2 + 1 if mode == "masked" and self.min_contributors is None else 0
        return max(self.fewest_contributors, majority)

    def hides_abstention(self, mode: Mode) -> bool:
        """A site that would make up a total alone has nothing to hide. In other modes the coordinator must count."""
        return mode == "masked" and self.fewest_contributors > 1


class Refusal(StrEnum):
    """Why a site will not do as asked."""

    MALFORMED = auto()
    MODE = auto()
    KEY = auto()
    LAYOUT = auto()
    TASK = auto()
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
