"""Plays one party of a test's own fleet, sends what that party should not, and prints what came back."""

import json
import sys
import time
from pathlib import Path

from nvflare.fuel.f3.message import Message

from fedids.deploy.kit import Kit
from fedids.deploy.orders import Request
from fedids.deploy.transport import Transport

SCRIPT = b"open('ran', 'w').close()"
WAIT_S = 3


def connect(role, folder, peer, listen=None):
    transport = Transport(Kit.load(Path("kits", folder), role), lambda peer, request: None, listen)
    transport.open()
    while peer not in transport.sites():
        time.sleep(0.05)
    return transport


def as_server():
    transport, heard = connect("server", "server", "a", "127.0.0.1"), []

    def note(message):
        if message.get_header("cn__topic") != "beat":
            heard.append(bytes(message.payload or b"").decode())

    def send(channel, topic, payload, origin="server"):
        """FLARE's own channels for commands and jobs among them."""
        heard.clear()
        cell.out_req_filter_reg.reg.clear()
        cell.add_outgoing_request_filter("*", "*", lambda message: message.set_header("cn__origin", origin))
        cell.send_request(channel, topic, "a", Message({"fedids_piece": ["1", 0, 1]}, payload), WAIT_S)
        return heard[0] if heard else None

    cell = transport._cell
    cell.in_filter_reg.reg.clear()
    cell.add_incoming_filter("*", "*", note)
    return transport, {
        "shell": send("admin", "sys.shell", b"ls"),
        "job": send("admin", "train.deploy", SCRIPT),
        "object": send("fedids", "ask", {"code": SCRIPT}),
        "relayed": send("fedids", "ask", b"O", origin="b"),
        "script": send("fedids", "ask", SCRIPT),
        "offer": send("fedids", "ask", b"O" + SCRIPT),
    }


def as_client(role):
    transport = connect(role, "a" if role == "site" else role, "server")
    reply = transport.call({"server": Request(verb="status").model_dump_json().encode()}, WAIT_S)["server"]
    return transport, {"answered": isinstance(reply, bytes)}


if __name__ == "__main__":
    transport, result = as_server() if sys.argv[1] == "server" else as_client(sys.argv[1])
    sys.stdout.write(json.dumps(result))
    transport.close()
