"""The one table of services: what a port usually serves."""

from typing import NamedTuple


class Service(NamedTuple):
    """A named service and its ports.

    `since` is the first version of the flow features that tells these ports apart; earlier ones never change.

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
    # Plants and buildings.
    Service("modbus", (802,), since=2),
    Service("opc-ua", (4843,), since=2),
    Service("ethernet-ip", (2221,), since=2),
    Service("iec-104", (19998,), since=2),
    Service("dnp3", (19999,), since=2),
    Service("ads", (8016, 48898, 48899), since=2),
    Service("fins", (9600,), since=2),
    Service("melsec", (5006, 5007), since=2),
    Service("profinet", (34962, 34963, 34964), since=2),
    Service("ethercat", (34980,), since=2),
    Service("hart-ip", (5094,), since=2),
    Service("fieldbus-hse", (1089, 1090, 1091), since=2),
    Service("ge-srtp", (18245, 18246), since=2),
    Service("codesys", (1200, 1217, 2455, 11740), since=2),
    Service("pcworx", (1962, 20547), since=2),
    Service("dlms", (4059,), since=2),
    Service("knx", (3671,), since=2),
    Service("niagara-fox", (1911, 4911), since=2),
    Service("ptp", (319, 320), since=2),
    Service("amqp", (5671, 5672), since=2),
    # Offices.
    Service("desktop", (5800, 5901, 5902, 5903), since=2),
    Service("winrm", (5985, 5986), since=2),
    Service("kerberos", (88, 464), since=2),
    Service("ldap", (389, 636, 3268, 3269), since=2),
    Service("radius", (1812, 1813), since=2),
    Service("nfs", (111, 2049), since=2),
    Service("tftp", (69,), since=2),
    Service("syslog", (514, 6514), since=2),
    Service("printing", (515, 631, 9100), since=2),
    Service("mail", (110, 143, 993, 995), since=2),
    Service("dns", (853,), since=2),
    Service("database", (1433, 1434, 1521, 3306, 5432, 6379, 11211, 27017), since=2),
    Service("vpn", (500, 1194, 1701, 1723, 4500), since=2),
    Service("stun", (3478,), since=2),
    Service("sip", (5060, 5061), since=2),
    Service("chargen", (19,), since=2),
)
