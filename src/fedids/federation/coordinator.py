"""The coordinator: it puts each step to the fleet, and advances the state by the total."""

import logging
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from fedids.data.site_data import derive_seed
from fedids.errors import FedidsError
from fedids.federation.checkpoint import Checkpoint, Record, pack_state
from fedids.federation.fleet import Fleet
from fedids.federation.messages import DONE, FINISH, OFFER, SUM, Task
from fedids.federation.step import State, Step, zeros
from fedids.models.neural.rounds import VELOCITY, TrainStep
from fedids.privacy.codec import check_layout
from fedids.privacy.collector import Collector, Outcome
from fedids.privacy.keys import Roster
from fedids.privacy.layout import Abstain
from fedids.privacy.messages import Refusal
from fedids.privacy.policy import Compute
from fedids.text import listed_with
from fedids.training.plan import Setup
from fedids.training.steps.sequence import list_steps

log = logging.getLogger(__name__)

_UNLUCKY = {Abstain.NOTHING_TO_ADD, Abstain.NOT_FINITE, Abstain.OUT_OF_RANGE}
"""Codes of sites that are there and would answer the same again."""
_UNWILLING = {Abstain.DECLINED, f"refused: {Refusal.MODE}", f"refused: {Refusal.KEY}"}
"""Codes of sites whose own settings or data rule the run out."""
_TOO_FEW, _REOPENED = f"refused: {Refusal.TOO_FEW}", f"refused: {Refusal.REOPENED}"


class Coordinator:
    """`wait(reason)` is called while a step cannot be taken: it returns when it is worth trying again, or raises."""

    def __init__(
        self,
        setup: Setup,
        fleet: Fleet,
        roster: Roster,
        minimum: int,
        wait: Callable[[str], None],
        compute: Compute = operator.call,
    ) -> None:
        self._setup, self._fleet, self._roster, self._minimum, self._wait = setup, fleet, roster, minimum, wait
        self._collector = Collector(setup.recipe.privacy, roster, setup.plan.run, minimum, compute)
        self._plan = setup.plan.to_json()
        self._totals_seen: dict[str, int] = {}
        self._warned: set[tuple[str, str]] = set()
        self._bytes: Counter[str] = Counter()
        self.steps = list_steps(setup)
        for step in self.steps:
            check_layout(step.layout(), len(roster.sites))

    def run(self, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        """Take the steps that are left, and yield the checkpoint after each."""
        for step in self.steps[checkpoint.step :]:
            checkpoint = self._offer_contracts(checkpoint)
            self._bytes.clear()
            outcome = self._collect(step, checkpoint)
            record = Record(step.name, outcome.contributors, outcome.left_out, self._bytes["to"], self._bytes["from"])
            history = replace(checkpoint.history, records=(*checkpoint.history.records, record))
            checkpoint = Checkpoint(history, self._advance(step, checkpoint, outcome))
            yield checkpoint

    def finish(self, checkpoint: Checkpoint, sites: Collection[str] | None = None) -> list[str]:
        """Hand the finished run to some sites, or to all that are present, and name those that took it."""
        self._totals_seen.clear()
        tasks = self._tasks(checkpoint)
        replies = self._call(FINISH, {name: task for name, task in tasks.items() if sites is None or name in sites})
        return sorted(name for name, reply in replies.items() if reply == DONE)

    def _offer_contracts(self, checkpoint: Checkpoint) -> Checkpoint:
        """Put the menu to each site that has not chosen yet."""
        menu, items = self._setup.plan.menu, dict(checkpoint.history.items)
        while menu:
            newcomers = [name for name in self._present() if name not in items]
            for name, reply in self._call(OFFER, dict.fromkeys(newcomers, Task(plan=self._plan).pack())).items():
                if reply:
                    items[name] = int(reply) if reply.isdigit() and len(reply) < 9 and int(reply) < len(menu) else None
            accepted = sum(item is not None for item in items.values())
            if accepted >= self._minimum:
                break
            shortfall = f"{accepted} of {len(items)} sites accept a contract, and the run needs {self._minimum}."
            if set(items) >= set(self._roster.sites):
                raise FedidsError(
                    f"{shortfall} Check the types, raise contracts.value or lower contracts.rows_per_unit."
                )
            self._wait(shortfall)
        return replace(checkpoint, history=replace(checkpoint.history, items=items))

    def _collect(self, step: Step, checkpoint: Checkpoint) -> Outcome:
        """Ask until there is a total, or until it is clear that the step must go without one."""
        while True:
            tasks = self._tasks(checkpoint)
            away = {name: "away" for name in self._members(checkpoint) if name not in tasks}
            if len(tasks) < self._minimum:
                self._wait(f"A total needs {self._minimum} sites, and has {len(tasks)} without {listed_with(away)}.")
                continue
            outcome = self._collector.collect(
                lambda requests: self._call(SUM, requests), checkpoint.step, step.layout(), tasks
            )
            self._note(outcome, step, checkpoint.step)
            absent = {name: code for name, code in outcome.left_out.items() if code not in _UNLUCKY}
            if outcome.contributors or not (absent or away) or self._may_skip(step, checkpoint, outcome, tasks):
                return outcome
            self._check_willing(checkpoint, absent, more_may_come=bool(away))
            if _REOPENED in absent.values() and away:
                self._wait(
                    f"The {step.name} step was opened before, and can be taken again only with the same sites. "
                    f"Bring back {listed_with(away)}, or stop the run and start a new one."
                )
            else:
                self._wait(f"The {step.name} step has no total without {listed_with(absent | away)}.")

    def _may_skip(self, step: Step, checkpoint: Checkpoint, outcome: Outcome, asked: Collection[str]) -> bool:
        """Whether a step that got no total is given up, although some sites were absent from it."""
        codes = Counter(outcome.left_out.get(name) for name in asked)
        offering = codes[None] + codes[_REOPENED]
        if offering:
            # Enough sites are left for the next round, and one round is no great loss.
            return isinstance(step, TrainStep) and offering + codes[Abstain.NOT_FINITE] >= self._minimum
        # Nobody here has anything to add. That is the nature of the step, unless those who had have gone.
        was_taken = any(record.contributors for record in checkpoint.history.records if record.step == step.name)
        return not was_taken and sum(codes[code] for code in _UNLUCKY) >= self._minimum

    def _check_willing(self, checkpoint: Checkpoint, absent: Mapping[str, str], *, more_may_come: bool) -> None:
        """A run that too many sites turn down from the start is not waited for."""
        final = _UNWILLING if more_may_come else {*_UNWILLING, _TOO_FEW}
        unwilling = {name: code for name, code in absent.items() if code in final}
        if unwilling and not checkpoint.step and len(self._members(checkpoint)) - len(unwilling) < self._minimum:
            raise FedidsError(
                f"A total needs {self._minimum} sites, and the run is turned down by {listed_with(unwilling)}. "
                "Each site's own log says why; only its operator can allow more."
            )

    def _note(self, outcome: Outcome, step: Step, number: int) -> None:
        """Remember which totals each site has seen, and name a site the first time it is left out for a reason."""
        self._totals_seen |= dict.fromkeys(outcome.contributors, number)
        for name, code in outcome.left_out.items():
            if code in _UNLUCKY or code == Abstain.BEHIND:
                self._totals_seen[name] = 0 if code == Abstain.BEHIND else number
            if code != Abstain.NOTHING_TO_ADD and (name, code) not in self._warned:
                self._warned.add((name, code))
                log.warning("%s is left out of step %d (%s): %s.", name, number + 1, step.name, code)

    def _advance(self, step: Step, checkpoint: Checkpoint, outcome: Outcome) -> State:
        state, own = checkpoint.state, self._setup.coordinator_data
        if self._setup.plan.blind:
            return {**state, f"sealed.{checkpoint.step}": np.frombuffer(outcome.sealed or b"", np.uint8)}
        total = outcome.total or zeros(step.layout())
        seed = derive_seed(self._setup.recipe.seed, "coordinator", checkpoint.step)
        if own and (share := step.contribute(state, own, seed)):
            total = {name: array + share[name] for name, array in total.items()}
        return step.advance(state, total)

    def _tasks(self, checkpoint: Checkpoint) -> dict[str, bytes]:
        @cache
        def task(first: int) -> bytes:
            if not self._setup.plan.blind:
                needed = {name: array for name, array in checkpoint.state.items() if name != VELOCITY}
                return Task(plan=self._plan, state=pack_state(needed)).pack()
            sealed = [checkpoint.state[f"sealed.{number}"].tobytes() for number in range(first, checkpoint.step)]
            return Task(plan=self._plan, first=first, sealed=sealed).pack()

        members = set(self._members(checkpoint))
        return {name: task(self._totals_seen.get(name, 0)) for name in self._present() if name in members}

    def _members(self, checkpoint: Checkpoint) -> list[str]:
        items = checkpoint.history.items
        return [name for name in self._roster.sites if not self._setup.plan.menu or items.get(name) is not None]

    def _present(self) -> list[str]:
        return sorted(set(self._fleet.sites()) & set(self._roster.sites))

    def _call(self, kind: bytes, bodies: Mapping[str, bytes]) -> dict[str, bytes]:
        """The replies that came in time."""
        request = cache(lambda body: kind + body)
        requests = {name: request(body) for name, body in bodies.items()}
        answers = self._fleet.call(requests, self._setup.recipe.deadline_s) if requests else {}
        replies = {name: reply for name, reply in answers.items() if isinstance(reply, bytes) and name in requests}
        self._bytes.update({"to": sum(map(len, requests.values())), "from": sum(map(len, replies.values()))})
        return replies
