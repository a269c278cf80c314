"""What a site's own operator decides. Nothing that the server sends can change it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from fedids.data.class_files import ClassFiles
from fedids.data.known import KNOWN
from fedids.deploy.columns import pinned_schemas
from fedids.deploy.limits import Limits
from fedids.detection.calibration import Flagged
from fedids.errors import FedidsError, validating
from fedids.features.sets import FLOW_FEATURES
from fedids.privacy.policy import Mode, Policy
from fedids.tables.schema import Schema


@dataclass(frozen=True)
class Settings:
    """A site's options, checked and ready for use.

    `out` is the folder for the site's models, runs and site file. Each model is calibrated on `calibrate`.

    If there are `schemas`, a run must have one of them. With an `epsilon`, all runs must stay within it together.
    """

    data: Path
    out: Path
    policy: Policy = field(default_factory=Policy)
    limits: Limits = field(default_factory=Limits)
    exclude: Path | None = None
    willingness: float | None = None
    calibrate: Path | None = None
    flagged: Flagged | None = None
    device: str = "cpu"
    schemas: tuple[Schema, ...] = ()
    epsilon: float | None = None
    label_from_names: bool = False

    def source(self, schema: Schema) -> Path | ClassFiles:
        """What the site reads for a run of this schema."""
        if self.label_from_names:
            return ClassFiles.of_one(self.data, schema.label or "label")
        return self.data


class KitOptions(BaseModel, frozen=True, extra="forbid"):
    """Where a party's kit is."""

    kit: Path

    def resolved(self, folder: Path) -> Self:
        """The same options, in which no path depends on the working folder. Relative ones start from `folder`."""
        return self.model_copy(update={name: folder / value for name, value in self if isinstance(value, Path)})


class SiteOptions(KitOptions, frozen=True):
    """The options of `fedids fleet site`, as they were given."""

    data: Path
    out: Path | None = None
    exclude: Path | None = None
    label_from_names: bool = False
    allow: tuple[str, ...] = ()
    require: Literal["paillier"] | None = None
    min_sites: int | None = Field(default=None, ge=1)
    schema_source: str | None = Field(default=None, alias="schema")
    epsilon: float | None = None
    limit: dict[str, Any] = {}
    willingness: float | None = None
    calibrate: Path | None = None
    flagged: Flagged | None = None
    device: Literal["cpu", "cuda"] = "cpu"

    def resolved(self, folder: Path) -> Self:
        source = self.schema_source
        if source is not None and source not in (*KNOWN, FLOW_FEATURES.schema.name):
            source = str(folder / source)
        return super().resolved(folder).model_copy(update={"schema_source": source})

    def settings(self) -> Settings:
        if not 0 <= (self.willingness or 0) < math.inf:
            raise FedidsError(f"The willingness is {self.willingness}. Give a number from 0 up.")
        return Settings(
            data=self.data,
            out=self.out or self.kit,
            policy=policy_of(self.allow, self.min_sites, self.require),
            limits=Limits.of(self.limit),
            exclude=self.exclude,
            willingness=self.willingness,
            calibrate=self.calibrate,
            flagged=self.flagged,
            device=self.device,
            schemas=() if self.schema_source is None else pinned_schemas(self.schema_source),
            epsilon=self.epsilon,
            label_from_names=self.label_from_names,
        )


def policy_of(allowed: Sequence[str], minimum: int | None, required: Mode | None = None) -> Policy:
    if required and allowed:
        raise FedidsError(f"--require {required} rules out every other mode. Leave --allow out.")
    modes = [required or "masked", *(mode.strip() for some in allowed for mode in some.split(","))]
    with validating(f"--allow takes paillier or none, not {', '.join(modes[1:])}"):
        return Policy.model_validate({"modes": modes, "min_contributors": minimum})
