"""The industrial protocols whose requests become commands: a file for each, and what they share."""

from fedids.traffic.protocols.bacnet import BACNET
from fedids.traffic.protocols.dnp3 import DNP3
from fedids.traffic.protocols.ethernet_ip import ETHERNET_IP
from fedids.traffic.protocols.iec104 import IEC_104
from fedids.traffic.protocols.modbus import MODBUS
from fedids.traffic.protocols.s7 import S7

PROTOCOLS = {protocol.name: protocol for protocol in (MODBUS, S7, DNP3, IEC_104, ETHERNET_IP, BACNET)}


def function_name(protocol: str, function: int, operation: str | None = None) -> str:
    """A function's name for people, such as "write single coil", or "function 99" for one that has none.

    Give the command's `operation` too where it is known: one number can stand for several requests, as BACnet's 8 does
    for "who-is" and "add list element", and Modbus's 8 for its sub-functions.
    """
    return PROTOCOLS[protocol].function_name(function, operation)
