"""An incident, as it stands at the moment when it is reported."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from fedids.detection.findings import Kind
from fedids.incidents.gravity import Severity

Status = Literal["open", "updated", "closed"]


class Example(NamedTuple):
    """One flow of an incident, in the direction in which it was sent."""

    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: str


class Event(NamedTuple):
    """A line of an incident's timeline: when it first happened, and in how many flows, commands or claims."""

    time: datetime
    kind: Kind
    text: str
    records: int


@dataclass(frozen=True)
class Tally:
    """How many distinct values there were, and the commonest with their flows. Past a limit, `distinct` is a floor."""

    distinct: int
    is_exact: bool
    top: dict[str, int]

    def __str__(self) -> str:
        return f"{self.distinct:,}" if self.is_exact else f"over {self.distinct:,}"

    def named(self, noun: str) -> str:
        """The one value, or how many there are."""
        return next(iter(self.top)) if self.distinct == 1 else f"{self} {noun}s"


@dataclass(frozen=True)
class Incident:
    """What one `host` did or, in a flood, suffered. `kind`, `title` and `technique` are those of its gravest finding.

    So are `reasons` and `example`. `peers` are the hosts at the other end, and `ports` are destination ports such as
    "22/tcp". Times are the traffic's own, in UTC. `kinds` are those of all its findings, the gravest first, even
    where the timeline leaves one out.
    """

    id: str
    status: Status
    kind: Kind
    host: str
    severity: Severity
    reported: datetime
    first: datetime
    last: datetime
    flows: int
    packets: int
    ip_bytes: int
    peers: Tally
    ports: Tally
    classes: dict[str, int]
    score: float
    reasons: str
    example: Example
    model_sha256: str
    tcpdump_filter: str
    title: str
    timeline: tuple[Event, ...]
    technique: str | None
    site: str | None
    kinds: tuple[Kind, ...] = ()

    def __post_init__(self) -> None:
        if not self.kinds:  # It was stored before incidents had this field.
            kinds = dict.fromkeys((self.kind, *(event.kind for event in self.timeline)))
            object.__setattr__(self, "kinds", tuple(kinds))
