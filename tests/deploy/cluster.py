"""A fleet of real processes on loopback, driven by the same commands that an operator types."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from samples import traffic_table

from fedids.deploy import authority
from fedids.tables.infer import infer_schema
from fedids.training.checkpoint import Checkpoint

LOOPBACK = "127.0.0.1"
PATIENCE_S = 240
FEDIDS = [sys.executable, "-c", "from fedids.cli.main import main; main()"]


def eventually(check, what, pause_s=0.02):
    ends = time.monotonic() + PATIENCE_S
    while not (found := check()):
        assert time.monotonic() < ends, f"gave up waiting for {what}"
        time.sleep(pause_s)
    return found


def write_tables(folder, sites):
    """A small table for each site, and their schema.json."""
    for seed, name in enumerate(sites):
        traffic_table(300, seed).write_csv(folder / f"{name}.csv")
    schema, _ = infer_schema(traffic_table(), "label", [], "the sample")
    (folder / "schema.json").write_text(schema.model_dump_json())


def reserve_port():
    """A bound socket that does not listen keeps others off its port, and lets the server have it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return holder


def set_port(kit, port):
    card = json.loads((kit / "kit.json").read_text())
    (kit / "kit.json").write_text(json.dumps(card | {"port": port}))


class Cluster:
    """Site NAME learns from `folder/NAME.csv`, unless it is started with other data."""

    def __init__(self, folder, sites, silence_s=120, kits=None):
        self.folder, self.sites, self.kits = Path(folder), list(sites), Path(folder) / "kits"
        self.processes, self._relays, self._holder = {}, [], reserve_port()
        self.port = self._holder.getsockname()[1]
        if kits:
            for kit in shutil.copytree(kits, self.kits).iterdir():
                set_port(kit, self.port)
        else:
            authority.create(self.kits, LOOPBACK, self.port, self.sites, silence_s)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for name in list(self.processes):
            self.kill(name)
        for relay in self._relays:
            relay.close()
        self._holder.close()
        if failure:
            sys.stderr.writelines(f"--- {log.name}\n{log.read_text()}" for log in sorted(self.folder.glob("*.log")))

    def start(self, name, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [*FEDIDS, "fleet", *map(str, arguments)],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )

    def start_server(self):
        self.start("server", "server", "kits/server")

    def start_site(self, name, *options, data=None):
        self.start(name, "site", f"kits/{name}", "--data", data or f"{name}.csv", *options)

    def start_all(self, *options):
        self.start_server()
        for name in self.sites:
            self.start_site(name, *options)

    def start_training(self, *options, out="run"):
        self.start("train", "train", "kits/admin", "--out", out, *options)

    def end_of(self, name):
        """The exit status."""
        status = self.processes[name].wait(PATIENCE_S)
        del self.processes[name]
        return status

    def run(self, *arguments):
        """A command's exit status and all that it printed."""
        (self.folder / "command.log").unlink(missing_ok=True)
        self.start("command", *arguments)
        return self.end_of("command"), self.log("command")

    def train(self, *options, out="run"):
        return self.run("train", "kits/admin", "--out", out, *options)

    def kill(self, name):
        self.processes[name].kill()
        self.end_of(name)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def await_log(self, name, text, times=1):
        eventually(lambda: self.log(name).count(text) >= times, f"{text!r} from {name}")

    def progress(self):
        """What the server has recorded of its latest run."""
        statuses = [json.loads(file.read_text()) for file in self.kits.glob("server/runs/*/status.json")]
        return max(statuses, key=lambda status: status["started"], default={"step": 0, "taking_part": []})

    def await_step(self, step):
        eventually(lambda: self.progress()["step"] >= step, f"step {step}")

    def await_taking_part(self, sites):
        eventually(lambda: set(self.progress()["taking_part"]) == set(sites), f"a step of {sites}")

    def records(self, out="run"):
        return Checkpoint.load(self.folder / out / "checkpoint.safetensors").history.records

    def relay(self, name):
        """Put a line that can be slowed or cut between a site and the server."""
        self._relays.append(Relay(self.port))
        set_port(self.kits / name, self._relays[-1].port)
        return self._relays[-1]


class Relay:
    """A cut loses whatever is sent and closes nothing, and the connections that it caught stay dead for good."""

    def __init__(self, target):
        self.delay_s, self.carried = 0.0, 0
        self._target, self._is_cut, self._cuts = target, False, 0
        self._sockets = [socket.create_server((LOOPBACK, 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut, self._cuts = True, self._cuts + 1

    def mend(self):
        self._is_cut = False

    def close(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._sockets[0].accept()
                self._sockets += [near, far := socket.socket()]
                if self._is_cut or far.connect_ex((LOOPBACK, self._target)):
                    near.close()
                    continue
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink, self._cuts), daemon=True).start()

    def _carry(self, source, sink, cuts):
        with suppress(OSError):
            while content := source.recv(1 << 16):
                time.sleep(self.delay_s)
                if cuts == self._cuts:
                    sink.sendall(content)
                    self.carried += len(content)
        if cuts == self._cuts:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
