"""Patterns: what was done in an incident, in a few rows that other traffic can be compared with.

A field that is empty stands for any value. An end may also be a subnet, and a service may be a protocol, as "tcp/*".
"""

from collections.abc import Callable, Iterable

import polars as pl

from fedids.site.networks import INTERNET, LOCAL, subnet_of, zones

FIELDS = ("family", "source", "destination", "service", "detail", "zone")
"""Findings of one `family` are compared in the same way. `zone` says whether the internet is at either end."""
AMOUNTS = ("amount", "dst_flows_1m", "ip_bytes")
PATTERN_COLUMNS = pl.Schema(
    dict.fromkeys((*FIELDS, "device"), pl.String())
    | dict.fromkeys(("is_session", "is_new"), pl.Boolean())
    | dict.fromkeys((*AMOUNTS, "first", "last"), pl.Float64())
)
"""`device` is the source's. A session is more than a probe, and `is_new` says that the site had no such habit."""
OWNED_PATTERNS = pl.Schema({"incident": pl.String()} | PATTERN_COLUMNS)

_MOST_ENDS, _MOST_OUTSIDE_SUBNETS, _MOST_SERVICES = 20, 2, 50
_EXACT, _WIDER, _ANY = range(3)


def subnet(address: pl.Expr) -> pl.Expr:
    """The subnet around an address. Any other text stays as it is."""
    ipv6 = pl.when(address.str.contains(r"^[^/]*(::|(:[^:/]*){7})[^/]*$")).then(address)
    # Two patterns without a group take less time than one with.
    ipv4 = pl.when(address.str.contains(r"^[\d.]+\.\d+$")).then(address.str.replace(r"\.\d+$", ".0/24"))
    return pl.coalesce(ipv6.map_elements(subnet_of, pl.String), ipv4, address)


def command_detail(protocol: str) -> pl.Expr:
    """Such as "modbus write 6"."""
    return pl.concat_str(protocol, "operation", "function", separator=" ")


def is_outside(addresses: pl.Series, networks: Iterable[str]) -> pl.Series:
    return zones(addresses.replace("", "0.0.0.0"), networks) == INTERNET


def zone_of(is_from_outside: pl.Series, is_to_outside: pl.Series) -> pl.Expr:
    return pl.when(is_from_outside | is_to_outside).then(pl.lit(INTERNET)).otherwise(pl.lit(LOCAL))


def _protocol(service: pl.Expr) -> pl.Expr:
    return service.str.replace(r"/.*", "/*")


_WIDEN: dict[str, Callable[[pl.Expr], pl.Expr]] = {"source": subnet, "destination": subnet, "service": _protocol}


def merged(patterns: pl.DataFrame, *owner: str) -> pl.DataFrame:
    """Each `owner`'s patterns in few rows: many addresses become subnets and then any, and many ports any.

    Merging in parts gives the same as merging at once, and rows that are given twice count once.
    """
    group, patterns = (*owner, "family", "zone", "is_session"), _summed(patterns, owner)

    def widened(name: str, value: pl.Expr, most: pl.Expr | int, is_wide: pl.Expr) -> pl.DataFrame:
        wider = pl.lit(patterns.with_columns(wider=value)["wider"])
        is_many = ((pl.col(name).n_unique() > most) | is_wide.any()).over(group)
        must = patterns.select(is_many & (pl.col(name) != wider)).to_series()
        changed = {name: wider, "is_new": pl.lit(False)} | ({"device": wider} if name == "source" else {})
        return patterns.with_columns(pl.when(must).then(new).otherwise(old).alias(old) for old, new in changed.items())

    for end in ("source", "destination"):
        patterns = widened(end, subnet(pl.col(end)), _MOST_ENDS, _level(end) == _WIDER)
        is_cloud = (pl.first("zone") == INTERNET) & (end == "destination")
        most = pl.when(is_cloud).then(_MOST_OUTSIDE_SUBNETS).otherwise(_MOST_ENDS)
        patterns = widened(end, pl.lit(""), most, pl.col(end) == "")
    patterns = widened("service", _protocol(pl.col("service")), _MOST_SERVICES, _level("service") == _WIDER)
    return _summed(patterns, owner)


def matches(records: pl.DataFrame, patterns: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """The `place` of each record that has a pattern's `FIELDS` and meets the condition, with that one's `incident`.

    In the condition, a pattern's column is named as "pattern_first" is. Fields that the records lack are not compared.
    """
    fields = [name for name in FIELDS if name in records]
    has_any_end = (pl.col("source") == "") | (pl.col("destination") == "")
    patterns = patterns.with_columns(zone=pl.when(has_any_end).then("zone").otherwise(pl.lit("")))
    records, found = (
        records.with_row_index("place"),
        [pl.Schema({"place": pl.UInt32, "incident": pl.String}).to_frame()],
    )
    for levels, alike in patterns.group_by(_level(name).alias(f"level of {name}") for name in fields):
        keys = {
            f"pattern_{name}": _WIDEN[name](pl.col(name)) if level == _WIDER else pl.col(name)
            for name, level in zip(fields, levels, strict=True)
            if level != _ANY
        }
        theirs = alike.select("incident", pl.col(*PATTERN_COLUMNS).name.prefix("pattern_")).lazy()
        own = records.lazy().with_columns(**keys)
        pairs = own.join(theirs, list(keys)) if keys else own.join(theirs, how="cross")
        found.append(pairs.filter(condition).select("place", "incident").collect())
    return pl.concat(found).sort("place", "incident").unique("place", keep="first", maintain_order=True)


def _level(name: str) -> pl.Expr:
    is_wider = pl.col(name).str.contains("/\\*" if name == "service" else "/") & (name in _WIDEN)
    return pl.when(pl.col(name) == "").then(_ANY).when(is_wider).then(_WIDER).otherwise(_EXACT)


def _summed(patterns: pl.DataFrame, owner: tuple[str, ...]) -> pl.DataFrame:
    summed = patterns.group_by(*owner, *FIELDS, "device", "is_session", maintain_order=True).agg(
        pl.max(*AMOUNTS, "last"), pl.min("first"), pl.all("is_new")
    )
    return summed.select(*owner, *PATTERN_COLUMNS)
