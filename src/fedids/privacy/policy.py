"""What a site agrees to, whatever the coordinator asks, and whether it shares computations with other sites."""

from collections.abc import Callable
from typing import Literal, Protocol, TypeVar, TypeVarTuple

from pydantic import BaseModel, Field

Mode = Literal["masked", "paillier", "none"]
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Policy(BaseModel, frozen=True, extra="forbid"):
    """The privacy modes that a site accepts, and the fewest contributors whose total it joins."""

    modes: tuple[Mode, ...] = Field(default=("masked",), min_length=1)
    min_contributors: int = Field(default=3, ge=1)


class Compute(Protocol):
    """Calls a pure function that many parties call alike. Deployed, it is `operator.call`; a simulation memoises."""

    def __call__(self, function: Callable[[*Arguments], Result], /, *arguments: *Arguments) -> Result: ...
