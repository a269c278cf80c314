"""The one table of services: what a port usually serves."""

from typing import NamedTuple


class Service(NamedTuple):
    """`since` is the first version of the flow features that tells these ports apart; earlier ones never change.

    A port that is not `listening` is used by clients or by both ends, and does not show which end is the server.
    """

    name: str
    ports: tuple[int, ...]
    since: int = 1
    listening: bool = True


SERVICES = (
    Service("ftp", (20, 21)),
    Service("ssh", (22,)),
    Service("telnet", (23, 2323)),
    Service("mail", (25, 465, 587)),
    Service("dns", (53,)),
    Service("dhcp", (67, 546, 547)),
    Service("dhcp", (68,), listening=False),
    Service("ntp", (123,)),
    Service("snmp", (161, 162)),
    Service("http", (80, 8000, 8080)),
    Service("https", (443, 8443)),
    Service("desktop", (3389, 5900)),
    Service("windows", (135, 137, 138, 139, 445)),
    Service("discovery", (1900, 3702, 5353, 5355), listening=False),
    Service("mqtt", (1883, 8883)),
    Service("coap", (5683, 5684)),
    Service("rtsp", (554,)),
    Service("s7", (102,)),
    Service("modbus", (502,)),
    Service("opc-ua", (4840,)),
    Service("ethernet-ip", (2222, 44818)),
    Service("iec-104", (2404,)),
    Service("dnp3", (20000,)),
    Service("bacnet", (47808,)),
    Service("database", (3306, 5432), since=2),
    Service("sip", (5060,), since=2),
)

_LISTENING = dict.fromkeys(range(1024), True) | {port: own.listening for own in SERVICES for port in own.ports}
SERVER_PORTS = tuple(port for port, listening in _LISTENING.items() if listening)
"""These mark the destination of a flow whose beginning was missed."""
