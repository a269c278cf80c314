"""What a model sees of a flow. Addresses and source ports are never among it."""

import polars as pl

from fedids.features.windows import CONTEXT_COLUMNS, Context
from fedids.tables.schema import ATTACK, FLOWS, Column, Schema
from fedids.traffic.flows import PROTOCOLS, REPORT_EVERY_S, STATES, state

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

_SERVICES = {
    20: "ftp",
    21: "ftp",
    22: "ssh",
    23: "telnet",
    2323: "telnet",
    25: "mail",
    465: "mail",
    587: "mail",
    53: "dns",
    67: "dhcp",
    68: "dhcp",
    546: "dhcp",
    547: "dhcp",
    123: "ntp",
    161: "snmp",
    162: "snmp",
    80: "http",
    8000: "http",
    8080: "http",
    443: "https",
    8443: "https",
    3389: "desktop",
    5900: "desktop",
    135: "windows",
    137: "windows",
    138: "windows",
    139: "windows",
    445: "windows",
    1900: "discovery",
    3702: "discovery",
    5353: "discovery",
    5355: "discovery",
    1883: "mqtt",
    8883: "mqtt",
    5683: "coap",
    5684: "coap",
    554: "rtsp",
    102: "s7",
    502: "modbus",
    4840: "opc-ua",
    2222: "ethernet-ip",
    44818: "ethernet-ip",
    2404: "iec-104",
    20000: "dnp3",
    47808: "bacnet",
}
"""What a destination port usually serves. A port's number is no quantity: 22 is no closer to 23 than to 443."""
_PORT_RANGES = {"port-below-1024": 1024, "port-below-32768": 32768, "high-port": 65536}
_PORT = pl.col("dst_port")
_SERVICE = pl.coalesce(
    pl.when(~pl.col("protocol").is_in(["tcp", "udp"])).then(pl.lit("none")),
    _PORT.replace_strict(_SERVICES, default=None),
    *(pl.when(end > _PORT).then(pl.lit(name)) for name, end in _PORT_RANGES.items()),
)

FLOW_SCHEMA = Schema(
    name=FLOWS,
    columns=(
        *(Column(name=name) for name in (*_NUMBERS, *CONTEXT_COLUMNS)),
        Column(name="protocol", kind="category", values=PROTOCOLS[:-1]),
        Column(name="state", kind="category", values=STATES),
        Column(name="service", kind="category", values=(*dict.fromkeys(_SERVICES.values()), *_PORT_RANGES, "none")),
    ),
    label="label",
    fallback=ATTACK,
)


def with_features(flows: pl.DataFrame, context: Context) -> pl.DataFrame:
    """The flow columns, and every column of `FLOW_SCHEMA`."""
    return context.add(flows).with_columns(**_NUMBERS, state=state(), service=_SERVICE)
