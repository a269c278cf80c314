"""What the admin asks of the server, and what the server knows about its runs."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator

from fedids.deploy.rows import unpack_rows
from fedids.errors import validating
from fedids.training.plan import Plan, Setup

RunId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal[1] = 1


class Order(_Message):
    """A run to start, the fewest sites that make a total, and the coordinator's own rows, packed."""

    plan: Plan
    minimum: int = Field(ge=1)
    rows: bytes | None = None

    @field_validator("plan")
    @classmethod
    def _check_run(cls, plan: Plan) -> Plan:
        """The run's id becomes a folder's name at the server."""
        TypeAdapter(RunId).validate_python(plan.run)
        return plan

    @classmethod
    def load(cls, path: Path) -> Self:
        with validating(f"{path} is damaged or comes from a newer fedids", "Use one version of fedids."):
            return cls.model_validate_json(path.read_bytes())

    def setup(self) -> Setup:
        return Setup(self.plan, coordinator_data=unpack_rows(self.rows) if self.rows else None)


class Request(_Message):
    """What the admin asks for. Only "start" brings an `order`."""

    verb: Literal["status", "start", "resume", "stop", "fetch"]
    run: RunId | None = None
    order: Order | None = None


class RunStatus(_Message):
    """How far a run has come.

    `note` says why the run waits or has failed; `taking_part` and `left_out` are of the last step taken.
    """

    run: RunId
    recipe: str
    privacy: str
    started: datetime
    paillier_key: bytes
    state: Literal["running", "finished", "stopped", "failed"] = "running"
    note: str = ""
    step: int = 0
    steps: int = 0
    step_name: str = "starting"
    taking_part: tuple[str, ...] = ()
    left_out: dict[str, str] = {}
    delivered: tuple[str, ...] = ()


class Reply(_Message):
    """The state of each site and the runs, oldest first; or why a request is refused."""

    refusal: str = ""
    sites: dict[str, Literal["ready", "working", "away"]] = {}
    runs: list[RunStatus] = []
    checkpoint: bytes = b""
