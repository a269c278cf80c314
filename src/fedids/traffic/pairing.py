"""NetFlow's records to flows. A record holds one direction of a connection, and often only a stretch of its time."""

from collections.abc import Iterable, Iterator

import polars as pl

from fedids.traffic.direction import oriented
from fedids.traffic.flows import (
    ACK,
    DNS_IDLE_S,
    FLOW_COLUMNS,
    LAST_TIME,
    LINGER_S,
    OTHER_IDLE_S,
    REPORT_EVERY_S,
    TCP_IDLE_S,
    has_sent,
    is_backward,
    is_dns,
    is_one_way,
    swapped,
)
from fedids.traffic.records import Records

_KEY = ("protocol", "src_ip", "src_port", "dst_ip", "dst_port")
_COUNTS = ("src_packets", "dst_packets", "src_ip_bytes", "dst_ip_bytes")
_START = pl.col("start")
_END = _START + pl.col("duration_s")


def paired(batches: Iterable[Records], reach: int = 100_000) -> Iterator[Records]:
    """Flows of records that are each `oriented` as far as they can be alone.

    The two directions meet if they come within `reach` records of each other. Later flows of a connection are
    `continued`, as the meter's are.
    """
    waiting = known = FLOW_COLUMNS.to_frame()
    for batch in batches:
        waiting = pl.concat([waiting, batch.flows])
        if waiting.height >= 2 * reach:
            flows, waiting, known = _settle(waiting, known, reach)
            yield Records(flows)
    yield Records(_settle(waiting, known, 0)[0])


def _settle(waiting: pl.DataFrame, known: pl.DataFrame, keep: int) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Flows of all but the last `keep` records, the records that are left, and each connection's last flow so far."""
    records = pl.concat([known, waiting]).with_row_index("arrival")
    records = records.with_columns(is_known=pl.col("arrival") < known.height)
    records = _with_flow_numbers(_with_connections(records))
    is_left = pl.col("arrival").min().over("flow") >= records.height - keep
    left = records.filter(is_left).sort("arrival")["arrival"] - known.height
    flows = _flows(records.filter(~is_left))
    last = flows.unique("connection", keep="last").top_k(keep, by=_END)
    return flows.filter(~pl.col("is_known"))[FLOW_COLUMNS.names()], waiting[left], last[FLOW_COLUMNS.names()]


def _with_connections(records: pl.DataFrame) -> pl.DataFrame:
    """Number the connections, and make the end that sent a connection's first record the source of them all."""
    is_swapped = (pl.col("src_ip") > pl.col("dst_ip")) | (
        (pl.col("src_ip") == pl.col("dst_ip")) & (pl.col("src_port") > pl.col("dst_port"))
    )
    records = records.with_columns(is_answer=is_backward(), sender=is_swapped ^ (is_backward() & ~pl.col("is_known")))
    # Where times are too coarse to say who spoke first, it was the end that does not look like a server.
    records = swapped(records, is_swapped).sort(*_KEY, ~pl.col("is_known"), "start", "is_answer", "arrival")
    idle_s = pl.when(protocol="tcp").then(TCP_IDLE_S).when(is_dns()).then(DNS_IDLE_S).otherwise(OTHER_IDLE_S)
    records = records.with_columns(ends=pl.struct(_KEY).rle_id())
    # With each pair of ends in an age of its own, one running maximum serves them all.
    age_s = pl.col("ends").cast(pl.Int64) * 2 * LAST_TIME
    busy_until = (age_s + _END.clip(upper_bound=LAST_TIME).ceil().cast(pl.Int64)).cum_max().shift() - age_s
    is_apart = (_START - busy_until > idle_s) | (_START.shift() - _END > idle_s)
    records = records.with_columns(run=is_apart.or_(pl.col("ends").is_first_distinct()).cum_sum())
    # From here on, `sender` is true where a record came from the destination.
    is_turned = pl.col("sender").first().over("run")
    records = records.with_columns(is_turned=is_turned, sender=pl.col("sender") ^ is_turned)
    records = swapped(records, pl.col("is_turned"))

    has_syn, is_first_sender = has_sent("src", "S"), ~pl.col("sender")
    was_over = _before(has_sent("src", "F") | has_sent("src", "R") | has_sent("dst", "R"))
    was_unanswered = _before(has_syn & is_one_way()) & (_START - _before(_END) > LINGER_S)
    opens = (is_first_sender & has_syn & (was_over | was_unanswered)).fill_null(False)
    return records.with_columns(connection=(opens | pl.col("run").is_first_distinct()).cum_sum())


def _before(value: pl.Expr) -> pl.Expr:
    """The value in the source's record before."""
    return pl.when(~pl.col("sender")).then(value).forward_fill().shift()


def _with_flow_numbers(records: pl.DataFrame) -> pl.DataFrame:
    """A record from the destination joins the nearest from the source, if that is of about the same time."""
    is_unpaired = is_one_way() & ~pl.col("is_known")
    asking = records.filter(is_unpaired, ~pl.col("sender")).select("connection", "start", flow="arrival", end=_END)
    asking = asking.with_columns(begin=_START)
    nearest = records.join_asof(asking, on="start", by="connection", strategy="nearest", check_sortedness=False)
    gap_s = pl.max_horizontal(_START - pl.col("end"), pl.col("begin") - _END)
    joins = is_unpaired & pl.col("sender") & (gap_s <= REPORT_EVERY_S)
    return nearest.with_columns(flow=pl.when(joins).then("flow").otherwise("arrival"))


def _flows(records: pl.DataFrame) -> pl.DataFrame:
    flows = records.group_by("flow", maintain_order=True).agg(
        pl.col(*_KEY, "label", "connection", "is_known", "is_answer").first(),
        pl.col(_COUNTS).sum(),
        _START.min(),
        pl.col("continued").all(),
        *(has_sent(side, flag).any().alias(side + flag) for side in ("src", "dst") for flag in "SFR"),
        end=_END.max(),
        is_pair=pl.len() > 1,
    )
    flows = flows.with_columns(
        duration_s=(pl.col("end") - _START).round(6),
        continued=pl.col("continued") | ~pl.col("connection").is_first_distinct(),
        src_flags=_flags_so_far("src"),
        dst_flags=_flags_so_far("dst"),
    )
    # A pair tells more about who the client is than either record did alone.
    again = oriented(flows, src_bits=flows["is_answer"].cast(pl.Int64) * ACK)
    is_turned = (again["src_ip"] != flows["src_ip"]) | (again["src_port"] != flows["src_port"])
    flows = flows.with_columns(
        is_turned=pl.when("is_pair").then(is_turned).otherwise(pl.col("is_answer") & ~pl.col("is_known"))
    )
    return swapped(flows, pl.col("is_turned").first().over("connection"))


def _flags_so_far(side: str) -> pl.Expr:
    connection = pl.col("connection")
    sent = {flag: pl.when(side + flag).then(connection).forward_fill() == connection for flag in "SFR"}
    return pl.concat_str(pl.when(sent[flag]).then(pl.lit(flag)).otherwise(pl.lit("")) for flag in sent)
