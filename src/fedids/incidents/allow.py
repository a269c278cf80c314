"""Rules that keep known, harmless traffic out of incidents."""

import re
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

import polars as pl
from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fedids.detection.findings import Kind
from fedids.errors import FedidsError, validating
from fedids.files import read_toml
from fedids.traffic.addresses import Networks, in_networks
from fedids.traffic.records import Operation


def _listed(given: object) -> list[object]:
    return given if isinstance(given, list) else [given]


def _lowered(given: object) -> str:
    return str(given).lower()


def _port_ranges(given: object) -> list[tuple[int, int]]:
    ranges = []
    for text in map(str, _listed(given)):
        ends = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", text)
        if not ends or not (low := int(ends[1])) <= (high := int(ends[2] or low)) <= 0xFFFF:
            raise ValueError(f'{text} is neither a port nor a range such as "8000-8100"')
        ranges.append((low, high))
    return ranges


def _moment(given: object) -> object:
    """A day lasts to its end, and a time without a zone is UTC."""
    if isinstance(given, str):
        given = datetime.fromisoformat(given) if ":" in given else date.fromisoformat(given)
    if isinstance(given, datetime):
        return given if given.tzinfo else given.replace(tzinfo=UTC)
    if isinstance(given, date):
        return datetime.combine(given, time.min, UTC) + timedelta(days=1, microseconds=-1)
    raise ValueError("give a day such as 2026-03-01, or a time such as 2026-03-01T08:00:00Z")


_Some = Field(min_length=1)
_ADVICE = (
    "A rule takes a reason; any of source, destination, port, source_port, protocol, class, kind and operation; "
    "and perhaps expires."
)
_Ports = Annotated[tuple[tuple[int, int], ...], BeforeValidator(_port_ranges), _Some]


class AllowRule(BaseModel):
    """Silences the findings that meet all of its conditions. A condition that is a list takes any of its values."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    reason: Annotated[str, _Some]
    source: Annotated[Networks, _Some] = ()
    destination: Annotated[Networks, _Some] = ()
    port: _Ports = ()
    source_port: _Ports = ()
    kind: Annotated[tuple[Kind, ...], BeforeValidator(_listed), _Some] = ()
    operation: Annotated[tuple[Operation, ...], BeforeValidator(_listed), _Some] = ()
    protocol: Annotated[Literal["tcp", "udp", "icmp", "other"], BeforeValidator(_lowered)] | None = None
    classes: Annotated[tuple[str, ...], BeforeValidator(_listed), _Some] = Field((), alias="class")
    expires: Annotated[AwareDatetime, BeforeValidator(_moment)] | None = None

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        if not self.model_fields_set - {"reason", "expires"}:
            raise ValueError("a rule needs a condition, such as a source or a port, or it silences everything")
        return self

    def has_expired(self) -> bool:
        return self.expires is not None and datetime.now(UTC) > self.expires

    def matches(self, findings: pl.DataFrame) -> pl.Expr:
        tests = [pl.lit(in_networks(findings["src_ip"], self.source))] if self.source else []
        if self.destination:
            tests.append(pl.lit(in_networks(findings["dst_ip"], self.destination)))
        for column, ranges in (("dst_port", self.port), ("src_port", self.source_port)):
            if ranges:
                in_range = pl.any_horizontal(pl.col(column).is_between(*ends) for ends in ranges)
                tests += [in_range, pl.col("protocol").is_in(["tcp", "udp"])]
        tests += [pl.col(name).is_in(values) for name in ("kind", "operation") if (values := getattr(self, name))]
        if self.protocol:
            tests.append(pl.col("protocol") == self.protocol)
        if self.classes:
            tests.append(pl.col("class_name").str.to_lowercase().is_in([name.lower() for name in self.classes]))
        return pl.all_horizontal(tests)


def load_rules(path: Path, classes: list[str]) -> list[AllowRule]:
    """Read an `--allow` file, whose rules may name these classes."""
    content = read_toml(path)
    tables = content.pop("allow", [])
    if content or not isinstance(tables, list):
        raise FedidsError(f"{path} has {next(iter(content), '[allow]')} where each rule should begin with [[allow]].")
    rules = []
    for number, table in enumerate(tables, 1):
        with validating(f"Rule {number} in {path} is wrong", _ADVICE):
            rules.append(AllowRule.model_validate(table))
        if strange := {name.lower() for name in rules[-1].classes} - {name.lower() for name in classes}:
            raise FedidsError(f"Rule {number} in {path} names the class {min(strange)}. Use {', '.join(classes)}.")
    return rules


def allowed_by(rules: list[AllowRule], findings: pl.DataFrame) -> pl.Series:
    """For each finding, the reason of the first rule that silences it; else null."""
    reasons = [pl.when(rule.matches(findings)).then(pl.lit(rule.reason)) for rule in rules if not rule.has_expired()]
    return findings.with_columns(allowed=pl.coalesce(*reasons, pl.lit(None, pl.String)))["allowed"]
