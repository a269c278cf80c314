"""What the admin asks of the server, and what the server knows about its runs."""

import json
from dataclasses import fields
from datetime import datetime
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from fedids.data.site_data import Part, SiteData
from fedids.features.rows import Rows
from fedids.federation.messages import pack_arrays
from fedids.training.plan import Plan

RunId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_ARRAYS = [array.name for array in fields(Rows)]
_STORED_PARTS: dict[Part, str] = {"training": "fit", "validation": "held", "test": "test"}


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal[1] = 1


class Order(_Message):
    """A run to start, the fewest sites that make a total, and the coordinator's own rows, packed."""

    plan: Plan
    minimum: int = Field(ge=1)
    rows: bytes | None = None


class Request(_Message):
    verb: Literal["status", "start", "resume", "stop", "fetch"]
    run: RunId | None = None
    order: Order | None = None


class RunStatus(_Message):
    """`note` says why the run waits or has failed; `taking_part` and `left_out` are of the last step taken."""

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


def pack_rows(data: SiteData) -> bytes:
    """A party's rows are stored like this, so that a restart cannot change what a run learns from."""
    parts = {stored: getattr(data, part) for part, stored in _STORED_PARTS.items()}
    arrays = {f"{part}.{name}": getattr(rows, name) for part, rows in parts.items() for name in _ARRAYS}
    if data.behaviours is not None:
        arrays["behaviours"] = np.frombuffer(json.dumps(sorted(data.behaviours)).encode(), np.uint8)
    return pack_arrays(arrays)


def unpack_rows(content: bytes) -> SiteData:
    arrays = safetensors.numpy.load(content)
    parts = (Rows(*(arrays[f"{part}.{name}"] for name in _ARRAYS)) for part in _STORED_PARTS.values())
    behaviours = frozenset(json.loads(arrays["behaviours"].tobytes())) if "behaviours" in arrays else None
    return SiteData(*parts, behaviours=behaviours)
