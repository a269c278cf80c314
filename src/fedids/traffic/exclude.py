"""Hosts and periods to keep out of training and calibration."""

from pathlib import Path
from typing import Self

import polars as pl
from pydantic import AwareDatetime, BaseModel, ConfigDict, model_validator

from fedids.errors import validating
from fedids.files import read_toml
from fedids.traffic.addresses import Networks, in_networks
from fedids.traffic.records import Records

_ADVICE = (
    'It takes hosts = ["192.0.2.7", "198.51.100.0/24"] and [[periods]] with a start and an end '
    "such as 2026-03-01T08:00:00Z."
)


class Period(BaseModel):
    """A stretch of time, for all hosts or only for some."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    start: AwareDatetime
    end: AwareDatetime
    hosts: Networks = ()
    reason: str = ""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end <= self.start:
            raise ValueError("end must come after start")
        return self

    def covers(self, flows: pl.DataFrame) -> pl.Series:
        start, end = flows["start"], flows["start"] + flows["duration_s"]
        overlaps = (start <= self.end.timestamp()) & (end >= self.start.timestamp())
        return overlaps & _involves(flows, self.hosts) if self.hosts else overlaps


class Exclusions(BaseModel):
    """The content of an `--exclude` file. With no arguments it excludes nothing."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    hosts: Networks = ()
    periods: tuple[Period, ...] = ()

    @classmethod
    def load(cls, path: Path) -> Self:
        with validating(f"{path} is not a list of exclusions", _ADVICE):
            return cls.model_validate(read_toml(path))

    def keep(self, flows: pl.DataFrame) -> pl.Series:
        """True for each flow that neither involves an excluded host nor overlaps an excluded period."""
        excluded = _involves(flows, self.hosts)
        for period in self.periods:
            excluded |= period.covers(flows)
        return ~excluded

    def apply(self, records: Records) -> Records:
        """The same for records of every kind."""

        def kept(table: pl.DataFrame) -> pl.DataFrame:
            ends = {"src_ip": "ip", "dst_ip": "ip"} if "ip" in table else {}
            return table.filter(
                self.keep(table if "start" in table else table.with_columns(start="time", duration_s=0, **ends))
            )

        return records.map(kept)


def _involves(flows: pl.DataFrame, hosts: Networks) -> pl.Series:
    return in_networks(flows["src_ip"], hosts) | in_networks(flows["dst_ip"], hosts)
