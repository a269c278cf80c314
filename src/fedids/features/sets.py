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
from fedids.traffic.flows import PROTOCOLS, REPORT_EVERY_S, STATES, state
from fedids.traffic.services import SERVICES

_FLOWS = "flows"
_PORT_RANGES = {"port-below-1024": 1024, "port-below-32768": 32768, "high-port": 65536}


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """A table's columns. Their units are unknown, so the smallest departure may matter, and its rows have no order.

    No number is scaled up as if it varied by less than `least_spread`. The novelty score adds `ridge` to every
    variance, so that a value never seen is far away but not infinitely, and takes one more logarithm if `squashed`,
    or the rarest benign values would use up the false alarms.
    """

    is_traffic: bool = False
    least_spread: float = 0
    ridge: float = 1e-4
    squashed: bool = True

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

    @cached_property
    def schema(self) -> Schema:
        columns = (
            *(Column(name=name) for name in (*self.numbers, *COUNT_COLUMNS)),
            Column(name="protocol", kind="category", values=PROTOCOLS[:-1]),
            Column(name="state", kind="category", values=STATES),
            Column(name="service", kind="category", values=(*self._services.values(), *_PORT_RANGES, "none")),
        )
        return Schema(name=_FLOWS, version=self.version, columns=columns, label="label", fallback=ATTACK)

    def add(self, records: pl.DataFrame, windows: Windows) -> pl.DataFrame:
        # A port's number is no quantity: 22 is no closer to 23 than to 443.
        port = pl.col("dst_port")
        service = pl.coalesce(
            pl.when(~pl.col("protocol").is_in(["tcp", "udp"])).then(pl.lit("none")),
            port.replace_strict(self._services, default=None),
            *(pl.when(port < end).then(pl.lit(name)) for name, end in _PORT_RANGES.items()),
        )
        return windows.add(records).with_columns(**self.numbers, state=state(), service=service)

    @cached_property
    def _services(self) -> dict[int, str]:
        return {port: service.name for service in SERVICES if service.since <= self.version for port in service.ports}


# The meter reports a long connection minute by minute and a log reports it once, so both are put per minute.
_MINUTES = (pl.col("duration_s") / REPORT_EVERY_S).clip(lower_bound=1)
_NUMBERS = {
    "active_s": pl.col("duration_s").clip(upper_bound=REPORT_EVERY_S),
    **{f"{side}_packets_per_minute": pl.col(f"{side}_packets") / _MINUTES for side in ("src", "dst")},
    **{
        f"{side}_packet_bytes": pl.col(f"{side}_ip_bytes") / pl.col(f"{side}_packets").clip(lower_bound=1)
        for side in ("src", "dst")
    },
    # Devices talk to dozens of hosts but ping one or two, and a count for all protocols would hide a small sweep.
    "src_other_icmp_peers_1m": (pl.col("protocol") == "icmp") * (pl.col("src_peers_1m") - 1).clip(lower_bound=0),
}

TABLE_FEATURES = FeatureSet()
FLOW_FEATURES = FlowFeatures(numbers=_NUMBERS)
"""The version that a new run takes."""
_VERSIONS = {features.version: features for features in (FLOW_FEATURES,)}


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
        "Give a capture, a Zeek conn log or an EVE log, or flows as `fedids.read` returns them."
    )
