"""The coordinator: it puts each step to the fleet, and advances the state by the total."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedids.errors import FedidsError
from fedids.federation.messages import DONE, FINISH, OFFER, SUM, Fleet, Task, pack_arrays
from fedids.federation.step import Schedule, State, Step
from fedids.privacy.codec import check_layout
from fedids.privacy.collector import Collector, Outcome
from fedids.privacy.keys import Roster
from fedids.privacy.layout import Abstain, Arrays
from fedids.privacy.policy import Compute, Refusal
from fedids.text import listed_with

log = logging.getLogger(__name__)

_ABSTAINING = {Abstain.NOTHING_TO_ADD, Abstain.NOT_FINITE, Abstain.OUT_OF_RANGE}
"""Codes of sites that are there and would answer the same again."""
_UNWILLING = {Abstain.DECLINED, f"refused: {Refusal.MODE}", f"refused: {Refusal.KEY}"}
"""Codes of sites whose own settings or data rule the run out."""
_TOO_FEW, _REOPENED = f"refused: {Refusal.TOO_FEW}", f"refused: {Refusal.REOPENED}"


@dataclass(frozen=True)
class Record:
    """Who took part in a step, the fixed code of each site that did not, and the bytes each way.

    A `skipped` step was not needed, and was put to nobody.
    """

    step: str
    contributors: tuple[str, ...]
    left_out: dict[str, str]
    bytes_to_sites: int = 0
    bytes_from_sites: int = 0
    skipped: bool = False

    @property
    def answered(self) -> set[str]:
        """The sites that contributed, or were there with nothing to add."""
        return {*self.contributors, *(name for name, code in self.left_out.items() if code == Abstain.NOTHING_TO_ADD)}

    def attendance(self) -> tuple[tuple[str, ...], dict[str, str]]:
        """For status lines: who was there for a total, whatever they had to add, and why the others were not."""
        absent = _absences(self.left_out)
        present = {*self.contributors, *self.left_out} - absent.keys() if self.contributors else ()
        return tuple(sorted(present)), absent


def _absences(left_out: Mapping[str, str]) -> dict[str, str]:
    """The codes that say nothing of a site's rows. Beside sites that abstain, "too few" marks those that do not."""
    telling = {*_ABSTAINING, _TOO_FEW} if _ABSTAINING & set(left_out.values()) else set()
    return {name: code for name, code in left_out.items() if code not in telling}


@dataclass(frozen=True)
class Snapshot:
    """A run between two steps, and the sites that it may ask. A blind coordinator's state is the sealed totals."""

    records: Sequence[Record]
    state: State
    members: Collection[str]


class Coordinator:
    """A total takes `minimum` sites.

    `wait(reason)` is called while a step cannot be taken: it returns when it is worth trying again, or raises.
    """

    def __init__(
        self,
        schedule: Schedule,
        fleet: Fleet,
        roster: Roster,
        minimum: int,
        wait: Callable[[str], None],
        compute: Compute,
    ) -> None:
        self._schedule, self._fleet, self._minimum, self._wait = schedule, fleet, minimum, wait
        self._collector = Collector(schedule.privacy, roster, schedule.run, minimum, compute)
        self._totals_seen: dict[str, int] = {}
        self._warned: set[tuple[str, str]] = set()
        self._bytes: Counter[str] = Counter()
        for step in schedule.steps:
            check_layout(step.layout(), len(roster.sites))

    def offer(self, sites: Collection[str]) -> dict[str, bytes]:
        """Put the plan to those of the sites that are present, and give their replies."""
        return self._call(OFFER, dict.fromkeys(self._present(sites), Task(plan=self._schedule.plan).pack()))

    def take_step(self, snapshot: Snapshot, own: Arrays | None) -> tuple[Record, State]:
        """The next step's record, and the state after it. `own` is added to the sites' total in the clear."""
        number = len(snapshot.records)
        step = self._schedule.steps[number]
        self._bytes.clear()
        outcome = self._collect(step, snapshot, has_own=own is not None)
        record = Record(step.name, outcome.contributors, outcome.left_out, self._bytes["to"], self._bytes["from"])
        if self._schedule.privacy == "paillier":
            sealed = np.frombuffer(outcome.sealed or b"", np.uint8)
            return record, State({**snapshot.state.arrays, f"sealed.{number}": sealed})
        return record, self._schedule.advance(number, snapshot.state, outcome.total, own)

    def finish(self, snapshot: Snapshot, sites: Collection[str]) -> list[str]:
        """Hand the finished run to those of the sites that are present, and name those that took it."""
        self._totals_seen.clear()
        replies = self._call(FINISH, {name: task for name, task in self._tasks(snapshot).items() if name in sites})
        return sorted(name for name, reply in replies.items() if reply == DONE)

    def _collect(self, step: Step, snapshot: Snapshot, *, has_own: bool) -> Outcome:
        """Ask until there is a total, or until it is clear that the step must go without one."""
        number = len(snapshot.records)
        while True:
            tasks = self._tasks(snapshot)
            away = {name: "away" for name in snapshot.members if name not in tasks}
            if len(tasks) < self._minimum:
                self._wait(f"A total needs {self._minimum} sites, and has {len(tasks)} without {listed_with(away)}.")
                continue
            outcome = self._collector.collect(lambda requests: self._call(SUM, requests), number, step.layout(), tasks)
            self._note(outcome, step, number)
            all_answered = not away and set(outcome.left_out.values()) <= _ABSTAINING
            if outcome.contributors or all_answered or self._may_skip(step, snapshot, outcome, tasks, has_own=has_own):
                return outcome
            absent = _absences(outcome.left_out)
            self._check_willing(snapshot, absent, more_may_come=bool(away))
            if _REOPENED in absent.values() and away:
                self._wait(
                    f"The {step.name} step was opened before, and can be taken again only with the same sites. "
                    f"Bring back {listed_with(away)}. A new run on the same rows would show a missing site's counts "
                    "by subtraction, so ask its operator first, or wait until the others have new traffic."
                )
            elif absent or away:
                self._wait(f"The {step.name} step has no total without {listed_with(away | absent)}.")
            else:
                self._wait(f"Too few sites have anything to add to the {step.name} step.")

    def _may_skip(
        self, step: Step, snapshot: Snapshot, outcome: Outcome, asked: Collection[str], *, has_own: bool
    ) -> bool:
        """Whether a step that got no total is given up, although some sites were absent from it."""
        codes = Counter(outcome.left_out.get(name) for name in asked)
        offering = codes[None] + codes[_REOPENED]
        if offering:
            return step.expendable and offering + codes[Abstain.NOT_FINITE] >= self._minimum
        # Nobody here has anything to add. That is the nature of the step, unless those who had have gone.
        was_taken = any(record.contributors for record in snapshot.records if record.step == step.name)
        if step.expendable and snapshot.records and self._schedule.privacy == "masked" and not has_own:
            # Masked sums do not say who had anything, so any site that the run began with may be the one it lacks.
            was_taken |= any(outcome.left_out.get(name) not in _ABSTAINING for name in snapshot.records[0].contributors)
        return not was_taken and sum(codes[code] for code in _ABSTAINING) >= self._minimum

    def _check_willing(self, snapshot: Snapshot, absent: Mapping[str, str], *, more_may_come: bool) -> None:
        """A run that too many sites turn down from the start is not waited for."""
        final = _UNWILLING if more_may_come else {*_UNWILLING, _TOO_FEW}
        unwilling = {name: code for name, code in absent.items() if code in final}
        if unwilling and not snapshot.records and len(snapshot.members) - len(unwilling) < self._minimum:
            raise FedidsError(
                f"A total needs {self._minimum} sites, and the run is turned down by {listed_with(unwilling)}. "
                "Each site's own log says why; only its operator can allow more."
            )

    def _note(self, outcome: Outcome, step: Step, number: int) -> None:
        """Remember which totals each site has seen, and name a site the first time it is left out for a reason."""
        self._totals_seen |= dict.fromkeys(outcome.contributors, number)
        for name, code in outcome.left_out.items():
            if code in _ABSTAINING or code == Abstain.BEHIND:
                self._totals_seen[name] = 0 if code == Abstain.BEHIND else number
            if code != Abstain.NOTHING_TO_ADD and (name, code) not in self._warned:
                self._warned.add((name, code))
                log.warning("%s is left out of step %d (%s): %s.", name, number + 1, step.name, code)

    def _tasks(self, snapshot: Snapshot) -> dict[str, bytes]:
        plan, arrays = self._schedule.plan, snapshot.state.arrays

        @cache
        def task(first: int) -> bytes:
            if self._schedule.privacy != "paillier":
                sent = self._schedule.sent(len(snapshot.records), snapshot.state)
                return Task(plan=plan, state=pack_arrays(sent.arrays)).pack()
            sealed = [bytes(arrays.get(f"sealed.{number}", b"")) for number in range(first, len(snapshot.records))]
            return Task(plan=plan, first=first, sealed=sealed).pack()

        return {name: task(self._totals_seen.get(name, 0)) for name in self._present(snapshot.members)}

    def _present(self, sites: Collection[str]) -> list[str]:
        return sorted(set(self._fleet.sites()) & set(sites))

    def _call(self, kind: bytes, bodies: Mapping[str, bytes]) -> dict[str, bytes]:
        """The replies that came in time."""
        request = cache(lambda body: kind + body)
        requests = {name: request(body) for name, body in bodies.items()}
        answers = self._fleet.call(requests, self._schedule.deadline_s) if requests else {}
        replies = {name: reply for name, reply in answers.items() if isinstance(reply, bytes) and name in requests}
        self._bytes.update({"to": sum(map(len, requests.values())), "from": sum(map(len, replies.values()))})
        return replies
