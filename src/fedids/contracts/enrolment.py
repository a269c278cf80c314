"""Putting the menu to sites, and what a site answers."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from fedids.contracts.menu import ContractSettings, Items, Menu
from fedids.errors import FedidsError

Choices = dict[str, int | None]
"""The item that each site chose, or None if it declined. Any answer but an item's number declines."""


def enrol(
    chosen: Choices,
    menu: Items,
    sites: Collection[str],
    minimum: int,
    offer: Callable[[Collection[str]], Mapping[str, bytes]],
    wait: Callable[[str], None],
) -> Choices:
    """Make the offer to the sites that have not chosen yet, until enough have accepted or too many have declined."""
    items = {str(item).encode(): item for item in range(len(menu))}
    while True:
        answers = offer([name for name in sites if name not in chosen])
        chosen = chosen | {name: items.get(answer) for name, answer in answers.items() if answer}
        accepted = sum(item is not None for item in chosen.values())
        if accepted >= minimum:
            return chosen
        shortfall = f"{accepted} of {len(chosen)} sites accept a contract, and the run needs {minimum}."
        if set(chosen) >= set(sites):
            raise FedidsError(f"{shortfall} Check the types, raise contracts.value or lower contracts.rows_per_unit.")
        wait(shortfall)


def accept(
    menu: Items, terms: ContractSettings, willingness: float, usable: NDArray[np.int32], capacity: float, seed: int
) -> tuple[bytes, NDArray[np.int32]] | None:
    """The answer that takes the best item of at most `capacity` rows, and those drawn for it from the `usable` ones."""
    offered = Menu(*np.array(menu).T)
    item = offered.choose(willingness, terms.effort_cost, available=capacity / terms.rows_per_unit)
    if item is None:
        return None
    return str(item).encode(), np.sort(
        np.random.default_rng(seed).permutation(usable)[: terms.rows(offered.data[item])]
    )
