"""The coordinator, as FLARE's controller."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from nvflare.apis.analytix import AnalyticsDataType
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.signal import Signal
from nvflare.apis.utils.analytix_utils import create_analytic_dxo, send_analytic_dxo
from nvflare.widgets.info_collector import InfoCollector

from fedids.deploy.connectivity import LogOnChange
from fedids.deploy.job import tracking, workspace
from fedids.deploy.job.tasks import HEARTBEAT, READY, TaskFleet
from fedids.deploy.kit import Kit
from fedids.deploy.orders import Order
from fedids.deploy.settings import KitOptions
from fedids.deploy.training import write_result
from fedids.errors import FedidsError
from fedids.text import listed, listed_with
from fedids.training.checkpoint import Checkpoint, History
from fedids.training.folder import CHECKPOINT_FILE, RunFolder
from fedids.training.loop import RunLoop

log = logging.getLogger(__name__)

ORDER_FILE, TEST_FOLDER = "order.json", "test"
"""In the `config` folder of the job's app for the server."""
RESULT_FOLDER = "run"
"""In the job's workspace, which FLARE keeps for download."""
_SIGNATURES = ".__nvfl_*"
"""FLARE puts these into every folder of a job."""
_START_S = 120.0
"""How long the first step waits for sites that are starting."""
_ABSENCE_S = 660.0
"""A little longer than FLARE takes, by default, to give a client up."""
_PATIENCE = 10
"""A step that cannot be taken is tried for so many times the silence allowed."""


class RunController(Controller):  # type: ignore[misc]
    """Takes the steps of the job's order, and writes the run's folder.

    The checkpoint is in the server's kit, under the run's id, so a job that is submitted again goes on from it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._fleet: TaskFleet | None = None
        self._status: dict[str, Any] = {}

    def start_controller(self, fl_ctx: FLContext) -> None:
        """FLARE requires this, but only `control_flow` can be aborted, so the work starts there."""

    def stop_controller(self, fl_ctx: FLContext) -> None:
        """Whatever must be remembered is on disk after each step."""

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        try:
            _, kit = workspace.load(Path(fl_ctx.get_workspace().get_root_dir()), KitOptions)
            lock = workspace.await_lock(kit, abort_signal)
            try:
                self._fleet = TaskFleet(self, fl_ctx, abort_signal, kit.config.silence_s)
                self._run(kit, self._fleet, fl_ctx)
            finally:
                os.close(lock)
        except workspace.AbortedError:
            log.info("The job is aborted. Submit it again to go on from its last step.")
        except (FedidsError, OSError) as error:
            self.system_panic(str(error), fl_ctx)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == HEARTBEAT and self._fleet:
            self._fleet.hear(fl_ctx.get_prop(FLContextKey.EVENT_DATA).get_peer_prop(ReservedKey.IDENTITY_NAME, ""))
        elif event_type == InfoCollector.EVENT_TYPE_GET_STATS:
            fl_ctx.get_prop(InfoCollector.CTX_KEY_STATS_COLLECTOR).add_info("fedids", dict(self._status))

    def _run(self, kit: Kit, fleet: TaskFleet, fl_ctx: FLContext) -> None:
        config = Path(fl_ctx.get_prop(FLContextKey.APP_ROOT), "config")
        order = Order.load(config / ORDER_FILE)
        run, patience = order.plan.run, _Patience(fleet, _PATIENCE * kit.config.silence_s, self._status)
        path = kit.path / "runs" / run / CHECKPOINT_FILE
        checkpoint = _checkpoint_of(order, kit, path)
        loop = RunLoop(order.setup(), fleet, kit.roster, order.minimum, patience.wait)
        steps = len(loop.steps)
        log.info("Run %.8s: %d of %d steps are done.", run, checkpoint.step, steps)
        if is_finished := checkpoint.step == steps:
            log.warning("This run was finished before. For a new model, write a new job with `fedids fleet job`.")
        clients = {client.name for client in fl_ctx.get_engine().get_clients()}
        _start_sites(fleet, kit, clients, 0 if is_finished else order.minimum)

        self._track(fl_ctx, tracking.points_since(checkpoint, Checkpoint(History(order.plan)), steps))
        for latest in loop.run(checkpoint):
            latest.save(path)
            patience.reset()
            self._track(fl_ctx, tracking.points_since(latest, checkpoint, steps))
            checkpoint, record = latest, latest.history.records[-1]
            taking_part, left_out = record.attendance()
            self._status |= {"step": f"{latest.step} of {steps}", "sites": list(taking_part), "left_out": left_out}
            log.info("Step %d of %d (%s) is done.", latest.step, steps, record.step)

        takers = loop.finish(checkpoint, kit.roster.sites)
        test = next((file for file in (config / TEST_FOLDER).glob("*") if not file.match(_SIGNATURES)), None)
        result = RunFolder(Path(fl_ctx.get_workspace().get_result_root(fl_ctx.get_job_id()), RESULT_FOLDER))
        self._track(fl_ctx, tracking.scores(write_result(result, checkpoint, takers, kit, test), steps))
        log.info("Run %.8s is finished. Its folder is `%s` in the job's result.", run, RESULT_FOLDER)
        _await_absent(fleet, partial(loop.finish, checkpoint))

    def _track(self, fl_ctx: FLContext, points: Iterable[tracking.Point]) -> None:
        for name, value, step in points:
            scalar = create_analytic_dxo(name, value, AnalyticsDataType.SCALAR, global_step=step)
            send_analytic_dxo(self, scalar, fl_ctx)


class _Patience:
    """The waiting for one step. FLARE adds no site to a running job, so it cannot go on for ever."""

    def __init__(self, fleet: TaskFleet, limit_s: float, status: dict[str, Any]) -> None:
        self._fleet, self._limit_s, self._status = fleet, limit_s, status
        self.reset()

    def reset(self) -> None:
        self._waited_s, self._log_reason = 0.0, LogOnChange(log.warning)
        self._status.pop("waiting", None)

    def wait(self, reason: str) -> None:
        """Return when a site arrives, or after a pause that doubles: each try makes the sites work again."""
        if self._waited_s >= self._limit_s:
            raise FedidsError(f"{reason} Submit the job again when that is mended, and it goes on from this step.")
        self._log_reason(f"Waiting. {reason}")
        self._status["waiting"], present, started = reason, set(self._fleet.sites()), time.monotonic()
        pause_s = min(self._waited_s + 1, self._limit_s - self._waited_s)
        self._fleet.wait(pause_s, lambda: set(self._fleet.sites()) - present)
        self._waited_s += time.monotonic() - started


def _checkpoint_of(order: Order, kit: Kit, path: Path) -> Checkpoint:
    """The stored checkpoint, or a first one. Its `inputs` stand for the coordinator's rows and the Paillier key."""
    key = kit.roster.paillier.fingerprint if kit.roster.paillier and order.plan.blind else b""
    first = History(order.plan, hashlib.sha256(key + (order.rows or b"")).hexdigest())
    if not path.exists():
        return Checkpoint(first)
    stored = Checkpoint.load(path)
    if (stored.history.plan, stored.history.inputs) != (first.plan, first.inputs):
        raise FedidsError(
            f"Run {order.plan.run:.8} was started with other settings, coordinator's rows or Paillier key, so it "
            "cannot go on. Write a new job with `fedids fleet job`."
        )
    return stored


def _await_absent(fleet: TaskFleet, deliver: Callable[[Collection[str]], object]) -> None:
    """Give the model to sites that return, until FLARE has given the others up.

    FLARE keeps a job open for that long in any case, and calls it abnormal if the controller has left by then.
    """
    ends = time.monotonic() + _ABSENCE_S
    while (away := fleet.away(_ABSENCE_S)) and (left_s := ends - time.monotonic()) > 0:
        log.info("Waiting for %s to take the model. Aborting now loses nothing else.", listed(sorted(away)))
        fleet.wait(left_s, lambda: fleet.away(_ABSENCE_S) != away)
        deliver(away)


def _start_sites(fleet: TaskFleet, kit: Kit, clients: set[str], minimum: int) -> None:
    """Name the sites that cannot take part, and fail at once if too few are left."""
    answers = fleet.start(sorted(clients & set(kit.roster.sites)), _START_S)
    absent = {name: "not in the job" for name in kit.roster.sites if name not in clients}
    absent |= {name: "settings missing or wrong" for name, answer in answers.items() if answer != READY}
    if strangers := clients - set(kit.roster.sites):
        log.warning("The server's kit does not list %s, so they take no part.", listed(sorted(strangers)))
    note = f"The run is without {listed_with(absent)}. Each site's own log says why."
    if len(kit.roster.sites) - len(absent) < minimum:
        raise FedidsError(f"A total needs {minimum} sites. {note}")
    if absent:
        log.warning("%s", note)
