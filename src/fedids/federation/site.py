"""A site: it answers the coordinator with numbers to be added up, and with nothing else."""

import logging
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from fedids.data.site_data import SiteData
from fedids.errors import FedidsError
from fedids.federation.messages import DECLINE, DONE, FINISH, OFFER, SUM, Task, pack_arrays, split
from fedids.federation.step import Schedule, State
from fedids.privacy.keys import Roster, SiteKeys
from fedids.privacy.layout import Abstain, Arrays, Layout
from fedids.privacy.ledger import Ledger, Question, digest_of
from fedids.privacy.messages import Open
from fedids.privacy.noise import fewest_honest
from fedids.privacy.policy import Compute, Policy, Refusal, RefusedError, require
from fedids.privacy.responder import Responder

log = logging.getLogger(__name__)


@dataclass
class Participation:
    """A site's part in one run: its rows, unless it sits the run out, and its `answer` to an offer.

    `finish` is given the last state. Under Paillier the site has advanced its own `state` through `steps_done` steps.
    """

    schedule: Schedule
    data: SiteData | None
    finish: Callable[[State], None]
    answer: bytes = DECLINE
    state: State = field(default_factory=State)
    steps_done: int = 0

    @cached_property
    def rows_digest(self) -> str:
        return self.data.digest().hex() if self.data else ""


@dataclass
class Site:
    """Answers the coordinator's requests.

    `join` gives the site's part in a plan, or raises FedidsError to decline it.

    `journal` is where the site records which sums it has opened. Without a `ledger` it adds nothing to a run under
    differential privacy.
    """

    keys: SiteKeys
    roster: Roster
    policy: Policy
    journal: Path
    join: Callable[[str], Participation]
    compute: Compute = operator.call
    ledger: Ledger | None = None
    is_fatal: Callable[[Exception], bool] = lambda _: False
    _fatal_error: Exception | None = field(default=None, init=False, repr=False)
    _plan: str = field(default="", init=False, repr=False)
    _part: Participation | None = field(default=None, init=False, repr=False)
    _problem: str = field(default="", init=False, repr=False)

    def handle(self, request: bytes) -> bytes:
        """Answer a request. What goes wrong is never sent: it is logged here, or raised if it `is_fatal`."""
        reply = self._reply(request)
        if self._fatal_error:
            raise self._fatal_error
        return reply

    def _reply(self, request: bytes) -> bytes:
        kind, body = self.compute(split, request)
        try:
            if kind == SUM:
                return self._responder.respond(body, self._contribute)
            task = self.compute(Task.unpack, body)
            part = self._join(task.plan) if kind in (OFFER, FINISH) else None
            if kind == OFFER:
                return part.answer if part else DECLINE
            if part:
                self._responder.end_run()
            if part and part.data and (state := self._state(part, task, task.first + len(task.sealed))) is not None:
                part.finish(state)
                return DONE
        except Exception as error:
            self._log(error)
        return b""

    @cached_property
    def _responder(self) -> Responder:
        return Responder(self.keys, self.roster, self.policy, self.journal, self.compute, self._keep_if_fatal)

    def _contribute(self, request: Open) -> tuple[Layout, Arrays | Abstain] | Abstain:
        """Whatever may hang on both the state and the rows comes with a layout, so that the responder can hide it."""
        layout = None
        try:
            task = self.compute(Task.unpack, request.task)
            part = self._join(task.plan)
            if part is None or part.data is None or request.run != part.schedule.run:
                return Abstain.DECLINED
            require(request.mode == part.schedule.privacy, Refusal.MODE)
            require(request.step < len(part.schedule.steps), Refusal.MALFORMED)
            state = self._state(part, task, request.step)
            if state is None:
                return Abstain.BEHIND
            layout = part.schedule.steps[request.step].layout()
            arrays = self._share(part, part.data, request.step, state)
            return layout, Abstain.NOTHING_TO_ADD if arrays is None else arrays
        except RefusedError:
            raise
        except Exception as error:
            self._log(error)
            return Abstain.FAILED if layout is None else (layout, Abstain.FAILED)

    def _share(self, part: Participation, data: SiteData, number: int, state: State) -> Arrays | None:
        """Under differential privacy, its noise is sized by the site's own policy, and its ledger has the last word."""
        schedule, step = part.schedule, part.schedule.steps[number]
        contribute = partial(schedule.contribute, number, state, self.keys.name, data)
        if not (schedule.budget and step.is_needed(state)):
            return contribute()
        if not self.ledger:
            raise FedidsError("The run is under differential privacy, and this site keeps no ledger.")
        minimum = self.policy.fewest_participants(schedule.privacy, len(self.roster.signing))
        question = Question(
            run=schedule.run,
            plan=digest_of(schedule.plan.encode()),
            rows=part.rows_digest,
            step=number,
            state=digest_of(pack_arrays(step.sent(state).arrays)),
            honest=1 if schedule.privacy == "none" else fewest_honest(minimum),
        )
        return self.ledger.answer(question, schedule.budget, lambda: contribute(question.honest) or {})

    def _join(self, plan: str) -> Participation | None:
        """The site's part in a run, or None if it declines the plan."""
        if self._part is None or self._plan != plan:
            self._part = None  # the last run's rows need not be in memory beside this one's
            try:
                self._plan, self._part = plan, self.join(plan)
            except FedidsError as error:
                self._log(error)
        return self._part

    def _state(self, part: Participation, task: Task, number: int) -> State | None:
        """The state before step `number`, or None if the task lacks totals that this site has not seen."""
        # Under Paillier a site builds its own state. Under any other plan it decrypts nothing, or its answers
        # would show the coordinator what a Paillier run's totals hold.
        require((task.arrays is None) == (part.schedule.privacy == "paillier"), Refusal.MODE)
        if task.arrays is not None:
            return State(task.arrays)
        if part.steps_done > number:
            part.state, part.steps_done = State(), 0
        if task.first > part.steps_done:
            return None
        for sealed in task.sealed[part.steps_done - task.first :]:
            total = self._responder.unseal(sealed, part.schedule.steps[part.steps_done].layout()) if sealed else None
            part.state = part.schedule.advance(part.steps_done, part.state, total)
            part.steps_done += 1
        return part.state if part.steps_done == number else None

    def _keep_if_fatal(self, error: Exception) -> None:
        if self.is_fatal(error):
            self._fatal_error = error

    def _log(self, error: Exception) -> None:
        """What goes wrong once tends to go wrong in every step, and is said only the first time."""
        problem = repr(error)
        self._keep_if_fatal(error)
        if problem != self._problem and not self._fatal_error:
            log.warning("%s could not answer: %s", self.keys.name, error, exc_info=not isinstance(error, FedidsError))
        self._problem = problem
