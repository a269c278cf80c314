"""The requests in Zeek's own Modbus and DNP3 logs, in ICSNPP's logs, and in those of the IEC 104 packages."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import polars as pl

from fedids.traffic.protocols import bacnet, dnp3, ethernet_ip, iec104, modbus, s7
from fedids.traffic.protocols.ethernet_ip import ETHERNET_IP
from fedids.traffic.protocols.protocol import MISSING, Protocol
from fedids.traffic.readers import command_names as names
from fedids.traffic.readers.command_fields import ENDS, codes, is_from_server, swapped, to_commands
from fedids.traffic.readers.fields import UNSET
from fedids.traffic.readers.formats import ZEEK_ENDS, Log, ZeekLog
from fedids.traffic.records import Records

_SENDER = ("source_h", "source_p", "destination_h", "destination_p")
_SYNONYMS = dict.fromkeys(("asdu.info_obj_type", "info_obj_type", "ident.type_id"), "type_id")
_SYNONYMS |= dict.fromkeys(("asdu.cause_tx", "cause_tx", "ident.cot"), "cause")
_MODBUS_DETAILS = ("network_direction", "request_response", "matched", "quantity")
"""The columns that tell ICSNPP's modbus_detailed from Zeek's own log."""
_MODBUS_REPEATS = ("and_mask", "write_start_address", "read_registers", "device_id_code", "conformity_level")
"""The columns of ICSNPP's logs of single Modbus functions."""
_SAYS_REQUEST = {"req": True, "request": True, "resp": False, "response": False}


def _is_set(text: pl.Series) -> pl.Series:
    return ~text.is_in(UNSET)


def _modbus(rows: pl.DataFrame) -> pl.DataFrame:
    """Older logs have a row for each response alone, and newer ones a row each way that says which it is."""
    said = pl.coalesce(
        pl.col(name).str.to_lowercase().replace_strict(_SAYS_REQUEST, default=None, return_dtype=pl.Boolean)
        for name in ("pdu_type", "network_direction", "request_response")
    )
    # The newest modbus_detailed joins both into one row, but for the functions that it does not decode.
    is_unjoined = pl.lit(_is_set(rows["tid"]) & ~_is_set(rows["matched"]))
    is_response = is_unjoined & (pl.int_range(pl.len()).over(*ENDS, "tid", "func", is_unjoined) % 2 == 1)
    # Zeek calls whatever the originator sent a request, even if it mistook the server for the originator.
    rows = rows.filter(pl.coalesce(said != pl.col("is_mistaken"), ~is_response) & _is_set(rows["func"]))
    function = codes(rows["func"].str.strip_suffix("_EXCEPTION"), names.MODBUS)
    function = (function % 0x80).zip_with(_is_set(rows["exception"]), function)
    return rows.with_columns(function=function, subfunction=codes(rows["request_subfunction_code"], names.DIAGNOSTICS))


def _dnp3(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(function=codes(rows["fc_request"], names.DNP3))
    return rows.filter(_is_set(rows["fc_request"]), ~pl.col("function").is_in(dnp3.RESPONSES).fill_null(False))


def _s7comm(rows: pl.DataFrame) -> pl.DataFrame:
    kind, function = codes(rows["rosctr_code"]), codes(rows["function_code"])
    services = {name: s7.service_number(name) for name in s7.BLOCK_SERVICES}
    rows = rows.with_columns(function=function, subfunction=codes(rows["subfunction_code"], services))
    return rows.filter(
        (kind == s7.JOB) | (kind == s7.USERDATA) & pl.Series(s7.is_userdata_request(function.fill_null(0).to_numpy()))
    )


def _s7comm_plus(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(function=codes(rows["function_code"])).filter(codes(rows["opcode"]) == s7.PLUS_REQUEST)


def _cip(rows: pl.DataFrame) -> pl.DataFrame:
    function = codes(rows["cip_service_code"]).fill_null(codes(rows["cip_service"], names.CIP))
    rows = rows.with_columns(function=function, subfunction=codes(rows["class_id"]))
    return rows.filter(pl.col("direction").str.to_lowercase() == "request")


def _enip(rows: pl.DataFrame) -> pl.DataFrame:
    """Only the requests that carry no CIP, since the cip log has the others."""
    function = codes(rows["enip_command_code"]).fill_null(codes(rows["enip_command"], names.CIP))
    rows = rows.with_columns(function=function, subfunction=ethernet_ip.ENCAPSULATION)
    return rows.filter(function.is_in(ethernet_ip.LISTS), codes(rows["length"]) == 0)


def _bacnet(rows: pl.DataFrame) -> pl.DataFrame:
    kind = codes(rows["pdu_type"], names.BACNET_KINDS)
    rows = rows.with_columns(function=codes(rows["pdu_service"], names.BACNET), subfunction=kind)
    return rows.filter(kind <= bacnet.UNCONFIRMED)


def _iec104(rows: pl.DataFrame) -> pl.DataFrame:
    """Types and causes are numbers, or names such as iec104::TypeID_C_SC_NA_1 and iec104::act."""
    bare = rows.select(pl.col("type_id", "cause").str.replace(r"^(\w+::)?(TypeID_|CoT_)?", ""))
    kind, cause = codes(bare["type_id"], names.IEC_TYPES).fill_null(0), codes(bare["cause"], names.IEC_CAUSES)
    is_to_server = _is_set(rows["is_orig"]) & (codes(rows["dst_port"]) == iec104.PORT).fill_null(False)
    is_request = iec104.is_request(kind.to_numpy(), cause.fill_null(0).to_numpy(), is_to_server.to_numpy())
    return rows.with_columns(function=kind).filter(is_request, cause.is_not_null())


class _CommandLog(NamedTuple):
    """`signature`, `needed` and `others` are columns, with spaces between them."""

    protocol: Protocol
    requests: Callable[[pl.DataFrame], pl.DataFrame]
    signature: str
    needed: str
    others: str = ""

    def zeek_log(self, path: str) -> ZeekLog:
        fields = {"ts": "time", **ZEEK_ENDS, **_SYNONYMS, **{name: name for name in self._columns}}
        needed = ("time", *ENDS, *self.needed.split())
        return ZeekLog(fields, tuple(self.signature.split()), needed, partial(self._read, path))

    @property
    def _columns(self) -> list[str]:
        return [*self.needed.split(), *self.others.split(), "is_orig", *_SENDER]

    def _read(self, path: str, fields: pl.DataFrame, log: Log) -> Records:
        if set(_MODBUS_REPEATS) & set(fields.columns):
            log.pass_over(fields.height, "it repeats a part of Zeek's modbus log")
            return Records()
        log.command_logs.add("modbus_detailed" if set(_MODBUS_DETAILS) & set(fields.columns) else path)
        absent = (pl.lit("").alias(name) for name in self._columns if name not in fields.columns)
        rows = fields.with_columns(pl.all().fill_null("").str.strip_chars(), *absent)
        rows = rows.with_columns(is_mistaken=is_from_server(self.protocol), subfunction=MISSING)
        # Each row's source is made its sender, by the best that the log tells.
        is_orig = pl.col("is_orig").str.head(1).str.to_uppercase()
        rows = swapped(rows, pl.when(is_orig.is_in(["T", "F"])).then(is_orig == "F").otherwise("is_mistaken"))
        rows = rows.with_columns(
            pl.when(_is_set(rows["source_h"])).then(sender).otherwise(end).alias(end)
            for end, sender in zip(ENDS, _SENDER, strict=True)
        )
        return to_commands(self.protocol, self.requests(rows), log)


_MODBUS_COLUMNS = " ".join(["pdu_type tid exception request_subfunction_code", *_MODBUS_DETAILS, *_MODBUS_REPEATS])
_LOGS = {
    "modbus": _CommandLog(modbus.MODBUS, _modbus, "func", "func", _MODBUS_COLUMNS),
    "dnp3": _CommandLog(dnp3.DNP3, _dnp3, "fc_request fc_reply", "fc_request"),
    "s7comm": _CommandLog(s7.S7, _s7comm, "rosctr_code", "rosctr_code function_code", "subfunction_code"),
    "s7comm_plus": _CommandLog(s7.S7, _s7comm_plus, "function_name", "opcode function_code"),
    "cip": _CommandLog(ETHERNET_IP, _cip, "cip_service", "direction cip_service", "cip_service_code class_id"),
    "enip": _CommandLog(ETHERNET_IP, _enip, "enip_command", "enip_command length", "enip_command_code"),
    "bacnet": _CommandLog(bacnet.BACNET, _bacnet, "bvlc_function", "pdu_type pdu_service"),
    "iec104": _CommandLog(iec104.IEC_104, _iec104, "apci_type", "type_id cause"),
    "iec104-asdu_ident": _CommandLog(iec104.IEC_104, _iec104, "ident.type_id", "type_id cause"),
}
COMMAND_LOGS = {path: log.zeek_log(path) for path, log in _LOGS.items()}
"""By Zeek's path, which is the file's name without ".log". Between them they have each request once."""
REPEATED = {"modbus_detailed": "modbus"}
"""Logs that have the same requests as another, and are read only where that one is not."""
