"""A menu of contracts, and how a site chooses from it.

A provider gains `value`·data - `reward_cost`·reward from an item;
a site gains willingness·√reward - `effort_cost`·data.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedids.errors import FedidsError, validating

_TIE = 1e-9

Items = tuple[tuple[float, float], ...]
"""The (data, reward) of each contract on offer; none means that sites take part unpaid."""


@dataclass(frozen=True)
class Types:
    """The types of site that a provider expects. `willingness` rises strictly; `shares` are above 0 and sum to 1."""

    willingness: NDArray[np.float64]
    shares: NDArray[np.float64]

    @classmethod
    def of(cls, willingness: ArrayLike, shares: ArrayLike, source: str = "The types") -> Self:
        """Shares may be in any unit. Repeated types are merged, and types with no share are dropped."""
        willingness, shares = np.asarray(willingness, float), np.asarray(shares, float)
        if willingness.ndim != 1 or willingness.shape != shares.shape:
            raise FedidsError(f"{source}: give one share for each willingness.")
        for name, values in (("willingness", willingness), ("share", shares)):
            wrong = np.flatnonzero(~np.isfinite(values) | (values < 0))
            if len(wrong):
                fault = "negative" if values[wrong[0]] < 0 else "missing or not a finite number"
                raise FedidsError(f"{source}: the {name} of type {wrong[0] + 1} is {fault}. Give a number from 0 up.")
        if not shares.any():
            raise FedidsError(f"{source}: no type has a share above 0. Give at least one.")
        distinct, positions = np.unique(willingness[shares > 0], return_inverse=True)
        merged = np.bincount(positions, shares[shares > 0] / shares.max())
        return cls(distinct, merged / merged.sum())

    def draw(self, count: int, seed: int) -> list[float]:
        """The willingness of `count` sites, drawn by the shares."""
        return [float(value) for value in np.random.default_rng(seed).choice(self.willingness, count, p=self.shares)]


class Terms(BaseModel):
    """What data and rewards are worth, from which a menu is designed.

    `budget` caps the mean reward per site. `price` replaces the provider's best linear price.
    """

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
