"""The least of FLARE's runtime that a controller and its executors need, in one process and with no network."""

import shutil
from types import SimpleNamespace

from deploy.job.deployment import fleet
from nvflare.apis.analytix import ANALYTIC_EVENT_TYPE, AnalyticsData
from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask
from nvflare.apis.dxo import from_shareable
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContextManager
from nvflare.apis.signal import Signal
from nvflare.apis.workspace import Workspace
from samples import QUICK

from fedids.deploy.job.controller import RunController
from fedids.deploy.job.executor import SiteExecutor


def make_workspace(path, role):
    for name, content in {f"startup/fed_{role}.json": "{}", "local/resources.json.default": "{}"}.items():
        (path / name).parent.mkdir(parents=True)
        (path / name).write_text(content)
    return path


class Engine:
    """A party's. It keeps the events that are fired, with their data."""

    def __init__(self, workspace, name, job, clients=()):
        self.events, self._workspace, self._clients = [], Workspace(str(workspace), name), clients
        app = {FLContextKey.APP_ROOT: self._workspace.get_app_dir(job)}
        self.new_context = FLContextManager(self, name, job, private_stickers=app).new_context

    def get_workspace(self):
        return self._workspace

    def get_clients(self):
        return [Client(name, "") for name in self._clients]

    def fire_event(self, event_type, fl_ctx):
        self.events.append((event_type, fl_ctx.get_prop(FLContextKey.EVENT_DATA)))

    def fired(self, event_type):
        return [data for kind, data in self.events if kind == event_type]


class Runtime:
    """Works in a bench's folder. Each task is answered before the next is sent."""

    def __init__(self, folder, sites):
        self.folder, self.sites, self._jobs = folder, sites, 0
        fleet("server", folder / "kits/server", "--flare", make_workspace(folder / "server", "server"))
        for name in sites:
            make_workspace(folder / name, "client")
            self.set_up(name)

    def set_up(self, name, *options, kit=None):
        kit, data = self.folder / "kits" / (kit or name), self.folder / f"{name}.csv"
        fleet("site", kit, "--data", data, "--flare", self.folder / name, *options)

    def write_job(self, *options):
        given = ["--schema", self.folder / "schema.json", *(f"--set={key}={value}" for key, value in QUICK.items())]
        fleet("job", self.folder / "kits/admin", "--out", self.folder / "job", *given, *options)

    def run(self, clients=None, intercept=lambda site, abort: None):
        """`intercept` is called before each task. Gives the run's folder, why the job failed, and what was tracked."""
        self._jobs += 1
        job, abort, clients = f"job-{self._jobs}", Signal(), clients or self.sites
        server = Engine(self.folder / "server", "server", job, clients)
        shutil.copytree(self.folder / "job/app_server", self.folder / "server" / job / "app_server")
        sites = {name: (SiteExecutor(), Engine(self.folder / name, name, job).new_context()) for name in clients}

        def send(task, fl_ctx, targets, *_):
            [name], client_task = targets, ClientTask(Client(targets[0], ""), task)
            executor, context = sites[name]
            client_task.result = intercept(name, abort) or executor.execute(task.name, task.data, context, abort)
            task.result_received_cb(client_task=client_task, fl_ctx=fl_ctx)
            task.task_done_cb(task=task, fl_ctx=fl_ctx)

        controller = RunController()
        controller.communicator = SimpleNamespace(send=send, get_client_disconnect_time=lambda name: None)
        try:
            controller.control_flow(abort, server.new_context())
        finally:
            for executor, context in sites.values():
                executor.handle_event(EventType.ABOUT_TO_END_RUN, context)
        tracked = {}
        for point in (AnalyticsData.from_dxo(from_shareable(data)) for data in server.fired(ANALYTIC_EVENT_TYPE)):
            tracked.setdefault(point.tag, []).append((point.step, point.value))
        failure = "".join(server.fired(EventType.FATAL_SYSTEM_ERROR))
        return SimpleNamespace(path=self.folder / "server" / job / "run", failure=failure, tracked=tracked)
