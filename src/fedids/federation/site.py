"""A site: it answers the coordinator with numbers to be added up, and with nothing else."""

import logging
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from fedids.contracts.menu import Menu
from fedids.data.site_data import SiteData, derive_seed
from fedids.errors import FedidsError
from fedids.federation.messages import DECLINE, DONE, FINISH, OFFER, SUM, Task, split
from fedids.federation.step import State, Step, zeros
from fedids.models.neural.learner import NetworkFactory
from fedids.privacy.keys import Roster, SiteKeys
from fedids.privacy.layout import Abstain, Arrays, Layout
from fedids.privacy.policy import Compute, Policy
from fedids.privacy.responder import Responder
from fedids.training.plan import Plan, Setup
from fedids.training.steps.sequence import list_steps

log = logging.getLogger(__name__)


@dataclass
class _Part:
    """A site's part in one run. Under Paillier it has advanced its own `state` through `steps_done` steps."""

    plan: str
    setup: Setup
    steps: list[Step]
    data: SiteData | None
    item: int | None = None
    state: State = field(default_factory=dict)
    steps_done: int = 0


@dataclass
class Site:
    """`load` gives the site's rows for a plan, or raises FedidsError to decline it.

    `journal` is where the site records which sums it has opened. `on_finish` is given the state that a run ends with.
    """

    keys: SiteKeys
    roster: Roster
    policy: Policy
    journal: Path
    load: Callable[[Plan], SiteData]
    on_finish: Callable[[Setup, State], None]
    willingness: float | None = None
    device: str = "cpu"
    network: NetworkFactory | None = None
    compute: Compute = operator.call
    _part: _Part | None = field(default=None, init=False, repr=False)
    _problem: str = field(default="", init=False, repr=False)

    def handle(self, request: bytes) -> bytes:
        """Answer a request. What goes wrong is logged here and never sent."""
        kind, body = split(request)
        try:
            if kind == SUM:
                return self._responder.respond(body, self._contribute)
            task = Task.unpack(body)
            part = self._join(task.plan) if kind in (OFFER, FINISH) else None
            if kind == OFFER:
                return DECLINE if part is None or part.item is None else str(part.item).encode()
            if part and part.data and (state := self._state(part, task, len(part.steps))) is not None:
                self.on_finish(part.setup, state)
                return DONE
        except Exception as error:
            self._log(error)
        return b""

    @cached_property
    def _responder(self) -> Responder:
        return Responder(self.keys, self.roster, self.policy, self.journal, self.compute)

    def _contribute(self, run: str, number: int, content: bytes) -> tuple[Layout, Arrays] | Abstain:
        try:
            task = Task.unpack(content)
            part = self._join(task.plan)
            if part is None or part.data is None or run != part.setup.plan.run:
                return Abstain.DECLINED
            state = self._state(part, task, number)
            if state is None:
                return Abstain.BEHIND
            step = part.steps[number]
            with np.errstate(all="ignore"):  # the responder finds what is not finite
                arrays = step.contribute(state, part.data, derive_seed(part.setup.recipe.seed, self.keys.name, number))
            return Abstain.NOTHING_TO_ADD if arrays is None else (step.layout(), arrays)
        except Exception as error:
            self._log(error)
            return Abstain.FAILED

    def _join(self, plan: str) -> _Part | None:
        """The site's part in a run, or None if it declines the plan."""
        if self._part is None or self._part.plan != plan:
            self._part = None  # the last run's rows need not be in memory beside this one's
            setup, steps = _shared_setup(plan, self.device, self.network)
            try:
                item, data = None, self.load(setup.plan)
            except FedidsError as error:
                self._log(error)
                return None
            if setup.plan.menu:
                item, data = self._take_contract(setup.plan, data)
            declined = bool(setup.plan.menu) and item is None
            self._part = _Part(plan, setup, steps, None if declined else data, item)
        return self._part

    def _take_contract(self, plan: Plan, data: SiteData) -> tuple[int | None, SiteData]:
        """The best item that the site can fulfil, and its rows cut down to those contracted for."""
        terms, usable = plan.recipe.contracts, data.training.distinct()
        labelled = usable[data.training.labels[usable] >= 0]
        if plan.recipe.training.needs_labels and len(labelled):
            usable = labelled
        menu = Menu(*np.array(plan.menu).T)
        item = menu.choose(self.willingness or 0, terms.effort_cost, available=len(usable) / terms.rows_per_unit)
        if item is None:
            return None, data
        order = np.random.default_rng(derive_seed(plan.recipe.seed, self.keys.name, "contract")).permutation(usable)
        return item, replace(data, training=data.training.take(np.sort(order[: terms.rows(menu.data[item])])))

    def _state(self, part: _Part, task: Task, number: int) -> State | None:
        """The state before step `number`, or None if the task lacks totals that this site has not seen."""
        if task.arrays is not None:
            return task.arrays
        if part.steps_done > number:
            part.state, part.steps_done = {}, 0
        if task.first > part.steps_done:
            return None
        for sealed in task.sealed[part.steps_done - task.first :]:
            step = part.steps[part.steps_done]
            total = self._responder.unseal(sealed, step.layout()) if sealed else zeros(step.layout())
            part.state = step.advance(part.state, total)
            part.steps_done += 1
        return part.state if part.steps_done == number else None

    def _log(self, error: Exception) -> None:
        """What goes wrong once tends to go wrong in every step, and is said only the first time."""
        if (problem := repr(error)) != self._problem:
            log.warning("%s could not answer: %s", self.keys.name, error, exc_info=not isinstance(error, FedidsError))
        self._problem = problem


@lru_cache(maxsize=1)
def _shared_setup(plan: str, device: str, network: NetworkFactory | None) -> tuple[Setup, list[Step]]:
    """Sites in one process share one network in memory."""
    setup = Setup(Plan.from_json(plan), device, network)
    return setup, list_steps(setup)
