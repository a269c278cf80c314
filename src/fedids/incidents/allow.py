"""Rules that keep known, harmless traffic out of incidents."""

import re
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

import polars as pl
from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fedids.errors import FedidsError, validating
from fedids.files import read_toml
from fedids.tables.schema import ATTACK
from fedids.traffic.addresses import Networks, in_networks
from fedids.traffic.flows import as_sent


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
_ADVICE = "A rule takes a reason; any of source, destination, port, protocol and class; and perhaps expires."


class AllowRule(BaseModel):
    """Silences the flows that meet all of its conditions. A condition that is a list takes any of its values."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    reason: Annotated[str, _Some]
    source: Annotated[Networks, _Some] = ()
    destination: Annotated[Networks, _Some] = ()
    port: Annotated[tuple[tuple[int, int], ...], BeforeValidator(_port_ranges), _Some] = ()
    protocol: Annotated[Literal["tcp", "udp", "icmp", "other"], BeforeValidator(_lowered)] | None = None
    classes: Annotated[tuple[str, ...], BeforeValidator(_listed), _Some] = Field((), alias="class")
    expires: Annotated[AwareDatetime, BeforeValidator(_moment)] | None = None

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        if not (self.source or self.destination or self.port or self.protocol or self.classes):
            raise ValueError("a rule needs a source, destination, port, protocol or class, or it silences everything")
        return self

    def has_expired(self) -> bool:
        return self.expires is not None and datetime.now(UTC) > self.expires

    def matches(self, flows: pl.DataFrame) -> pl.Expr:
        tests = [pl.lit(in_networks(flows["src_ip"], self.source))] if self.source else []
        if self.destination:
            tests.append(pl.lit(in_networks(flows["dst_ip"], self.destination)))
        if self.port:
            in_range = pl.any_horizontal(pl.col("dst_port").is_between(*ends) for ends in self.port)
            tests += [in_range, pl.col("protocol").is_in(["tcp", "udp"])]
        if self.protocol:
            tests.append(pl.col("protocol") == self.protocol)
        if self.classes:
            tests.append(pl.col("class").str.to_lowercase().is_in([name.lower() for name in self.classes]))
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


def allowed_by(rules: list[AllowRule], scored: pl.DataFrame) -> pl.Series:
    """For each flagged flow, the reason of the first rule that silences it; else null."""
    flows, is_flagged = as_sent(scored) if rules else scored, pl.col("verdict") == ATTACK
    reasons = [
        pl.when(is_flagged & rule.matches(flows)).then(pl.lit(rule.reason)) for rule in rules if not rule.has_expired()
    ]
    return flows.with_columns(allowed=pl.coalesce(*reasons, pl.lit(None, pl.String)))["allowed"]
