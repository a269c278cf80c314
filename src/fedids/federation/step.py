"""What a step is, the state that steps advance, and the schedule that lists them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedids.data.site_data import SiteData, derive_seed
from fedids.privacy.layout import Arrays, Layout
from fedids.privacy.noise import Budget
from fedids.privacy.policy import Mode
from fedids.threads import one_thread

Array = NDArray[Any]
Section = TypeVar("Section")


@dataclass(frozen=True)
class State:
    """What the steps so far have found, read and written in sections: `state[Weights].parameters`.

    A section is a dataclass of arrays. Checkpoints store them under the fields' names, so those never change.
    """

    arrays: Arrays = field(default_factory=dict)

    def __getitem__(self, section: type[Section]) -> Section:
        return section(*(self.arrays[name] for name in section.__annotations__))

    def get(self, section: type[Section], prefix: str = "") -> Section | None:
        """None until a step has written the section."""
        names = [prefix + name for name in section.__annotations__]
        return section(*(self.arrays[name] for name in names)) if names[0] in self.arrays else None

    def updated(self, *sections: object, prefix: str = "") -> "State":
        new = {prefix + name: array for section in sections for name, array in vars(section).items()}
        return State({**self.arrays, **new})

    def only(self, *sections: type, prefix: str = "") -> "State":
        """Those of the sections that have been written, and nothing else."""
        return State().updated(*filter(None, (self.get(section, prefix) for section in sections)), prefix=prefix)

    def __or__(self, other: "State") -> "State":
        return State({**self.arrays, **other.arrays})


class Step(Protocol):
    """One question to every site, and what follows from the total. No method keeps or changes anything.

    An `expendable` step that cannot get a total is given up, as long as enough sites are left for the next.
    """

    name: str
    expendable: bool = False

    def is_needed(self, state: State) -> bool:
        return True

    def layout(self) -> Layout:
        """The arrays to be summed. They follow from the plan alone, so that a blind coordinator knows them."""

    def sent(self, state: State) -> State:
        """What a site is sent. From this it must contribute exactly what it would from the whole state."""
        return State()

    def contribute(self, state: State, site: SiteData, seed: int) -> Arrays | None:
        """A site's share of the total, or None if it has nothing to add."""

    def advance(self, state: State, total: Arrays) -> State:
        """The next state. The total is all zeros if nobody contributed."""


@dataclass(frozen=True)
class Schedule:
    """All that the protocol knows of a run. Sites work it out from `plan`, and end with the `result` of the state.

    Steps compute on one thread, so that every party gets the same bits. Under differential privacy there is a
    `budget`, and a site answers only from a state that passes the `check`.
    """

    run: str
    plan: str
    steps: Sequence[Step]
    privacy: Mode
    seed: int
    deadline_s: float
    result: Callable[[State], State]
    budget: Budget | None = None
    check: Callable[[State], None] = lambda state: None

    def sent(self, number: int, state: State) -> State:
        """What sites are sent for a step, or after the last."""
        return self.steps[number].sent(state) if number < len(self.steps) else self.result(state)

    def contribute(self, number: int, state: State, party: str, data: SiteData, honest: int = 1) -> Arrays | None:
        """Under a budget, each call draws new noise, of which `honest` parties together add enough."""
        step = self.steps[number]
        if not step.is_needed(state):
            return None
        if self.budget:
            self.check(state := step.sent(state))
        with one_thread, np.errstate(all="ignore"):  # the responder finds what is not finite
            arrays = step.contribute(state, data, derive_seed(self.seed, party, number))
        return self.budget.with_noise(arrays or {}, step.layout(), honest) if self.budget else arrays

    def advance(self, number: int, state: State, *shares: Arrays | None) -> State:
        """The state after a step whose total is the sum of these."""
        step = self.steps[number]
        if not step.is_needed(state):
            return state
        total = {
            name: sum((share[name] for share in shares if share), np.zeros(field.shape))
            for name, field in step.layout().items()
        }
        with one_thread:
            return step.advance(state, total)
