"""A site's ledger of the runs under differential privacy that it has answered, and of what each cost."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from fedids.errors import FedidsError, validating
from fedids.files import write_atomically
from fedids.privacy.layout import Arrays
from fedids.privacy.noise import DELTA, LEAST_EPSILON, MOST_EPSILON, Budget, epsilon_of, rho_of
from fedids.privacy.policy import Refusal, require

LEDGER_FILE = "privacy-ledger.json"


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Question(BaseModel, frozen=True):
    """A step of a run, with SHA-256s in hex of all that its answer depends on. The noise is for `honest` sites."""

    run: str
    plan: str
    rows: str
    step: int
    state: str
    honest: int


class Entry(BaseModel, frozen=True):
    """A run's whole cost, which is charged before its first answer, and the `last` question that it asked."""

    started: datetime
    epsilon: float
    delta: float
    rho: float = Field(gt=0, allow_inf_nan=False)
    last: Question
    answer: dict[str, tuple[tuple[int, ...], list[float]]]


class Entries(BaseModel, frozen=True):
    """The ledger's file."""

    format: Literal[1] = 1
    runs: list[Entry]


@dataclass(frozen=True)
class Ledger:
    """All runs together stay within the ε of `bound`, at the δ of `DELTA`."""

    path: Path
    bound: float | None = None

    def __post_init__(self) -> None:
        if self.bound is not None and not LEAST_EPSILON <= self.bound <= MOST_EPSILON:
            raise FedidsError(f"--epsilon is {self.bound:g}. Give a number from {LEAST_EPSILON} to {MOST_EPSILON}.")

    def runs(self) -> list[Entry]:
        if not self.path.exists():
            return []
        with validating(f"{self.path} is damaged or comes from a newer fedids", "Restore it, or upgrade."):
            return Entries.model_validate_json(self.path.read_bytes()).runs

    def spent(self) -> float:
        """The ε of all runs together."""
        return epsilon_of(sum(entry.rho for entry in runs)) if (runs := self.runs()) else 0.0

    def check(self, plan: str, epsilon: float | None, delta: float) -> None:
        """Fails for a run that is new and would pass the bound, as any without noise would."""
        if self.bound and not epsilon:
            raise FedidsError("This site requires differential privacy, and the run was started without --epsilon.")
        if epsilon and not any(entry.last.plan == digest_of(plan.encode()) for entry in self.runs()):
            self._check_room(rho_of(epsilon, delta))

    def answer(self, question: Question, budget: Budget, draw: Callable[[], Arrays]) -> Arrays:
        """Each step is drawn once, and is on disk before it is sent, so that answers cannot be averaged.

        The last one is repeated for the same question. A run on other rows, or with another plan, is charged anew.
        """
        runs = self.runs()
        same = (entry for entry in runs if (entry.last.plan, entry.last.rows) == (question.plan, question.rows))
        if not (before := next(same, None)):
            self._check_room(budget.rho)
        elif question.step <= (last := before.last).step:
            is_same = (question.step, question.state) == (last.step, last.state) and question.honest >= last.honest
            require(is_same, Refusal.REOPENED)
            return {name: np.reshape(values, shape) for name, (shape, values) in before.answer.items()}
        arrays = draw()
        entry = Entry(
            started=before.started if before else datetime.now(UTC),
            epsilon=budget.epsilon,
            delta=budget.delta,
            rho=budget.rho,
            last=question,
            answer={name: (array.shape, array.ravel().tolist()) for name, array in arrays.items()},
        )
        entries = Entries(runs=[*(other for other in runs if other is not before), entry])
        write_atomically(self.path, entries.model_dump_json().encode(), secret=True)
        return arrays

    def _check_room(self, cost: float) -> None:
        rho = sum(entry.rho for entry in self.runs()) + cost
        if self.bound and rho > rho_of(self.bound):
            raise FedidsError(
                f"The run would bring this site's ε from {self.spent():.3g} to {epsilon_of(rho):.3g} (δ = {DELTA:g}), "
                f"and its bound is {self.bound:g}. To take part, start it with a higher --epsilon."
            )
