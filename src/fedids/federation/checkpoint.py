"""All that the coordinator must remember to go on with a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from fedids.errors import FedidsError
from fedids.federation.step import State
from fedids.files import write_atomically
from fedids.training.plan import Plan


@dataclass(frozen=True)
class Record:
    """Who took part in a step, the fixed code of each site that did not, and the bytes each way."""

    step: str
    contributors: tuple[str, ...]
    left_out: dict[str, str]
    bytes_to_sites: int
    bytes_from_sites: int


@dataclass(frozen=True)
class History:
    """`inputs` is a hash of whatever else the run depends on; `items` are the contracts that sites chose."""

    plan: Plan
    inputs: str = ""
    items: dict[str, int | None] = field(default_factory=dict)
    records: tuple[Record, ...] = ()
    format: Literal[1] = 1


_HISTORY = TypeAdapter(History)


@dataclass(frozen=True)
class Checkpoint:
    """The state after the recorded steps. A blind coordinator's state is each step's sealed total, and nothing else."""

    history: History
    state: State = field(default_factory=dict)

    @property
    def step(self) -> int:
        return len(self.history.records)

    def save(self, path: Path) -> None:
        history = np.frombuffer(_HISTORY.dump_json(self.history), np.uint8)
        write_atomically(path, pack_state({**self.state, "history": history}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(path.read_bytes(), str(path))

    @classmethod
    def parse(cls, content: bytes, source: str) -> Self:
        try:
            state = safetensors.numpy.load(content)
            return cls(_HISTORY.validate_json(state.pop("history").tobytes()), state)
        except (SafetensorError, ValidationError, KeyError) as error:
            message = f"{source} is damaged or comes from a newer fedids. Upgrade, or start again with --overwrite."
            raise FedidsError(message) from error


def pack_state(state: State) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in state.items()})
