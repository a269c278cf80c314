import fcntl
import os
import socket
import struct
import sys
from threading import Event

import polars as pl
import pytest
from isolation import isolated, knock, set_link
from wire import CLIENT, MAC, SERVER, datagram, frame, udp

from fedids.errors import FedidsError
from fedids.traffic.live.interface import Interface
from fedids.traffic.records import Records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="live capture needs Linux")


def started(name):
    interface, stop = Interface(name), Event()
    batches = (records.flows for records in interface.batches(stop))
    assert next(batches).is_empty()
    return interface, stop, batches


def count_loopback():
    for name in ("lo", "any"):
        interface, stop, batches = started(name)
        set_link("lo", up=False)
        next(batches)
        set_link("lo", up=True)
        knock(range(1, 101))
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(bytes(1000), ("127.0.0.1", 9))
        stop.set()
        flows = pl.concat(batches)
        attempts = flows.filter(protocol="tcp").sort("dst_port")
        assert attempts["dst_port"].to_list() == list(range(1, 101))
        kinds = attempts.select("src_ip", "src_packets", "dst_packets", "src_flags", "dst_flags").unique()
        assert kinds.rows() == [("127.0.0.9", 1, 1, "S", "R")]
        assert flows.filter(protocol="udp")["src_ip_bytes"].to_list() == [1028]
        assert +interface.counts() == {"packets": 202}


def test_each_packet_is_counted_once_and_in_full_also_after_the_link_was_down():
    isolated(count_loopback)


def read_mirror():
    interface, stop = Interface("lo"), Event()
    batches = interface.batches(stop)
    next(batches)
    name = b"\x3f" + b"a" * 63
    answer = (
        struct.pack(">6H", 7, 0x8180, 1, 1, 0, 0) + name * 3 + b"\0\0\1\0\1\xc0\x0c\0\1\0\1\0\0\0\0\0\4\xcb\0\x71\5"
    )
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 4789))
        for _ in range(2):
            collector.sendto(b"\x08" + bytes(7) + frame(datagram(answer, (53, 40000))), collector.getsockname())
    stop.set()
    found = Records.concat(batches)
    assert found.flows["dst_ip", "dst_port", "dst_packets"].rows() == [(CLIENT, 53, 1)]
    assert found.names["ip"].to_list() == ["203.0.113.5"]
    assert found.claims["mac", "ip"].row(0) == (MAC, CLIENT)
    assert found.tunnels["src_ip", "kind"].row(0) == ("127.0.0.1", "vxlan")
    assert not interface.counts()["unreadable"]


def test_a_mirror_is_opened_with_its_payloads_and_its_copies_count_once():
    isolated(read_mirror)


def read_tunnel():
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, 0x400454CA, struct.pack("16sH22x", b"tun0", 0x1001))  # TUNSETIFF, for bare IP
    set_link("tun0", up=True)
    _, _, batches = started("tun0")
    os.write(tunnel, udp(payload=500))
    os.close(tunnel)
    seen = []
    with pytest.raises(FedidsError, match="tun0 was removed"):
        seen.extend(batches)
    assert pl.concat(seen).filter(protocol="udp").select("src_ip", "dst_ip", "src_ip_bytes").rows() == [
        (CLIENT, SERVER, 528)
    ]


@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="needs /dev/net/tun")
def test_a_link_without_ethernet_is_read_and_its_removal_loses_no_flow():
    isolated(read_tunnel)


def test_an_unknown_interface_is_refused_with_the_choices():
    with pytest.raises(FedidsError, match=r"no interface eth99\. Choose among .*lo"):
        Interface("eth99")


def test_missing_rights_name_the_capability(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(socket, "socket", refuse)
    with pytest.raises(FedidsError, match="CAP_NET_RAW"):
        started("lo")
