"""A device that was never seen, or a conversation that never was, judged by the role of the device that opens it.

Each rule has a name, which becomes the finding's `detail`. A flow that meets no rule is a change.
"""

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row
from fedids.detection.findings import MANY, NO_FINDINGS, Kind, findings
from fedids.site.behaviours import CONNECT, behaviour
from fedids.site.conversations import CONVERSATION, may_be_forged
from fedids.site.networks import INTERNET, LOCAL
from fedids.traffic.flows import has_sent

_MIRRORS = ("erspan", "tzsp")
_CLIENT, _SERVER, _USE = pl.col("client"), pl.col("server"), pl.col("use")
_IS_WORK, _IS_SENSITIVE = _USE != "upkeep", _USE.is_in(["industrial", "login"])
_IS_TCP_SESSION = pl.col("is_established") & (pl.col("protocol") == "tcp")
_IS_INSIDE, _IS_OUTSIDE = (pl.col("server_zone") == zone for zone in (LOCAL, INTERNET))
_HAS_SYN = has_sent("src", "S")
_HAS_CLIENT = _HAS_SYN | pl.col("name").is_not_null()
"""Without a handshake or a known port, it is a guess who the client is."""


def new_devices(observed: Observed) -> pl.DataFrame:
    """A visitor that only announces itself, or goes online where others do, is a change.

    So is one that completes no connection, or whose datagram is one among many: its address may be forged. The
    sources of a flood, which send once, are not even that.
    """
    is_flooding = may_be_forged() & ~_IS_TCP_SESSION
    flows = observed.new_flows.filter(~observed.is_device("client"), ~is_flooding, client_zone=LOCAL)
    is_real = _IS_TCP_SESSION | pl.col("is_established") & _HAS_CLIENT & (pl.col("dst_peers_1m") < MANY)
    talking = _judged(
        flows,
        "new-device",
        talks=is_real & _IS_WORK & _IS_INSIDE,
        online=is_real & _IS_OUTSIDE & (_IS_SENSITIVE | observed.roles.online.is_empty()),
    )
    claims = observed.traffic.claims.filter(~observed.is_device("device"), pl.col("via") != "frame")
    claims = claims.filter(pl.col("device").is_first_distinct()).with_columns(src_ip="ip", dst_ip="peer")
    return pl.concat([findings(claims, "new-device", is_change=True), talking])


def new_conversations(observed: Observed) -> pl.DataFrame:
    """Taking a service that it already uses to one more device is a change, unless it is a login new to that one."""
    roles = observed.roles
    flows = observed.new_flows.filter(observed.is_device("client"), ~_IS_OUTSIDE, client_zone=LOCAL)
    inside = roles.work.filter(_SERVER != INTERNET, _CLIENT != INTERNET)
    is_new = _IS_INSIDE & ~has_row(flows, inside, "client", "service")
    is_offered = has_row(flows, inside.filter(answered=1), "server", "service")
    is_taken_up = is_new & _IS_TCP_SESSION & _IS_WORK & (_HAS_CLIENT | ~has_row(flows, inside, "client", "server"))
    is_usual = has_row(flows, inside, "service") | _is_common(observed)
    opened = _judged(
        flows,
        "new-conversation",
        industrial=is_new & (_USE == "industrial"),
        login=_IS_INSIDE & (_USE == "login") & (is_new | ~is_offered),
        role=is_taken_up & _among(_CLIENT, roles.only_servers),
        service=is_taken_up & (_among(_SERVER, roles.industrial) | ~is_usual),
    )
    tunnels = observed.traffic.tunnels.with_columns(service="kind")
    tunnels = tunnels.filter(~has_row(tunnels, roles.conversations, *CONVERSATION))
    is_mirror = pl.col("kind").is_in(_MIRRORS)
    tunnelled = findings(tunnels, "new-conversation", detail=pl.lit("tunnel"), service="kind", is_change=is_mirror)
    return pl.concat([tunnelled, opened])


def internet_contacts(observed: Observed) -> pl.DataFrame:
    """A device that goes online for the first time or on a new service, or that the internet reaches."""
    roles, is_inbound = observed.roles, (pl.col("client_zone") == INTERNET) & _IS_INSIDE
    flows = observed.new_flows.filter(is_inbound | _IS_OUTSIDE & observed.is_device("client"))
    is_industrial = _among(_CLIENT, roles.industrial)
    is_asking = _IS_OUTSIDE & (_HAS_CLIENT | (pl.col("service") == "ping") | (pl.col("protocol") == "udp"))
    is_usual = has_row(flows, roles.conversations.filter(server=INTERNET), "service") | _is_common(observed)
    is_unexpected = is_industrial | _among(_CLIENT, roles.only_servers) | roles.online.is_empty() | _IS_WORK & ~is_usual
    return _judged(
        flows,
        "internet",
        inbound=is_inbound & _IS_TCP_SESSION & _HAS_SYN,
        first=is_asking & ~_among(_CLIENT, roles.online) & is_unexpected,
        service=is_asking & (_IS_SENSITIVE | _IS_TCP_SESSION & _IS_WORK & (is_industrial | ~is_usual)),
    )


def _among(column: pl.Expr, devices: pl.Series) -> pl.Expr:
    return column.is_in(devices.implode())


def _is_common(observed: Observed) -> pl.Expr:
    return observed.is_common(behaviour(pl.col("server_zone"), pl.col("name"), pl.lit(CONNECT)))


def _judged(flows: pl.DataFrame, kind: Kind, **rules: pl.Expr) -> pl.DataFrame:
    """A change is told once for its conversation, and not at all for an ICMP error or a stray from outside."""
    if flows.is_empty():
        return NO_FINDINGS
    flows = flows.with_columns(detail=pl.coalesce(*(pl.when(rule).then(pl.lit(name)) for name, rule in rules.items())))
    is_change = pl.col("detail").is_null()
    is_told = pl.struct(CONVERSATION).is_first_distinct() & (pl.col("client_zone") == LOCAL)
    flows = flows.filter(~is_change | is_told & (pl.col("service") != "icmp"))
    return findings(flows, kind, detail=pl.col("detail").fill_null(""), service="service", is_change=is_change)
