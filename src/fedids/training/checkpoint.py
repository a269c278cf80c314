"""All that the coordinator must remember to go on with a run."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from fedids.contracts.enrolment import Choices
from fedids.contracts.ledger import ledger_of
from fedids.errors import FedidsError
from fedids.federation.coordinator import Record
from fedids.federation.messages import pack_arrays
from fedids.federation.step import State
from fedids.files import write_atomically
from fedids.models.family import FleetProfile, Round
from fedids.training.plan import Plan


@dataclass(frozen=True)
class History:
    """A run's plan and the record of each step so far.

    `inputs` is a hash of whatever else the run depends on; `items` are the contracts that sites chose.
    """

    plan: Plan
    inputs: str = ""
    items: Choices = field(default_factory=dict)
    records: tuple[Record, ...] = ()
    format: Literal[1] = 1


_HISTORY = TypeAdapter(History)


@dataclass(frozen=True)
class Checkpoint:
    """The state after the recorded steps. A blind coordinator's state is each step's sealed total, and nothing else."""

    history: History
    state: State = field(default_factory=State)

    @property
    def step(self) -> int:
        return len(self.history.records)

    def after(self, record: Record, state: State) -> "Checkpoint":
        return Checkpoint(replace(self.history, records=(*self.history.records, record)), state)

    def ledger(self) -> dict[str, Any]:
        """It is derived from the records, so a resumed run cannot count a round twice."""
        plan, profile = self.history.plan, self.state.get(FleetProfile)
        rounds = [record for record in self.history.records if record.step == Round.name]
        delivered = Counter(name for record in rounds for name in record.answered)
        counted = int(profile.site_rows.item()) if profile else None
        return ledger_of(plan.menu, plan.recipe.contracts, self.history.items, delivered, plan.recipe.rounds, counted)

    def save(self, path: Path) -> None:
        history = np.frombuffer(_HISTORY.dump_json(self.history), np.uint8)
        write_atomically(path, pack_arrays({**self.state.arrays, "history": history}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(path.read_bytes(), str(path))

    @classmethod
    def parse(cls, content: bytes, source: str) -> Self:
        try:
            arrays = safetensors.numpy.load(content)
            return cls(_HISTORY.validate_json(arrays.pop("history").tobytes()), State(arrays))
        except (SafetensorError, ValidationError, KeyError) as error:
            message = f"{source} is damaged or comes from a newer fedids. Upgrade, or start again with --overwrite."
            raise FedidsError(message) from error
