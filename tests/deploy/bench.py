"""Deployed sites and the coordinator, in one process and with no network between them."""

from samples import QUICK, traffic_table

from fedids import Recipe
from fedids.deploy.agent import Agent
from fedids.deploy.kit import Kit
from fedids.deploy.settings import Settings
from fedids.tables.infer import infer_schema
from fedids.training.checkpoint import Checkpoint, History
from fedids.training.loop import RunLoop
from fedids.training.plan import Plan, Setup

SCHEMA = infer_schema(traffic_table(), "label", [], "the sample")[0]
SITES = "abcde"


class WaitedError(Exception):
    pass


class Bench:
    """A fleet whose sites come and go when a test says so."""

    def __init__(self, folder):
        self.folder, self.agents, self.replies = folder, {}, []

    def start(self, names, **settings):
        for name in names:
            kit = Kit.load(self.folder / "kits" / name, "site")
            self.agents[name] = Agent(kit, Settings(self.folder / f"{name}.csv", kit.path, **settings))

    def stop(self, names):
        for name in names:
            del self.agents[name]

    def sites(self):
        return list(self.agents)

    def call(self, requests, timeout_s):
        replies = {name: self.agents[name].answer(requests[name]) for name in requests}
        self.replies += replies.values()
        return replies

    def plan(self, run="1" * 32, schema=SCHEMA, **settings):
        self.setup = Setup(Plan(run, Recipe.load("default").with_settings(QUICK | settings), schema))
        self.checkpoint = Checkpoint(History(self.setup.plan))

    @property
    def loop(self):
        return RunLoop(self.setup, self, Kit.load(self.folder / "kits/server", "server").roster, 3, self._wait)

    def advance(self, until=None):
        for self.checkpoint in self.loop.run(self.checkpoint):  # noqa: B020
            if self.checkpoint.step == until:
                break
        return self.checkpoint.history.records

    def run_through(self, run="1" * 32, **settings):
        self.plan(run, **settings)
        self.advance()
        return self.loop.finish(self.checkpoint, list(SITES))

    def model(self, name="a"):
        return (self.folder / "kits" / name / "model.onnx").read_bytes()

    def _wait(self, reason):
        raise WaitedError(reason)
