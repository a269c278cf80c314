"""What is kept of the findings behind an incident: their patterns, and samples of their flows and commands."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from fedids.detection.detectors.observed import Observed
from fedids.detection.findings import MODEL_KINDS
from fedids.features.windows import WINDOWS_S
from fedids.site.conversations import service_of
from fedids.site.networks import INTERNET, LOCAL, PRIVATE
from fedids.site.patterns import AMOUNTS, PATTERN_COLUMNS, command_detail, is_outside, subnet, zone_of
from fedids.site.rates import MEASURES
from fedids.site.tables import JUDGED_FLOW_COLUMNS
from fedids.tables.cells import by_spelling
from fedids.traffic.records import COMMAND_COLUMNS

CONVERSATION_KINDS = ("new-device", "new-conversation", "internet")
WHOSE = pl.Schema({"host": pl.String, "kind": pl.String, "began": pl.Float64})
"""Against whom a finding was, and when its record began. That tells which incident it is part of."""

_PROBE_PACKETS = 7
"""A handshake, a banner and a reset. More than that is a session."""
_TIME_SERVICE = "udp/123"
_KIND, _FAMILY = pl.col("kind"), pl.col("family")
_IS_FLOW = pl.col("row") % 1 == 0


@dataclass(frozen=True)
class Judged:
    """A batch's scored `flows`, what its site's detectors `observed`, and the `devices` at addresses that moved."""

    flows: pl.DataFrame
    observed: Observed | None = None
    devices: Mapping[str, str] = field(default_factory=dict)

    def patterns(self, findings: pl.DataFrame) -> pl.DataFrame:
        """A pattern for each finding, as narrow as it can be."""
        is_inbound = self._is_outside(findings, "src_ip", "client_zone")
        is_outbound = self._is_outside(findings, "dst_ip", "server_zone")
        findings = findings.with_columns(
            self._of_flows(findings, self.flows["service_flows_1m"]).alias("repeats"),
            self._of_flows(findings, self._is_new()).alias("is_new"),
            family=_family(),
            port=service_of(),
            zone=zone_of(is_inbound, is_outbound),
            is_online=is_outbound & ~is_inbound,
        )
        is_online = pl.col("is_online")
        peer = pl.when(is_online).then(_subnets(findings["dst_ip"])).otherwise("dst_ip")
        is_model, window_s = _KIND.is_in(MODEL_KINDS), {name: own.window_s for name, own in MEASURES.items()}
        margin_s = pl.col("detail").replace_strict(window_s, default=0)
        is_session = (_FAMILY == "flow") & (pl.col("protocol") == "tcp") & (pl.col("packets") > _PROBE_PACKETS)
        patterns = findings.select(
            "family",
            source=_unless(("spoofing", "arp-flood", "arp"), pl.col("src_ip")),
            destination=pl.when(family="spoofing")
            .then("peer")
            .when(is_online & (pl.col("port") == _TIME_SERVICE))  # Time servers come from pools.
            .then(pl.lit(""))
            .otherwise(_unless(("rate", "arp-flood", "silence"), peer)),
            service=_unless(("spoofing", "arp-flood", "arp", "silence", "tunnel"), pl.col("port")),
            detail=pl.coalesce(
                pl.when(family="command").then(command_detail("service")),
                pl.when(family="tunnel").then("service"),
                pl.when(family="rate").then("detail"),
                "mac",
            ),
            zone=pl.when(_FAMILY != "flow").then(pl.lit("")).otherwise("zone"),
            is_session=is_session,
            is_new=pl.when(is_model)
            .then(pl.col("is_new") & ~((_KIND == "flood") & is_session))
            .otherwise(margin_s == 0)
            & (_FAMILY != "arp"),
            amount=pl.when(is_model).then("repeats").when(margin_s > 0).then("amount").otherwise(0),
            dst_flows_1m="dst_flows_1m",
            ip_bytes=pl.when(family="flow").then("ip_bytes").otherwise(0),
            first=pl.col("start") - margin_s,
            last=pl.max_horizontal("end", "time") + margin_s,
        )
        return patterns.with_columns(device=self._device(findings)).select(*PATTERN_COLUMNS).cast(PATTERN_COLUMNS)

    def _device(self, findings: pl.DataFrame) -> pl.Expr:
        """A flow says whose its address was at the time, even if that changed within the batch."""
        source = pl.col("source")
        if not (self.observed and self.devices):
            return source
        flows = self.observed.traffic.flows
        address, zone, client = (self._of_flows(findings, flows[name]) for name in ("src_ip", "client_zone", "client"))
        return pl.when(source == address, zone == LOCAL).then(client).otherwise(source.replace(dict(self.devices)))

    def _is_outside(self, findings: pl.DataFrame, end: str, zone: str) -> pl.Series:
        """Most findings have their flow's address, whose zone is known already."""
        if not self.observed:
            return is_outside(findings[end], PRIVATE)
        flows = self.observed.traffic.flows
        others = findings[end].ne_missing(self._of_flows(findings, flows[end])).arg_true()
        known = self._of_flows(findings, flows[zone]) == INTERNET
        return known.scatter(others, is_outside(findings[end][others], self.observed.habits.networks))

    def _is_new(self) -> pl.Series:
        """For each flow, whether the site has no such conversation, or none with that part of the internet."""
        if not self.observed:
            return pl.repeat(False, self.flows.height, eager=True)
        flows, used = self.observed.traffic.flows, self.observed.habits["internet_peers"]["subnet"]
        is_elsewhere = (flows["server_zone"] == INTERNET) & ~_subnets(flows["dst_ip"]).is_in(used.implode())
        return ~self.observed.is_known | is_elsewhere

    @staticmethod
    def _of_flows(findings: pl.DataFrame, values: pl.Series) -> pl.Series:
        return values.gather(findings.select(pl.when(_IS_FLOW).then("row").cast(pl.UInt32)).to_series())


@dataclass(frozen=True)
class Evidence:
    """Each row says `WHOSE` it is, until it is given its `incident` instead."""

    patterns: pl.DataFrame = field(default_factory=pl.Schema(WHOSE | PATTERN_COLUMNS).to_frame().clone)
    flows: pl.DataFrame = field(default_factory=pl.Schema(WHOSE | JUDGED_FLOW_COLUMNS).to_frame().clone)
    commands: pl.DataFrame = field(default_factory=pl.Schema(WHOSE | COMMAND_COLUMNS).to_frame().clone)

    @classmethod
    def of(cls, findings: pl.DataFrame, judged: Judged) -> Self:
        """The findings have the `host` that they count against."""
        findings = findings.with_columns(began="start")
        patterns = findings.select(*WHOSE).hstack(judged.patterns(findings))
        # A flood gets its victim's usual clients flagged too, and their flows are no example of it.
        is_bystander = (_KIND == "flood") & ~pl.col("is_forceful") & ~pl.lit(patterns["is_new"])
        of_flows = _with_own_rows(findings.filter(_IS_FLOW, ~is_bystander), judged.flows)
        flows = judged.flows.select(*JUDGED_FLOW_COLUMNS)[of_flows["row"].cast(pl.UInt32)]
        return cls(
            pl.concat([patterns, _whole_devices(patterns, judged)]),
            of_flows.select(*WHOSE).hstack(flows.cast(JUDGED_FLOW_COLUMNS)),
            _commands(findings, judged.observed.traffic.commands) if judged.observed else cls().commands,
        )

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return iter((self.patterns, self.flows, self.commands))

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(*map(pl.concat, zip(self, other, strict=True)))

    def map(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "Evidence":
        return Evidence(*map(change, self))


def with_hosts(findings: pl.DataFrame, forgeries: Mapping[str, tuple[float, str]]) -> pl.DataFrame:
    """What an address does just after it was forged counts against the forger. `forgeries` are those before these."""
    forged = findings.filter(kind="spoofing").select("time", subject="peer", host="subject")
    if forged.is_empty() and not forgeries:
        return findings.with_columns(host="subject")
    earlier = pl.DataFrame([(time, ip, host) for ip, (time, host) in forgeries.items()], forged.schema, orient="row")
    findings = findings.sort("time", maintain_order=True).join_asof(
        pl.concat([earlier, forged]).sort("time", maintain_order=True),
        on="time",
        by="subject",
        tolerance=max(WINDOWS_S.values()),
        check_sortedness=False,
    )
    return findings.with_columns(host=pl.coalesce(pl.when(~_KIND.is_in(["spoofing", "flood"])).then("host"), "subject"))


def _family() -> pl.Expr:
    """One flow may be a new conversation, a scan and a part of a flood, so those kinds are one family."""
    return (
        pl.when(detail="tunnel")
        .then(pl.lit("tunnel"))
        .when(kind="sweep", detail="arp")
        .then(pl.lit("arp"))
        .when(_KIND.is_in([*MODEL_KINDS, *CONVERSATION_KINDS, "sweep"]))
        .then(pl.lit("flow"))
        .otherwise("kind")
    )


def _subnets(addresses: pl.Series) -> pl.Series:
    return by_spelling(addresses, lambda distinct: pl.select(subnet(pl.lit(distinct))).to_series())


def _unless(families: tuple[str, ...], value: pl.Expr) -> pl.Expr:
    return pl.when(_FAMILY.is_in(families)).then(pl.lit("")).otherwise(value)


def _whole_devices(patterns: pl.DataFrame, judged: Judged) -> pl.DataFrame:
    """All that an unknown device does around its incident is suspect. Its ARP alone would make it a known device."""
    if not judged.observed:
        return patterns.clear()
    habits, host = judged.observed.habits, pl.col("host")
    own = patterns.filter(~host.replace(dict(judged.devices)).is_in(habits.devices.implode()), _KIND != "flood")
    own = own.filter(~host.is_in(own["detail"].implode()))  # A forger may be known by its MAC alone.
    return own.filter(~is_outside(own["host"], habits.networks)).with_columns(
        **dict.fromkeys(("destination", "service", "detail", "zone"), pl.lit("")),
        **dict.fromkeys(AMOUNTS, 0.0),
        family=pl.lit("device"),
        source=host,
        device=host,
        is_session=False,
        is_new=False,
    )


def _with_own_rows(findings: pl.DataFrame, flows: pl.DataFrame) -> pl.DataFrame:
    """A sweep's first probes are all found at the row of the one that made it a sweep."""
    if not (findings["kind"] == "sweep").any():
        return findings
    keys = ["start", "src_ip", "dst_ip", "dst_port"]
    rows = flows.select(*keys, own=pl.int_range(pl.len())).cast({"dst_port": pl.Int64}).unique(keys, keep="first")
    return findings.join(rows, keys, "left", maintain_order="left").with_columns(row=pl.coalesce("own", "row"))


def _commands(findings: pl.DataFrame, commands: pl.DataFrame) -> pl.DataFrame:
    """The commands that findings are about. A rate's finding names no function."""
    keys = ["src_ip", "dst_ip", "operation"]
    about = findings.filter(pl.col("operation") != "").select(*keys, "host", "kind", named="function").unique()
    own = commands.join(about, keys, maintain_order="left")
    own = own.filter((pl.col("named") < 0) | (pl.col("named") == pl.col("function")))
    return own.with_columns(began="time").select(*WHOSE, *COMMAND_COLUMNS)
