"""What a step is."""

from typing import Protocol

import numpy as np

from fedids.data.site_data import SiteData
from fedids.privacy.layout import Arrays, Layout

State = Arrays


class Step(Protocol):
    """One question to every site, and what follows from the total. Neither method keeps or changes anything."""

    @property
    def name(self) -> str: ...

    def layout(self) -> Layout:
        """The arrays to be summed. They follow from the plan alone, so that a blind coordinator knows them."""

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        """A site's share of the total, or None if it has nothing to add."""

    def advance(self, state: State, total: Arrays) -> State:
        """The next state. The total is all zeros if nobody contributed."""


def zeros(layout: Layout) -> Arrays:
    return {name: np.zeros(field.shape) for name, field in layout.items()}
