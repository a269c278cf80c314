"""A fleet made of FLARE's tasks, so that each request and answer passes FLARE's filters and enters its audit log."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedids.deploy.job.workspace import AbortedError
from fedids.federation.messages import Failure

START, REQUEST = "fedids_start", "fedids_request"
"""The names of the tasks. A site answers the first with READY if its own settings are in order."""
READY = b"ready"
HEARTBEAT = "fed.fedids_heartbeat"
"""An event from each site. FLARE itself takes ten minutes to notice that one has died."""
TASK_WAITING = "fed.fedids_task_waiting"
"""An event from the server. FLARE's sites poll for tasks, and polling fast enough for a sum would swamp the server."""

_CONTENT = "fedids"
_ABORT_CHECK_S = 0.2


def pack(content: bytes) -> Shareable:
    return Shareable({_CONTENT: content})


def unpack(shareable: Shareable) -> bytes:
    """Nothing if FLARE reports an error, or a filter has left no bytes."""
    content = shareable.get(_CONTENT) if shareable.get_return_code() == ReturnCode.OK else None
    return bytes(content) if isinstance(content, bytes | bytearray | memoryview) else b""


class TaskFleet:
    """The sites of a job. Each is there from its READY on, while its heartbeats are less than `silence_s` apart.

    A task stays with FLARE until it is answered, so a site that is late is not asked again before it has caught up.
    Whatever waits raises AbortedError once the job is aborted, so that no step is completed without its sites.
    """

    def __init__(self, controller: Controller, fl_ctx: FLContext, abort: Signal, silence_s: float) -> None:
        self._controller, self._fl_ctx, self._abort, self._silence_s = controller, fl_ctx, abort, silence_s
        self._changed = threading.Condition()
        self._last_seen: dict[str, float] = {}
        self._working: set[str] = set()
        self._started: dict[str, bytes] = {}

    def start(self, sites: Collection[str], timeout_s: float) -> dict[str, bytes]:
        """The answers of the sites that start in time. One that is slower joins the run when it is ready."""
        self._send(START, dict.fromkeys(sites, b""), self._started)
        self.wait(timeout_s, lambda: not self._working)
        return dict(self._started)

    def hear(self, site: str) -> None:
        with self._changed:
            if site in self._last_seen:
                self._last_seen[site] = time.monotonic()

    def sites(self) -> list[str]:
        with self._changed:
            return [name for name in self._heard_within(self._silence_s) if name not in self._working]

    def away(self, for_at_most_s: float) -> set[str]:
        """The sites that are silent or still at work, and that FLARE has not yet given up."""
        with self._changed:
            away = set(self._heard_within(for_at_most_s)) - set(self.sites())
        return {name for name in away if not self._controller.get_client_disconnect_time(name)}

    def call(self, requests: Mapping[str, bytes], timeout_s: float) -> dict[str, bytes | Failure]:
        answers: dict[str, bytes] = {}
        asked = requests.keys() & self.sites()
        if asked:
            self._send(REQUEST, {name: requests[name] for name in asked}, answers)
            with self._fl_ctx.get_engine().new_context() as fl_ctx:
                self._controller.fire_fed_event(TASK_WAITING, Shareable(), fl_ctx, list(asked))

        def working() -> set[str]:
            return asked.intersection(self._working, self._heard_within(self._silence_s))

        self.wait(timeout_s, lambda: not working())
        with self._changed:
            late = working()
            return {name: Failure("late" if name in late else "unreachable") for name in requests} | answers

    def wait(self, timeout_s: float, is_over: Callable[[], object]) -> None:
        ends = time.monotonic() + timeout_s
        with self._changed:
            while not (self._abort.triggered or is_over()) and (left_s := ends - time.monotonic()) > 0:
                self._changed.wait(min(left_s, _ABORT_CHECK_S))
        if self._abort.triggered:
            raise AbortedError

    def _heard_within(self, seconds: float) -> list[str]:
        since = time.monotonic() - seconds
        return [name for name, answer in self._started.items() if answer == READY and self._last_seen[name] > since]

    def _send(self, kind: str, requests: Mapping[str, bytes], answers: dict[str, bytes]) -> None:
        with self._changed:
            self._working.update(requests)
        for site, request in requests.items():
            receive, drop = partial(self._receive, answers), partial(self._drop, site, answers)
            task = Task(kind, pack(request), result_received_cb=receive, task_done_cb=drop)
            self._controller.send(task, self._fl_ctx, [site])

    def _receive(self, answers: dict[str, bytes], client_task: ClientTask, fl_ctx: FLContext) -> None:
        with self._changed:
            answers[site := client_task.client.name] = unpack(client_task.result)
            self._last_seen[site] = time.monotonic()
            self._working.discard(site)
            self._changed.notify_all()

    def _drop(self, site: str, answers: dict[str, bytes], task: Task, fl_ctx: FLContext) -> None:
        """FLARE ends a task without an answer if it gives the site up, or if a filter of the server's fails."""
        with self._changed:
            if site not in answers:
                self._working.discard(site)
                self._changed.notify_all()
