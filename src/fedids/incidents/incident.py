"""An incident, as it stands at the moment when it is reported."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from fedids.detection.findings import Kind

Severity = Literal["high", "medium", "low"]


class Example(NamedTuple):
    """One flow of an incident, in the direction in which it was sent."""

    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: str


@dataclass(frozen=True)
class Tally:
    """How many distinct values there were, and the commonest with their flows. Past a limit, `distinct` is a floor."""

    distinct: int
    is_exact: bool
    top: dict[str, int]

    def __str__(self) -> str:
        return f"{self.distinct:,}" if self.is_exact else f"over {self.distinct:,}"


@dataclass(frozen=True)
class Incident:
    """Flagged flows of one kind and one `host`: a flood's victim, or else their source.

    `peers` are the hosts at the other end, and `ports` are destination ports such as "22/tcp". `score`, `reasons` and
    `example` are those of the most suspicious flow. Times are the traffic's own, in UTC.
    """

    id: str
    status: Literal["open", "closed"]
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

    @property
    def title(self) -> str:
        if self.kind == "flood":
            return f"Flood on {self.host} from {_named(self.peers, 'source')}"
        if self.kind == "scan":
            return f"Scan by {self.host} of {_named(self.ports, 'port')} on {_named(self.peers, 'host')}"
        return f"Unusual traffic from {self.host} to {_named(self.peers, 'host')}"


def _named(tally: Tally, noun: str) -> str:
    """The one value, or how many there are."""
    return next(iter(tally.top)) if tally.distinct == 1 else f"{tally} {noun}s"
