"""Zeek's conn log, as TSV, as JSON or saved again as CSV, with IoT-23's labels."""

from functools import partial

import polars as pl

from fedids.tables.cells import by_spelling
from fedids.tables.schema import BENIGN
from fedids.traffic.readers.fields import NEEDED, UNSET, flow_labels, plain_flags, to_flows
from fedids.traffic.readers.formats import ZEEK_ENDS, Log, ZeekLog
from fedids.traffic.readers.tunnels import UDP_TUNNELS, without_tunnel_flows
from fedids.traffic.records import Records

_FIELDS = {
    **ZEEK_ENDS,
    "ts": "start",
    "proto": "protocol",
    "duration": "duration_s",
    "orig_pkts": "src_packets",
    "resp_pkts": "dst_packets",
    "orig_ip_bytes": "src_ip_bytes",
    "resp_ip_bytes": "dst_ip_bytes",
    "history": "history",
    "conn_state": "conn_state",
    "service": "service",
    "label": "label",
    **dict.fromkeys(("detailed-label", "detailed_label", "detailedlabel"), "detail"),
}
_STATE_HISTORY = {"S0": "S", "S1": "Sh", "S2": "ShF", "S3": "Shf", "SF": "ShFf", "SH": "SF", "SHR": "hf"}
_STATE_HISTORY |= {"REJ": "Sr", "RSTO": "ShR", "RSTR": "Shr", "RSTOS0": "SR", "RSTRH": "hr"}


def _read_fields(fields: pl.DataFrame, log: Log) -> Records:
    if {"history", "conn_state"} & set(fields.columns):
        history = _history(fields)
        fields = fields.with_columns(
            history=history,
            src_flags=by_spelling(history, partial(_flags, others="[^A-Z]")),
            dst_flags=by_spelling(history, partial(_flags, others="[^a-z]")),
        )
    if {"label", "detail"} <= set(fields.columns):
        is_attack, detail = by_spelling(fields["label"], flow_labels) != BENIGN, pl.col("detail").str.strip_chars()
        fields = fields.with_columns(label=pl.when(is_attack, ~detail.is_in(UNSET)).then(detail).otherwise("label"))
    if "service" in fields:
        log.opened_tunnels |= {kind for kind in UDP_TUNNELS if (fields["service"] == kind).any()}
    return without_tunnel_flows(to_flows(fields, log).flows, log)


def _history(fields: pl.DataFrame) -> pl.Series:
    """Each record's history or, where it has none, the one that its state implies."""
    unset = pl.repeat("", fields.height, eager=True)
    history = fields.get_column("history", default=unset).fill_null("").str.strip_chars()
    lacking = history.is_in(UNSET).arg_true()
    states = fields.get_column("conn_state", default=unset)[lacking].str.strip_chars()
    return history.scatter(lacking, states.replace_strict(_STATE_HISTORY, default="", return_dtype=pl.String))


def _flags(history: pl.Series, others: str) -> pl.Series:
    """One side's flags. H is a SYN with ACK, Q a SYN with FIN or RST, and I a FIN with RST."""
    letters = history.str.replace_all(others, "").str.to_uppercase()
    return plain_flags(letters.str.replace_many({"H": "S", "Q": "S", "I": "FR"}))


CONN = ZeekLog(_FIELDS, ("conn_state", "orig_pkts"), NEEDED, _read_fields)
