"""A site, as FLARE's executor."""

import logging
import os
import threading
from contextlib import ExitStack
from logging.handlers import RotatingFileHandler
from pathlib import Path

from nvflare.apis.client_engine_spec import ClientEngineSpec
from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedids.deploy.agent import Agent
from fedids.deploy.job import workspace
from fedids.deploy.job.tasks import HEARTBEAT, READY, START, TASK_WAITING, pack, unpack
from fedids.deploy.settings import SiteOptions
from fedids.errors import FedidsError

log = logging.getLogger(__name__)

LOG_FILE = "site.log"
_LOG_BYTES = 10 << 20
_POLL_S = 2.0
"""How often a site asks for a task that it has not been told of."""
_HEARTBEATS = 6
"""So many are sent within the silence allowed."""


class SiteExecutor(Executor):  # type: ignore[misc]
    """Hands each task to the site's agent.

    It takes no arguments, so a job can name no path and change no policy: all comes from the site's own settings.
    It raises nothing either. FLARE would send the text to the server, and fail the whole job for one site's fault.
    """

    def __init__(self) -> None:
        super().__init__()
        self._agent: Agent | None = None
        self._held, self._lock = ExitStack(), threading.Lock()
        self._task_waiting, self._ended = threading.Event(), threading.Event()

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        answer = b""
        with self._lock:
            try:
                if task_name == START:
                    self._agent = self._agent or self._start(fl_ctx, abort_signal)
                    answer = READY
                elif self._agent:
                    answer = self._agent.answer(unpack(shareable))
            except workspace.AbortedError:
                pass
            except Exception as error:
                log.error("%s", error, exc_info=not isinstance(error, FedidsError | OSError))
        return pack(answer)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == TASK_WAITING:
            self._task_waiting.set()
        elif event_type == EventType.BEFORE_PULL_TASK:
            self._task_waiting.wait(_POLL_S)
            self._task_waiting.clear()
        elif event_type == EventType.ABOUT_TO_END_RUN:
            self._ended.set()
            with self._lock:
                self._agent = None
                self._held.close()

    def _start(self, fl_ctx: FLContext, abort: Signal) -> Agent:
        options, kit = workspace.load(Path(fl_ctx.get_workspace().get_root_dir()), SiteOptions)
        if kit.config.name != (client := fl_ctx.get_identity_name()):
            raise FedidsError(f"{kit.path} is the kit of {kit.config.name}, and FLARE knows this site as {client}.")
        self.log_info(fl_ctx, f"From here on, fedids logs to {kit.path / LOG_FILE}.")
        self._log_to(kit.path / LOG_FILE)
        self._held.callback(os.close, workspace.await_lock(kit, abort))
        agent = Agent(kit, options.settings())
        period_s = kit.config.silence_s / _HEARTBEATS
        threading.Thread(target=self._send_heartbeats, args=[fl_ctx.get_engine(), period_s], daemon=True).start()
        log.info("%s takes part in job %s.", client, fl_ctx.get_job_id())
        return agent

    def _log_to(self, path: Path) -> None:
        """The site's log can quote its rows. FLARE streams a job's errors to the server, and shows admins the rest."""
        own, handler = logging.getLogger("fedids"), RotatingFileHandler(path, "a", _LOG_BYTES, 1, "utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        own.addHandler(handler)
        own.setLevel(logging.INFO)
        own.propagate = False
        self._held.callback(handler.close)
        self._held.callback(own.removeHandler, handler)

    def _send_heartbeats(self, engine: ClientEngineSpec, period_s: float) -> None:
        while not self._ended.wait(period_s):
            with engine.new_context() as fl_ctx:
                self.fire_fed_event(HEARTBEAT, Shareable(), fl_ctx)
