"""A party's end of the network, against a mock peer on loopback that writes FLARE's frames by hand."""

import json
import os
import socket
import ssl
import struct
import subprocess
import threading
import tracemalloc
from contextlib import ExitStack
from functools import partial

import msgpack
import pytest
from deploy.cluster import FEDIDS, LOOPBACK, PATIENCE_S, eventually, reserve_port
from nvflare.fuel.f3.cellnet.identity import CellIdentityResolver
from nvflare.fuel.f3.drivers.aio_context import AioContext
from samples import QUICK

from fedids import FedidsError
from fedids.deploy import authority
from fedids.deploy.chunks import CHUNK_BYTES, LARGEST_FROM_SITE_BYTES, Header, Reassembly, split
from fedids.deploy.connectivity import tls_context
from fedids.deploy.driver import MOST_CONNECTIONS
from fedids.deploy.kit import Kit
from fedids.deploy.transport import Transport

DATA, HELLO, READY = 1, 4, 5
PREFIX = struct.Struct(">IHBBHHHH")
CHUNK = bytes(CHUNK_BYTES)


class Peer:
    def __init__(self, connection):
        self.connection, self.file = connection, connection.makefile("rb")
        connection.settimeout(PATIENCE_S)

    def write(self, kind, header, payload):
        header = msgpack.packb({"fedids": header}) if header else b""
        prefix = PREFIX.pack(PREFIX.size + len(header) + len(payload), len(header), kind, 0, 0, 0xFED, 0, 0)
        self.connection.sendall(prefix + header + payload)

    def greet(self, name, kind=HELLO):
        self.write(kind, None, msgpack.packb({"endpoint_name": name}))
        return self

    def beat(self):
        self.write(DATA, ["beat", "", 0, 1], b"")

    def read(self, topic):
        """The next header of a topic, or None once the other end has hung up."""
        try:
            while prefix := self.file.read(PREFIX.size):
                length, header_length, kind, *_ = PREFIX.unpack(prefix)
                frame = self.file.read(length - PREFIX.size)
                if kind == DATA and (header := msgpack.unpackb(frame[:header_length])["fedids"])[0] == topic:
                    return header
        except (ConnectionError, ssl.SSLError):
            pass
        return None


class Network:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.asked = folder, stack, []
        self.holder = stack.enter_context(reserve_port())
        self.port = self.holder.getsockname()[1]
        authority.create(folder / "kits", LOOPBACK, self.port, ["a", "b"], 120)

    def kit(self, name, kits="kits"):
        return Kit.load(self.folder / kits / name, name if name in ("server", "admin") else "site")

    def start(self, name, answer=None):
        listen = LOOPBACK if name == "server" else None
        transport = Transport(self.kit(name), answer or (lambda *request: self.asked.append(request) or b""), listen)
        self.stack.callback(transport.close)
        transport.open()
        return transport

    def dial(self, holder):
        def attempt():
            plain = socket.socket()
            return plain.close() if plain.connect_ex((LOOPBACK, self.port)) else plain

        connection = tls_context(self.kit(holder)).wrap_socket(eventually(attempt, "the server"))
        return Peer(self.stack.enter_context(connection))

    def accept(self, context):
        self.holder.listen()
        self.holder.settimeout(PATIENCE_S)
        return Peer(self.stack.enter_context(context.wrap_socket(self.holder.accept()[0], server_side=True)))


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.setattr(authority, "issue_keys", partial(authority.issue_keys, paillier_bits=256))
    monkeypatch.setattr(CellIdentityResolver, "require_match", lambda *_: None)  # as in FLARE before 2.9
    with ExitStack() as stack:
        yield Network(tmp_path, stack)


@pytest.mark.parametrize(
    ("holder", "name"),
    [("b", "a"), ("b", "admin.0123456789abcdef"), ("b", "b.2"), ("b", " b"), ("admin", "a"), ("server", "a")],
)
def test_a_false_name_is_refused_and_its_owner_stays_connected(network, caplog, holder, name):
    server = network.start("server")
    network.dial("a").greet("a").beat()
    owner = eventually(server.connections, "site a")
    assert network.dial(holder).greet(name).read("beat") is None
    assert server.connections() == owner
    assert f"the certificate of {holder} is refused" in caplog.text


def test_a_peer_cannot_change_its_name(network):
    network.start("server")
    assert network.dial("b").greet("b").greet("a").read("ask") is None


@pytest.mark.parametrize(("holder", "is_served"), [("server", True), ("b", False), ("admin", False)])
def test_a_site_takes_only_the_servers_certificate_for_the_server(network, holder, is_served):
    network.start("a")
    peer = network.accept(tls_context(network.kit(holder), listening=True)).greet("server", READY)
    assert (peer.read("beat") is not None) == is_served


def test_a_connection_closes_though_it_was_made_while_the_dialling_thread_stood_still(network, monkeypatch):
    run, is_connected = AioContext.run_coro, threading.Event()
    monkeypatch.setattr(AioContext, "run_coro", lambda *work: (run(*work), is_connected.wait(PATIENCE_S))[0])
    network.holder.listen()
    site = network.start("a")
    peer = network.accept(tls_context(network.kit("server"), listening=True))
    peer.file.peek(1)  # The site's greeting.
    is_connected.set()
    site.close()
    assert peer.read("ask") is None


def test_a_site_does_not_trust_the_systems_certificate_authorities(network, tmp_path, monkeypatch):
    authority.create(tmp_path / "other", LOOPBACK, network.port, ["a"], 120)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other/server/authority.pem"))
    context = tls_context(network.kit("server", "other"), listening=True)
    context.verify_mode = ssl.CERT_NONE
    network.start("a")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        network.accept(context)


@pytest.mark.parametrize(("holder", "topic"), [("a", "answer"), ("a", "ask"), ("admin", "ask"), ("server", "ask")])
def test_unfinished_messages_do_not_pile_up(network, holder, topic):
    if holder == "server":
        network.start("a")
        peer = network.accept(tls_context(network.kit(holder), listening=True)).greet("server", READY)
    else:
        server = network.start("server")
        peer = network.dial(holder).greet("a" if holder == "a" else "admin.0123456789abcdef")
    tracemalloc.start()
    network.stack.callback(tracemalloc.stop)
    for number in range(200):
        peer.write(DATA, [topic, str(number), number % 2, 3], CHUNK)
    if holder == "a":  # what the server asks next is answered after all of that
        call = threading.Thread(target=server.call, args=({"a": b""}, PATIENCE_S))
        eventually(server.sites, "site a")
        call.start()
        peer.write(DATA, ["answer", peer.read("ask")[1], 0, 1], b"")
        call.join()
    else:
        peer.write(DATA, ["ask", "last", 0, 1], b"whole")
        assert peer.read("answer")[1] == "last"
    assert tracemalloc.get_traced_memory()[1] < 20 * CHUNK_BYTES
    assert [request for _, request in network.asked] == ([] if holder == "a" else [b"whole"])


def test_requests_do_not_queue_behind_one_that_takes_long(network):
    answered, go_on = [], threading.Event()
    site = network.start("a", lambda _, request: answered.append(request) or (go_on.wait(PATIENCE_S) and b""))
    peer = network.accept(tls_context(network.kit("server"), listening=True)).greet("server", READY)
    for number in range(50):
        peer.write(DATA, ["ask", str(number), 0, 1], b"%d" % number)
        eventually(lambda: answered, "the first request")
    eventually(lambda: site.connections()["server"].request == ("49", b"49"), "the last request")
    go_on.set()
    assert [peer.read("answer")[1] for _ in range(2)] == ["0", "49"]
    assert answered == [b"0", b"49"]


def test_a_frame_past_the_limit_ends_the_connection_before_it_is_read(network):
    network.start("server")
    peer = network.dial("a").greet("a")
    peer.connection.sendall(PREFIX.pack(2 * CHUNK_BYTES, 0, DATA, 0, 0, 0xFED, 0, 0))
    assert peer.read("ask") is None


def test_one_certificate_holds_only_so_many_connections(network):
    server = network.start("server")
    peers = []
    for number in range(MOST_CONNECTIONS + 1):
        peers.append(network.dial("admin").greet(f"admin.{number:016x}"))
        peers[-1].beat()
        assert peers[-1].read("beat")
    assert peers[0].read("ask") is None
    eventually(lambda: len(server.connections()) == MOST_CONNECTIONS, "the others")


def test_a_long_message_arrives_whole(network):
    server, content = network.start("server"), os.urandom(3 * CHUNK_BYTES + 1)
    network.start("a", lambda _, request: request[::-1])
    eventually(server.sites, "site a")
    assert server.call({"a": content}, PATIENCE_S) == {"a": content[::-1]}


def test_a_message_past_the_limit_is_neither_sent_nor_kept():
    with pytest.raises(FedidsError, match="past the limit"):
        next(split("ask", "1", bytes(CHUNK_BYTES + 1), CHUNK_BYTES))
    unfinished = Reassembly(LARGEST_FROM_SITE_BYTES)
    for chunks in (0, -1, LARGEST_FROM_SITE_BYTES // CHUNK_BYTES + 1):
        assert [unfinished.add(Header("answer", "1", number, chunks), CHUNK) for number in range(2)] == [None, None]
        assert unfinished == Reassembly(LARGEST_FROM_SITE_BYTES)


def plant(folder, *modules):
    """Code that leaves a mark if it is ever imported."""
    folder.mkdir(exist_ok=True)
    for module in modules:
        (folder / f"{module}.py").write_text(f"open({str(folder / 'imported')!r}, 'w').close()")
    return folder / "imported"


@pytest.mark.parametrize("named_by", ["a file", "the environment"])
def test_no_party_loads_flares_settings_or_the_code_that_they_name(make_cluster, tmp_path, monkeypatch, named_by):
    mark = plant(tmp_path / "below", "planted")
    if named_by == "a file":
        settings = {"comm_driver_path": str(mark.parent), "heartbeat_interval": "not a number"}
        (mark.parent / "comm_config.json").write_text(json.dumps(settings))
    else:
        monkeypatch.setenv("NVFLARE_COMM_DRIVER_PATH", str(mark.parent))
        monkeypatch.setenv("NVFLARE_HEARTBEAT_INTERVAL", "not a number")
    cluster = make_cluster("a")
    cluster.start_all()
    assert cluster.run("status", "kits/admin")[0] == 0
    cluster.await_log("a", "is connected")
    assert not mark.exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "a.csv", "--out=run", "--sites=2", "--workers=2"],
        ["compare", "a.csv", "--out=run", "--sites=2", "--workers=2", "--seeds=1"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_workers_import_nothing_from_the_working_folder(make_cluster, tmp_path, arguments):
    make_cluster("a")
    mark = plant(tmp_path, "loky", "signal", "random")
    as_installed = [FEDIDS[0], "-c", f"import sys; del sys.path[0]; {FEDIDS[2]}"]
    settings = [f"--set={key}={value}" for key, value in QUICK.items()]
    done = subprocess.run([*as_installed, *arguments, *settings], cwd=tmp_path, capture_output=True, timeout=PATIENCE_S)
    assert (done.returncode, mark.exists()) == (0, False), done.stderr.decode()


def test_a_plot_ignores_a_matplotlibrc_in_the_working_folder(tmp_path):
    (tmp_path / "types.csv").write_text("willingness,share\n1,1\n2,1\n")
    (tmp_path / "matplotlibrc").write_text("figure.facecolor: 123456\n")
    subprocess.run(
        [*FEDIDS, "contracts", "types.csv", "--plot=plot.svg"], cwd=tmp_path, check=True, capture_output=True
    )
    assert "#123456" not in (tmp_path / "plot.svg").read_text()
