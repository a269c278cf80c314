"""The optimal menu for sites whose willingness the provider cannot see, and its two alternatives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from fedids.contracts.menu import Menu, Terms, Types
from fedids.errors import FedidsError


@dataclass(frozen=True)
class Design:
    """The optimal menu, what a provider who saw each type would offer, and what sites supply at a price per unit."""

    types: Types
    terms: Terms
    contract: Menu
    full_information: Menu
    linear: Menu
    price: float

    @property
    def menus(self) -> dict[str, Menu]:
        return {"contract": self.contract, "full_information": self.full_information, "linear": self.linear}

    def provider_utilities(self, menu: Menu) -> NDArray[np.float64]:
        return self.terms.value * menu.data - self.terms.reward_cost * menu.reward

    def site_utilities(self, menu: Menu) -> NDArray[np.float64]:
        """Each type's gain from its own item, which is never negative but for rounding."""
        return np.maximum(menu.site_utilities(self.types.willingness, self.terms.effort_cost), 0)

    @property
    def provider_utility(self) -> dict[str, float]:
        """The provider's mean gain per site under each scheme."""
        return {name: float(self.types.shares @ self.provider_utilities(menu)) for name, menu in self.menus.items()}

    @property
    def site_utility(self) -> dict[str, float]:
        """A site's mean gain under each scheme."""
        return {name: float(self.types.shares @ self.site_utilities(menu)) for name, menu in self.menus.items()}

    @property
    def menu(self) -> list[dict[str, float]]:
        """The optimal menu, a record per type."""
        columns = {
            "willingness": self.types.willingness,
            "share": self.types.shares,
            "data": self.contract.data,
            "reward": self.contract.reward,
            "provider_utility": self.provider_utilities(self.contract),
            "site_utility": self.site_utilities(self.contract),
        }
        items = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, item, strict=True)) for item in items]

    def to_dict(self) -> dict[str, Any]:
        utilities = {"provider_utility": self.provider_utility, "site_utility": self.site_utility}
        return {"menu": self.menu, **utilities, "linear_price": self.price}


def design(types: Types, terms: Terms) -> Design:
    """Solve the provider's problem exactly, with ironing, exclusion and the budget."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            price = _linear_price(types, terms)
            supplied = price * (types.willingness / (2 * terms.effort_cost)) ** 2
            linear = Menu(supplied, price * supplied)
            return Design(types, terms, _screening(types, terms), _full_information(types, terms), linear, price)
    except FloatingPointError as error:
        raise FedidsError("The types and terms are too far apart in size to compute with. Rescale them.") from error


def _screening(types: Types, terms: Terms) -> Menu:
    willingness, shares = types.willingness, types.shares
    share_above = np.append(np.cumsum(shares[:0:-1])[::-1], 0)
    virtual = willingness - np.diff(willingness, append=willingness[-1]) * share_above / shares
    root_reward = _root_reward(isotonic_regression(virtual, weights=shares).x, shares, terms)
    return Menu(np.cumsum(willingness * np.diff(root_reward, prepend=0)) / terms.effort_cost, root_reward**2)


def _full_information(types: Types, terms: Terms) -> Menu:
    root_reward = _root_reward(types.willingness, types.shares, terms)
    return Menu(types.willingness * root_reward / terms.effort_cost, root_reward**2)


def _root_reward(worth: NDArray[np.float64], shares: NDArray[np.float64], terms: Terms) -> NDArray[np.float64]:
    root_reward = np.maximum(worth, 0) * terms.value / (2 * terms.reward_cost * terms.effort_cost)
    return root_reward * _within_budget(shares @ root_reward**2, terms)


def _linear_price(types: Types, terms: Terms) -> float:
    price = terms.price or terms.value / (2 * terms.reward_cost)
    return price * _within_budget(types.shares @ (price * types.willingness / (2 * terms.effort_cost)) ** 2, terms)


def _within_budget(mean_reward: Any, terms: Terms) -> float:
    """The factor on every √reward that keeps the mean reward within the budget."""
    return float(np.sqrt(terms.budget / mean_reward)) if terms.budget and mean_reward > terms.budget else 1.0
