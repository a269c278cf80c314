"""Zeek's logs, told apart by their path or else by their columns. A new kind of log is one entry in `ZEEK_LOGS`."""

from collections.abc import Collection

import polars as pl

from fedids.traffic.readers.formats import JsonFormat, Log, ZeekLog, json_records
from fedids.traffic.readers.hosts import ZEEK_DHCP, ZEEK_DNS
from fedids.traffic.readers.tunnels import ZEEK_TUNNELS
from fedids.traffic.readers.zeek_commands import COMMAND_LOGS, REPEATED
from fedids.traffic.readers.zeek_conn import CONN
from fedids.traffic.records import Records

ZEEK_LOGS: dict[str, ZeekLog] = {
    "conn": CONN,
    "dhcp": ZEEK_DHCP,
    "dns": ZEEK_DNS,
    "tunnel": ZEEK_TUNNELS,
    **COMMAND_LOGS,
}
_ID = pl.Struct(dict.fromkeys(("orig_h", "orig_p", "resp_h", "resp_p"), pl.String))


def path_of(columns: Collection[str]) -> str | None:
    """The log that has these columns, for a header without a `#path`."""
    return next((path for path, kind in ZEEK_LOGS.items() if any(key in columns for key in kind.signature)), None)


def wanted(path: str, log: Log) -> ZeekLog | None:
    return ZEEK_LOGS.get(REPEATED.get(path, path)) if path == "conn" or not log.flows_only else None


def _read_json(lines: pl.Series, log: Log) -> Records:
    paths, parts = _paths(lines), []
    for path in paths.drop_nulls().unique(maintain_order=True):
        of_path = lines.filter(paths == path)
        if kind := wanted(path, log):
            parts.append(kind.read(_fields(of_path, kind, log), log))
        else:
            log.pass_over(len(of_path), f"it is Zeek's {path} log")
    if len(unknown := lines.filter(paths.is_null())) and (
        sound := json_records(unknown, pl.Schema({"id": _ID}), log).height
    ):
        keys = ", ".join(unknown.head(1).str.extract_all(r'"[^"]*"\s*:')[0].str.strip_chars('": ').head(12))
        log.pass_over(sound, f"its records hold {keys} and no conn_state")
    return Records.concat(parts)


def _paths(lines: pl.Series) -> pl.Series:
    paths = lines.str.extract(r'"_path"\s*:\s*"([\w-]+)"')
    for path, kind in ZEEK_LOGS.items():
        unknown = paths.is_null().arg_true()
        has_key = lines[unknown].str.contains(rf'"({"|".join(map(pl.escape_regex, kind.signature))})"\s*:')
        paths = paths.scatter(unknown.filter(has_key), path)
    return paths


def _fields(lines: pl.Series, kind: ZeekLog, log: Log) -> pl.DataFrame:
    """The frame that the same records would give as TSV. Zeek leaves out the keys that are unset."""
    records = json_records(lines, pl.Schema({**dict.fromkeys(kind.fields, pl.String()), "id": _ID}), log)
    nested = [name for name in _ID.to_schema() if f"id.{name}" in kind.fields]
    records = records.with_columns(pl.coalesce(f"id.{name}", pl.col("id").struct[name]) for name in nested)
    fields = records.select(pl.coalesce(kind.names(name)).alias(name) for name in dict.fromkeys(kind.fields.values()))
    log.json_fields |= {column.name for column in fields if column.count()}
    return fields.select(name for name in fields.columns if name in (*kind.needed, *log.json_fields)).fill_null("")


ZEEK_JSON = JsonFormat("", _read_json)
