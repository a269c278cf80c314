"""Zeek conn logs, Suricata's EVE and fedids' own flow CSV: lines in, flows out, wherever the bytes happen to be cut."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import polars as pl

from fedids.errors import FedidsError
from fedids.traffic.flows import FLOW_COLUMNS, ICMP6_REPLIES, ICMP_REPLIES, no_flows
from fedids.traffic.readers.fields import COUNTS, to_flows

_ZEEK_FIELDS = {
    "ts": "start",
    "id.orig_h": "src_ip",
    "id.orig_p": "src_port",
    "id.resp_h": "dst_ip",
    "id.resp_p": "dst_port",
    "proto": "protocol",
    "duration": "duration_s",
    "orig_pkts": "src_packets",
    "resp_pkts": "dst_packets",
    "orig_ip_bytes": "src_ip_bytes",
    "resp_ip_bytes": "dst_ip_bytes",
    "history": "history",
    "conn_state": "conn_state",
    "label": "label",
    **dict.fromkeys(("detailed-label", "detailed_label", "detailedlabel"), "detail"),
}
_ZEEK_FIELDS |= {name.replace(".", "_"): field for name, field in _ZEEK_FIELDS.items()}
_OWN_FIELDS = {name: name for name in FLOW_COLUMNS}
_NEEDED = ("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "duration_s", *COUNTS)
_FLAGS = ({"history"}, {"conn_state"}, {"src_flags", "dst_flags"})
_ZEEK_JSON: tuple[str, ...] = (*_NEEDED, "history", "conn_state", "label", "detail")
_EVE = (*_NEEDED[:6], *COUNTS, "end", "link_bytes", "src_hex_flags", "dst_hex_flags")
_HEADER = re.compile(r"(?i)\b(id[._]orig_h|src_ip_bytes)\b")
_LONGEST_LINE = 1 << 22


class NotConnLogError(FedidsError):
    """One of Zeek's other logs, which a folder's reader passes over."""


@dataclass(frozen=True)
class _Dialect:
    separator: str
    also_spaces: bool
    """IoT-23 sets its labels off with three spaces."""

    def split(self, lines: pl.Series) -> pl.Series:
        """Each line's cells. Unlike a CSV reader, it lets no stray quote or short line spoil the lines around it."""
        separator = self.separator
        if self.also_spaces:
            lines = lines.str.replace_all("   ", separator, literal=True)
        if not lines.str.contains('"', literal=True).any():
            return lines.str.split(separator)
        cells = (lines + separator).str.extract_all(f'("([^"]|"")*"|[^{separator}]*)[{separator}]')
        return cells.list.eval(pl.element().str.head(-1).str.replace('^"(.*)"$', "$1").str.replace_all('""', '"'))


def is_log(head: bytes) -> bool:
    """Whether a file that begins so is Zeek's, Suricata's or a flow CSV, and not some other table."""
    lines = head.decode("utf-8-sig", errors="replace").lstrip().splitlines()[:20]
    return any(
        line.startswith(("#separator", "#fields"))
        or (line.startswith("{") and re.search(r'"(ts|event_type)" ?:', line))
        or (_HEADER.search(line) and _is_log_header(set(_split_header(line)[1])))
        for line in lines
    )


def _is_log_header(names: set[str]) -> bool:
    return names >= set(_NEEDED) or {"start", "src_ip"} <= {_ZEEK_FIELDS.get(name) for name in names}


def _split_header(line: str) -> tuple[_Dialect, list[str]]:
    dialect = _Dialect(separator=max("\t,;|", key=line.count), also_spaces=bool(re.search(r"\w   \w", line)))
    names = [name.strip().lower() for name in dialect.split(pl.Series([line]))[0]]
    return dialect, names[1:] if names[0] == "#fields" else names


class LogParser:
    """Reads one log, and counts in `skipped` the lines that give no flow, by cause.

    Headers may come again at any point. To begin in the middle of a file, first parse the `header` line then in force.
    """

    def __init__(self, name: str) -> None:
        self.skipped: Counter[str] = Counter()
        self.other_events = 0
        self.unread = b""
        self.header = ""
        self._name = name
        self._dialect: _Dialect | None = None
        self._places: dict[str, int] = {}
        self._has_connections = False

    def parse(self, block: bytes) -> pl.DataFrame:
        """The flows of the lines that `block` completes. Fails on a log that is not about connections."""
        whole, _, self.unread = (self.unread + block.replace(b"\r", b"\n")).rpartition(b"\n")
        if len(self.unread) > _LONGEST_LINE:
            raise FedidsError(f"{self._name} has a line of over {_LONGEST_LINE >> 20} MB, so it is damaged or no log.")
        text = whole.decode(errors="replace").replace("\ufeff", "")
        lines = pl.Series([text]).str.split("\n").explode().str.strip_chars(" ")
        lines = lines.filter(~lines.str.contains(r"^[\s,;|]*$"))
        kind = pl.select(
            pl.when(lines.str.starts_with("{"))
            .then(pl.lit("json"))
            .when(lines.str.starts_with("#") | lines.str.contains(_HEADER.pattern))
            .then(pl.lit("header"))
            .otherwise(pl.lit("row"))
        )
        parts, at = [no_flows()], 0
        for length, name in kind.to_series().rle().struct.unnest().iter_rows():
            run, at = lines[at : at + length], at + length
            if name == "header":
                for line in run:
                    self._read_header(line)
            elif name == "json":
                parts += self._read_json(run)
            elif self._dialect:
                parts.append(self._read_rows(run, self._dialect))
            else:
                self.skipped["that are not records"] += length
        return pl.concat(parts)

    def _read_header(self, line: str) -> None:
        if path := re.match(r"#path\W+([\w-]+)", line):
            self._check_path(path[1])
        dialect, names = _split_header(line)
        if not line.startswith("#fields") and not _is_log_header(set(names)):
            self.skipped += Counter({"that are not records": not line.startswith("#")})
            return
        fields = _OWN_FIELDS if "src_ip_bytes" in names else _ZEEK_FIELDS
        places = {fields[name]: place for place, name in reversed(list(enumerate(names))) if name in fields}
        if missing := [field for field in _NEEDED if field not in places]:
            spelt = (next(name for name in fields if fields[name] == field) for field in missing)
            raise self._not_conn_log(f"it lacks {', '.join(spelt)}")
        self.header, self._dialect, self._places = line, dialect, places

    def _check_path(self, path: str) -> None:
        if path != "conn":
            raise self._not_conn_log(f"it is Zeek's {path} log")

    def _not_conn_log(self, reason: str) -> NotConnLogError:
        return NotConnLogError(f"{self._name} is not a conn log: {reason}. Give conn.log, or the folder that holds it.")

    def _read_rows(self, lines: pl.Series, dialect: _Dialect) -> pl.DataFrame:
        cells = dialect.split(lines)
        fields = pl.DataFrame({name: cells.list.get(place, null_on_oob=True) for name, place in self._places.items()})
        times, counts = pl.col("start", "duration_s"), pl.col("src_port", "dst_port", *COUNTS)
        if dialect.separator == ";" and fields.select(pl.any_horizontal(times.str.contains(",").any())).item():
            # Where a spreadsheet marks decimals with a comma, a point marks thousands.
            fields = fields.with_columns(times.str.replace(",", "."), counts.str.replace_many({",": ".", ".": ","}))
        flows = to_flows(fields, self.skipped)
        if not any(names <= self._places.keys() for names in _FLAGS) and (flows["protocol"] == "tcp").any():
            raise self._no_states()
        return flows

    def _no_states(self) -> FedidsError:
        return FedidsError(
            f"{self._name} does not say how its TCP connections went, so all would look cut off. "
            "Add Zeek's conn_state or history, or src_flags and dst_flags."
        )

    def _read_json(self, lines: pl.Series) -> list[pl.DataFrame]:
        rows = (row for line in lines if (row := self._json_row(line)))
        return [
            to_flows(
                pl.DataFrame([row for _, row in run], dict.fromkeys(fields, pl.String), orient="row"), self.skipped
            )
            for fields, run in groupby(rows, key=lambda row: row[0])
        ]

    def _json_row(self, line: str) -> tuple[tuple[str, ...], list[str]] | None:
        try:
            record = json.loads(line, parse_float=str, parse_int=str)
            if "event_type" not in record:
                fields, values = _ZEEK_JSON, self._zeek_values(record)
            elif record["event_type"] == "flow":
                fields, values = _EVE, _eve_values(record)
            else:
                self.other_events += 1
                return None
            # JSON can spell half a surrogate pair, which is no text.
            return fields, ["" if value is None else str(value).encode(errors="replace").decode() for value in values]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.skipped["with broken JSON"] += 1
            return None

    def _zeek_values(self, record: dict[str, Any]) -> list[Any]:
        self._check_path(record.get("_path", "conn"))
        values = {_ZEEK_FIELDS[key]: value for key, value in record.items() if key in _ZEEK_FIELDS}
        is_tcp = values.get("protocol") == "tcp"
        if "conn_state" in values or ("src_packets" in values and ("history" in values or not is_tcp)):
            self._has_connections = True
        elif self._has_connections:
            raise KeyError("conn_state")
        elif "src_packets" in values:
            raise self._no_states()
        else:
            raise self._not_conn_log(f"its records hold {', '.join(list(record)[:12])} and no conn_state")
        return [values.get(name) for name in _ZEEK_JSON]


def _eve_values(event: dict[str, Any]) -> list[Any]:
    flow, tcp = event["flow"], event.get("tcp", {})
    ports = event.get("src_port"), event.get("dest_port")
    if "icmp_type" in event:
        replies, kind = ICMP_REPLIES if event["proto"] == "ICMP" else ICMP6_REPLIES, int(event["icmp_type"])
        opposite = replies | {reply: request for request, reply in replies.items()}
        ports = kind, opposite.get(kind, event.get("icmp_code"))
    return [
        *(flow["start"], event["src_ip"], ports[0], event["dest_ip"], ports[1], event["proto"]),
        *(flow[f"{count}_{way}"] for count in ("pkts", "bytes") for way in ("toserver", "toclient")),
        flow.get("end", flow["start"]),
        14 + 4 * len(event.get("vlan", ())),  # Suricata counts each packet's Ethernet header too.
        tcp.get("tcp_flags_ts"),
        tcp.get("tcp_flags_tc"),
    ]
