"""A menu of contracts, and how a site chooses from it.

A provider gains `value`·data - `reward_cost`·reward from an item;
a site gains willingness·√reward - `effort_cost`·data.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedids.errors import validating

_TIE = 1e-9

Items = tuple[tuple[float, float], ...]
"""The (data, reward) of each contract on offer; none means that sites take part unpaid."""


class Terms(BaseModel):
    """`budget` caps the mean reward per site. `price` replaces the provider's best linear price."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    value: float = Field(default=1.0, gt=0)
    reward_cost: float = Field(default=1.0, gt=0)
    effort_cost: float = Field(default=1.0, gt=0)
    budget: float | None = Field(default=None, gt=0)
    price: float | None = Field(default=None, gt=0)

    @classmethod
    def of(cls, **terms: float | None) -> Self:
        with validating("The terms are not valid"):
            return cls.model_validate(terms)


class ContractSettings(Terms):
    """The provider's terms, and how many rows a unit of data is."""

    rows_per_unit: float = Field(default=20.0, gt=0)
    offer: Literal["menu", "linear"] = "menu"

    def rows(self, data: float) -> int:
        return max(1, round(data * self.rows_per_unit))


@dataclass(frozen=True)
class Menu:
    """One item per type, in order of willingness: the data asked for and the reward paid."""

    data: NDArray[np.float64]
    reward: NDArray[np.float64]

    def site_utilities(self, willingness: Any, effort_cost: float) -> NDArray[np.float64]:
        """What each item is worth to a site of this willingness, or to each item's own type."""
        return np.asarray(willingness * np.sqrt(self.reward) - effort_cost * self.data)

    def choose(self, willingness: float, effort_cost: float, available: float = np.inf) -> int | None:
        """The best item that asks for no more than the data available, or None to decline.

        Each type is exactly indifferent to the item below its own, so ties go to the larger item.
        """
        possible = (self.data > 0) & (self.data <= available)
        utilities = np.where(possible, self.site_utilities(willingness, effort_cost), -np.inf)
        good_enough = max(utilities.max(), 0) - _TIE * effort_cost * self.data
        best = np.flatnonzero(utilities >= good_enough)
        return int(best[-1]) if len(best) else None
