import fcntl
import os
import socket
import struct
import sys
from threading import Event

import polars as pl
import pytest
from isolation import isolated, knock, set_link
from wire import CLIENT, SERVER, udp

from fedids.errors import FedidsError
from fedids.traffic.live.interface import Interface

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
