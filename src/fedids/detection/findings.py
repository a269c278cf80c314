"""A finding: what a detector has against one host. It is data, and nothing parses its text."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import polars as pl

Kind = Literal[
    "silence",
    "anomaly",
    "new-conversation",
    "internet",
    "new-device",
    "rate",
    "sweep",
    "scan",
    "upload",
    "beacon",
    "arp-flood",
    "command",
    "flood",
    "spoofing",
]
"""Among findings of one severity, a later kind is the graver."""
MODEL_KINDS = ("scan", "anomaly", "flood")
"""These rest on a model's flags, and the others on a site's habits."""

MANY = 10
"""This many ports, hosts or sources are more than a device's ordinary business."""


class Finding(NamedTuple):
    """One detector's evidence against one host.

    `subject` is the host to go and look at. `row` is its place among the flows of its batch.
    """

    row: float | None
    time: float
    kind: Kind
    subject: str
    peer: str

    # The record behind it: a flow in the direction in which it was sent, or what the record has of one.
    start: float
    end: float
    src_ip: str
    dst_ip: str
    src_port: int = 0
    dst_port: int = 0
    protocol: str = "other"
    packets: int = 0
    ip_bytes: int = 0
    records: int = 1

    # Its weight.
    is_strong: bool = True
    """It opens an incident by itself."""
    is_change: bool = False
    """It looks harmless, and is only listed for review."""
    is_allowed: bool = False
    strength: float = 0.0
    """How many times a flag's odds count."""
    repeats: int = 1
    """How many flows this one stands for."""

    # The evidence of a site's habits. `detail` is which of its kind's rules was met.
    detail: str = ""
    service: str = ""
    function: int = -1
    operation: str = ""
    mac: str = ""
    amount: float = 0.0
    usual: float = 0.0

    # The evidence of a model.
    class_name: str = ""
    score: float = 0.0
    reasons: str = ""
    dst_flows_1m: int = 0
    is_answer: bool = False
    is_heavy: bool = False
    """Its source has sent enough to swell the destination's counts."""
    is_forceful: bool = False
    """It failed or is one of many repeats, as a flood's flows are."""
    blames_destination: bool = False
    """It was flagged chiefly for the destination's counts."""


_TYPES = {float: pl.Float64, float | None: pl.Float64, int: pl.Int64, bool: pl.Boolean}
FINDING_COLUMNS = pl.Schema({name: _TYPES.get(kind, pl.String) for name, kind in Finding.__annotations__.items()})
NO_FINDINGS = FINDING_COLUMNS.to_frame()
_OBJECTS_AT_ONCE = 2048
_ENDS = ("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "records")


def findings(records: pl.DataFrame, kind: Kind, **fields: Any) -> pl.DataFrame:
    """A finding against the source of each flow or other record. `fields` are expressions, or names of columns."""
    if records.is_empty():
        return NO_FINDINGS
    given: dict[str, Any] = {name: pl.lit(value) for name, value in Finding._field_defaults.items()}
    given |= {name: name for name in _ENDS if name in records}
    given |= {"row": None, "time": "time", "start": "time", "end": "time", "subject": "src_ip", "peer": "dst_ip"}
    if "duration_s" in records:
        given |= {
            "row": "row",
            "start": "start",
            "end": pl.col("start") + pl.col("duration_s"),
            "packets": pl.col("src_packets") + pl.col("dst_packets"),
            "ip_bytes": pl.col("src_ip_bytes") + pl.col("dst_ip_bytes"),
        }
    return records.select(**given | fields, kind=pl.lit(kind)).select(Finding._fields).cast(FINDING_COLUMNS)


def as_frame(found: list[Finding]) -> pl.DataFrame:
    return pl.DataFrame(list(zip(*found, strict=True)), FINDING_COLUMNS, orient="col") if found else NO_FINDINGS


def each(findings: pl.DataFrame) -> Iterator[Finding]:
    """A few at a time, since a finding takes ten times the room as an object that it takes in a frame."""
    parts = (zip(*map(pl.Series.to_list, part), strict=True) for part in findings.iter_slices(_OBJECTS_AT_ONCE))
    return map(partial(tuple.__new__, Finding), chain.from_iterable(parts))
