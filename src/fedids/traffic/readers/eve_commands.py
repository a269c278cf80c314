"""The requests in Suricata's modbus, dnp3 and enip events."""

import polars as pl
from polars.datatypes import DataType

from fedids.traffic.protocols.dnp3 import DNP3, RESPONSES
from fedids.traffic.protocols.ethernet_ip import ENCAPSULATION, ETHERNET_IP, LISTS
from fedids.traffic.protocols.modbus import MODBUS
from fedids.traffic.protocols.protocol import MISSING, Protocol
from fedids.traffic.readers import command_names as names
from fedids.traffic.readers.command_fields import codes, is_from_server, swapped, to_commands
from fedids.traffic.readers.formats import Log, json_records
from fedids.traffic.records import Records

_ENDS = {"timestamp": "time", "src_ip": "src_ip", "src_port": "src_port", "dest_ip": "dst_ip", "dest_port": "dst_port"}
_RAW = pl.Struct({"raw": pl.String})
_MODBUS = pl.Struct({"request": pl.Struct({"function_raw": pl.String, "diagnostic": _RAW, "mei": _RAW})})
_DNP3 = pl.Struct({"type": pl.String, "application": pl.Struct({"function_code": pl.String})})
_SERVICE = {"service": pl.String, "class_name": pl.String}
_CIP = pl.Struct({**_SERVICE, "multiple": pl.List(pl.Struct(_SERVICE))})
_ENIP = pl.Struct({"request": pl.Struct({"command": pl.String, "cip": _CIP})})


def _events(lines: pl.Series, kind: str, shape: DataType, protocol: Protocol, log: Log) -> pl.DataFrame:
    """From client to server: an event has its flow's direction, which is a guess if that was met in mid-stream."""
    events = json_records(lines, pl.Schema({**dict.fromkeys(_ENDS, pl.String()), kind: shape}), log)
    return swapped(events.rename(_ENDS).unnest(kind), is_from_server(protocol))


def _modbus(lines: pl.Series, log: Log) -> Records:
    events = _events(lines, "modbus", _MODBUS, MODBUS, log).unnest("request").drop_nulls("function_raw")
    subfunction = events["diagnostic"].struct["raw"].fill_null(events["mei"].struct["raw"])
    requests = events.with_columns(function=codes(events["function_raw"]), subfunction=codes(subfunction))
    return to_commands(MODBUS, requests, log)


def _dnp3(lines: pl.Series, log: Log) -> Records:
    events = _events(lines, "dnp3", _DNP3, DNP3, log).filter(type="request").unnest("application")
    requests = events.with_columns(function=codes(events["function_code"]), subfunction=MISSING)
    return to_commands(DNP3, requests.remove(pl.col("function").is_in(RESPONSES)), log)


def _enip(lines: pl.Series, log: Log) -> Records:
    events = _events(lines, "enip", _ENIP, ETHERNET_IP, log).unnest("request").unnest("cip").with_row_index()
    inner = events.drop(*_SERVICE).explode("multiple").unnest("multiple")
    services = pl.concat([events, inner], how="diagonal").drop_nulls("service")
    services = services.with_columns(
        function=codes(services["service"], names.CIP), subfunction=codes(services["class_name"], names.CIP_CLASSES)
    )
    lists = events.with_columns(function=codes(events["command"], names.CIP), subfunction=ENCAPSULATION)
    requests = pl.concat([services, lists.filter(pl.col("function").is_in(LISTS))], how="diagonal_relaxed")
    return to_commands(ETHERNET_IP, requests.sort("index", maintain_order=True), log)


COMMAND_EVENTS = {"modbus": _modbus, "dnp3": _dnp3, "enip": _enip}
