"""Feature sets: what a model sees of a record. A schema names its set, and a set that was released never changes.

A table's features are its own columns. Those of a flow are worked out here, and never hold an address or a source port.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from fedids.errors import FedidsError
from fedids.features.windows import COUNT_COLUMNS, Windows
from fedids.tables.schema import ATTACK, Column, Schema
from fedids.traffic.flows import PROTOCOLS, REPORT_EVERY_S, STATES, is_lasting, state
from fedids.traffic.services import SERVICES

_FLOWS, _LASTING = "flows", "lasting"
_PORT_RANGES = {"port-below-1024": 1024, "port-below-32768": 32768, "high-port": 65536}


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """A table's columns. Their units are unknown, so the smallest departure may matter, and its rows have no order.

    No number is scaled up as if it varied by less than `least_spread`. The novelty score adds `ridge` to every
    variance, so that a value never seen is far away but not infinitely, and takes one more logarithm if `squashed`,
    or the rarest benign values would use up the false alarms.

    Some numbers are `volumes`, which a cut-off minute lowers and the timing of polls blurs; they take `volume_ridge`.
    Distances are in units of `tolerance` standard deviations, and no threshold is below one unit.
    """

    is_traffic: bool = False
    least_spread: float = 0
    ridge: float = 1e-4
    squashed: bool = True
    volumes: tuple[str, ...] = ()
    volume_ridge: float = 0.1
    tolerance: float = 1

    def add(self, records: pl.DataFrame, windows: Windows) -> pl.DataFrame:
        """The records with their features."""
        return records


@dataclass(frozen=True, eq=False)
class FlowFeatures(FeatureSet):
    """Flows are counts: a few per cent more is noise, and a hundred times more must stand out, however they varied."""

    is_traffic: bool = True
    least_spread: float = 1
    ridge: float = 5e-3
    squashed: bool = False
    version: int = 1
    numbers: Mapping[str, pl.Expr] = field(default_factory=dict)
    lasting: pl.Expr | None = None
    """The rows that are judged as connections that stay open, with a state of their own."""

    @cached_property
    def schema(self) -> Schema:
        columns = (
            *(Column(name=name) for name in (*self.numbers, *COUNT_COLUMNS)),
            Column(name="protocol", kind="category", values=PROTOCOLS[:-1]),
            Column(name="state", kind="category", values=STATES if self.lasting is None else (*STATES, _LASTING)),
            Column(name="service", kind="category", values=(*self._services.values(), *_PORT_RANGES, "none")),
        )
        return Schema(name=_FLOWS, version=self.version, columns=columns, label="label", fallback=ATTACK)

    def add(self, records: pl.DataFrame, windows: Windows) -> pl.DataFrame:
        return windows.add(records, False if self.lasting is None else self.lasting).with_columns(**self._columns)

    def of_counted(self, flows: pl.DataFrame) -> pl.DataFrame:
        """The same for flows that have their counts already."""
        return flows.with_columns(lasting=False if self.lasting is None else self.lasting).with_columns(**self._columns)

    @cached_property
    def _columns(self) -> dict[str, pl.Expr]:
        # A port's number is no quantity: 22 is no closer to 23 than to 443.
        names: list[str] = []
        for name, end in _PORT_RANGES.items():
            names += [name] * (end - len(names))
        for port, name in self._services.items():
            names[port] = name
        has_ports = pl.col("protocol").is_in(["tcp", "udp"])
        return {
            **self.numbers,
            "state": pl.when("lasting").then(pl.lit(_LASTING)).otherwise(state()),
            "service": pl.when(has_ports).then(pl.lit(pl.Series(names)).gather("dst_port")).otherwise(pl.lit("none")),
        }

    @cached_property
    def _services(self) -> dict[int, str]:
        return {port: service.name for service in SERVICES if service.since <= self.version for port in service.ports}


# The meter reports a long connection minute by minute and a log reports it once, so both are put per minute.
_MINUTES = (pl.col("duration_s") / REPORT_EVERY_S).clip(lower_bound=1)
_NUMBERS_1 = {
    "active_s": pl.col("duration_s").clip(upper_bound=REPORT_EVERY_S),
    **{f"{side}_packets_per_minute": pl.col(f"{side}_packets") / _MINUTES for side in ("src", "dst")},
    **{
        f"{side}_packet_bytes": pl.col(f"{side}_ip_bytes") / pl.col(f"{side}_packets").clip(lower_bound=1)
        for side in ("src", "dst")
    },
    # Devices talk to dozens of hosts but ping one or two, and a count for all protocols would hide a small sweep.
    "src_other_icmp_peers_1m": (pl.col("protocol") == "icmp") * (pl.col("src_peers_1m") - 1).clip(lower_bound=0),
}


def _volume(column: str, quiet: int) -> pl.Expr:
    """Below `quiet` a minute, a capture's row holds a poll or two, which says nothing of a connection's rate."""
    return (pl.col(column) / _MINUTES).clip(lower_bound=quiet * pl.col("lasting").cast(pl.Float64))


# Bytes, not their mean for a packet: the last part of a minute then has less of everything, whatever packets it holds.
_VOLUMES = {
    f"{side}_{name}_per_minute": _volume(f"{side}_{column}", quiet)
    for name, column, quiet in (("packets", "packets", 20), ("bytes", "ip_bytes", 2000))
    for side in ("src", "dst")
}
_NUMBERS_2 = {
    "active_s": pl.when("lasting").then(REPORT_EVERY_S).otherwise(_NUMBERS_1["active_s"]),
    **_VOLUMES,
    "src_other_icmp_peers_1m": _NUMBERS_1["src_other_icmp_peers_1m"],
}

TABLE_FEATURES = FeatureSet()
FLOW_FEATURES = FlowFeatures(version=2, numbers=_NUMBERS_2, lasting=is_lasting(), volumes=tuple(_VOLUMES), tolerance=3)
"""The version that a new run takes."""
_VERSIONS = {features.version: features for features in (FlowFeatures(numbers=_NUMBERS_1), FLOW_FEATURES)}


def feature_set(schema: Schema) -> FeatureSet:
    """Fails for flow features that came with a later fedids."""
    if schema.name != _FLOWS:
        return TABLE_FEATURES
    if schema.version not in _VERSIONS:
        raise FedidsError(f"Version {schema.version} of the flow features is unknown to this fedids. Upgrade it.")
    return _VERSIONS[schema.version]


def flow_features(schema: Schema | None) -> FlowFeatures:
    """The features to give any flows that a run reads: those that its schema names, or else the newest."""
    named = feature_set(schema) if schema else None
    return named if isinstance(named, FlowFeatures) else FLOW_FEATURES


def check_kind(schema: Schema, source: str, *, is_traffic: bool) -> None:
    """Fail unless the schema's features can be made from such an input."""
    if is_traffic == feature_set(schema).is_traffic:
        return
    if is_traffic:
        raise FedidsError(
            f"{source} holds traffic (schema '{_FLOWS}'), but the model reads a table (schema '{schema.name}'). "
            "Give it such a table, or train a model on traffic."
        )
    raise FedidsError(
        f"{source} is a table or some other file, not traffic (schema '{_FLOWS}'). "
        "Give a capture, a Zeek conn log, an EVE log or NetFlow, or flows as `fedids.read` returns them."
    )
