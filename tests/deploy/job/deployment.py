"""A stock FLARE deployment of real processes, from FLARE's own provisioning, with custom code turned off.

FLARE listens on every address and probes for its own, so this starts only where there is nothing but loopback.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from deploy.cluster import PATIENCE_S, eventually
from nvflare.apis.fl_exception import FLCommunicationError
from nvflare.fuel.flare_api.api_spec import NoConnection
from nvflare.fuel.flare_api.flare_api import new_secure_session
from typer.testing import CliRunner

from fedids.cli.main import app
from fedids.training.checkpoint import Checkpoint

ADMIN, SERVER = "admin@example.org", "localhost"
_BUILDERS = [
    "workspace.WorkspaceBuilder",
    "static_file.StaticFileBuilder",
    "cert.CertBuilder",
    "signature.SignatureBuilder",
]
_RIGHTS = dict.fromkeys(["submit_job", "manage_job", "download_job", "view", "operate"], "any") | {"byoc": "none"}


def fleet(*arguments):
    """What a `fedids fleet` command prints."""
    result = CliRunner().invoke(app, ["fleet", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


class Deployment:
    """Site NAME learns from `folder/NAME.csv`. No party can import PyTorch, as with the `flare` extra alone."""

    def __init__(self, folder, sites, silence_s=120):
        assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"], "not isolated"
        self.folder, self.sites, self.kits = Path(folder), list(sites), Path(folder) / "kits"
        self.processes, self.admin = {}, None
        (missing := self.folder / "missing").mkdir()
        (missing / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\", name='torch')")
        self._environment = os.environ | {
            "HOME": str(self.folder),
            "OMP_NUM_THREADS": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(missing), os.environ.get("PYTHONPATH")])),
        }
        self._provision()
        fleet("init", f"--server={SERVER}", f"--sites={','.join(sites)}", f"--silence={silence_s}", "--out", self.kits)
        fleet("server", self.kits / "server", "--flare", self.workspace(SERVER))

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.admin:
            self.admin.close()
        for name in list(self.processes):
            self.kill(name)
        if failure:
            for log in sorted([*self.folder.glob("*.log"), *self.kits.glob("*/site.log")]):
                sys.stderr.write(f"--- {log}\n{log.read_text()[-3000:]}")

    def workspace(self, name):
        return self.folder / "flare/drill/prod_00" / name

    def give_clients_up_after(self, seconds):
        """In place of FLARE's ten minutes."""
        path = self.workspace(SERVER) / "local/resources.json"
        resources = json.loads(path.read_text())
        resources["servers"][0]["heart_beat_timeout"] = seconds
        path.write_text(json.dumps(resources))

    def set_up(self, name, *options):
        fleet(
            "site", self.kits / name, "--data", self.folder / f"{name}.csv", "--flare", self.workspace(name), *options
        )

    def start(self):
        for name in (SERVER, *self.sites):
            with (self.folder / f"{name}.log").open("a") as log:
                self.processes[name] = subprocess.Popen(
                    [self.workspace(name) / "startup/sub_start.sh", "--once"],
                    cwd=self.workspace(name),
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            if name == SERVER:
                self.await_log(SERVER, "Server started")
        for name in self.sites:
            self.await_log(name, "Connected to server")
        self.admin = eventually(self._log_in, "the admin's session")

    def write_job(self, name, *options):
        fleet(
            "job", self.kits / "admin", "--schema", self.folder / "schema.json", "--out", self.folder / name, *options
        )

    def submit(self, name):
        return self.admin.submit_job(str(self.folder / name))

    def submit_by_command(self, name):
        kit = self.workspace(ADMIN)
        return json.loads(
            self._nvflare("job", "submit", "-j", name, "--startup-kit", kit, "--format=json", "--connect-timeout=60")
        )["data"]["job_id"]

    def end_of(self, job):
        """FLARE's last status of a job."""
        return self.admin.wait_for_job(job, timeout=2 * PATIENCE_S, poll_interval=0.5)["status"]

    def result(self, job):
        """The job's workspace, as the admin downloads it."""
        return Path(self.admin.download_job_result(job)) / "workspace"

    def family(self, name):
        """A party's process, and those of its jobs."""
        parent = psutil.Process(self.processes[name].pid)
        return [parent, *parent.children(recursive=True)]

    def kill(self, name):
        for process in self.family(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.processes.pop(name).wait()

    def log(self, name):
        """All that FLARE has logged at a party."""
        return (self.folder / f"{name}.log").read_text()

    def await_log(self, name, text):
        eventually(lambda: text in self.log(name), f"{text!r} from {name}", 0.1)

    def checkpoint(self, name):
        """The server's, of the job in the folder `name`."""
        run = json.loads((self.folder / name / "app_server/config/order.json").read_text())["plan"]["run"]
        path = self.kits / "server/runs" / run / "checkpoint.safetensors"
        return Checkpoint.load(path) if path.exists() else None

    def await_step(self, name, step):
        def is_reached():
            assert "Server runner finished" not in self.log(SERVER).rpartition("Got the job")[2], "the job has ended"
            return (stored := self.checkpoint(name)) and stored.step >= step

        eventually(is_reached, f"step {step}", 0.1)

    def _log_in(self):
        with suppress(FLCommunicationError, NoConnection):  # FLARE gives a busy server only a few seconds
            return new_secure_session(ADMIN, str(self.workspace(ADMIN)), timeout=30, command_timeout=60)
        return None

    def _nvflare(self, *arguments):
        done = subprocess.run(["nvflare", *arguments], cwd=self.folder, env=self._environment, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout

    def _provision(self):
        participants = [
            {"name": SERVER, "type": "server", "fed_learn_port": 8002},
            {"name": ADMIN, "type": "admin", "role": "project_admin"},
            *({"name": name, "type": "client"} for name in self.sites),
        ]
        project = {
            "api_version": 3,
            "name": "drill",
            "participants": [party | {"org": "example"} for party in participants],
            "builders": [{"path": f"nvflare.lighter.impl.{builder}"} for builder in _BUILDERS],
        }
        (self.folder / "project.yml").write_text(json.dumps(project))
        self._nvflare("provision", "-p", "project.yml", "-w", "flare")
        policy = {"format_version": "1.0", "permissions": {"project_admin": _RIGHTS}}
        for name in (SERVER, *self.sites):
            (self.workspace(name) / "local/authorization.json").write_text(json.dumps(policy))
        # The server's job store would be shared by every deployment on this machine.
        resources = self.workspace(SERVER) / "local/resources.json.default"
        resources.write_text(resources.read_text().replace("/tmp/nvflare", str(self.folder / "store")))
