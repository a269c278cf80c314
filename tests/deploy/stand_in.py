"""Plays one party of a test's own fleet, on loopback, sends what that party should not, and prints what came back."""

import json
import os
import sys
import time
from pathlib import Path

from nvflare.fuel.f3.cellnet.core_cell import CoreCell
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


def as_flare():
    """FLARE's stock server cell, with its own channels for commands and jobs."""
    kit = Kit.load(Path("kits/server").absolute(), "server")
    files = {"ca_cert": "authority.pem", "server_cert": "certificate.pem", "server_key": "tls.key"}
    credentials = {key: str(kit.path / name) for key, name in files.items()}
    cell = CoreCell("server", f"satcp://127.0.0.1:{kit.config.port}", True, credentials)
    cell.start()
    while not cell.is_cell_connected("a"):
        time.sleep(0.05)

    def send(channel, topic, payload):
        return cell.send_request(channel, topic, "a", Message({}, payload), WAIT_S).get_header("cn__return_code")

    return {
        "shell": send("admin", "sys.shell", b"ls"),
        "job": send("admin", "train.deploy", SCRIPT),
        "object": send("fedids", "ask", {"code": SCRIPT}),
    }


def as_server():
    transport = connect("server", "server", "a", "127.0.0.1")
    requests = {"script": SCRIPT, "offer": b"O" + SCRIPT}
    return {name: transport.call({"a": request}, 60)["a"].decode() for name, request in requests.items()}


def as_client(role):
    transport = connect(role, "a" if role == "site" else role, "server")
    reply = transport.call({"server": Request(verb="status").model_dump_json().encode()}, WAIT_S)["server"]
    return {"answered": isinstance(reply, bytes)}


if __name__ == "__main__":
    part = {"flare": as_flare, "server": as_server}.get(sys.argv[1])
    sys.stdout.write(json.dumps(part() if part else as_client(sys.argv[1])))
    sys.stdout.flush()
    os._exit(0)  # FLARE's threads would keep the process alive
