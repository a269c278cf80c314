"""The server: it coordinates one run at a time, goes on with it after a restart, and hands out the finished model."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from fedids.deploy.connectivity import listening_address
from fedids.deploy.kit import ADMIN, Kit
from fedids.deploy.orders import Order, Reply, Request, RunStatus
from fedids.deploy.transport import Connection, Transport
from fedids.errors import FedidsError, validating
from fedids.files import write_atomically
from fedids.text import listed
from fedids.training.checkpoint import Checkpoint, History
from fedids.training.folder import CHECKPOINT_FILE
from fedids.training.loop import RunLoop

log = logging.getLogger(__name__)

_ORDER_FILE, _STATUS_FILE = "order.json", "status.json"
_POLL_S = 0.1
_LONGEST_PAUSE_S = 60.0


class _StoppedError(Exception):
    """The admin has stopped the run."""


class Server:
    """Each run has a folder under the kit's runs/, which is all that the server remembers."""

    def __init__(self, kit: Kit, listen: str | None) -> None:
        self._address = listening_address(kit, listen)
        self._kit, self._transport = kit, Transport(kit, self._answer, self._address)
        self._key = kit.roster.paillier.fingerprint if kit.roster.paillier else b""
        self._lock = threading.RLock()
        statuses = map(_read_status, (kit.path / "runs").glob(f"*/{_STATUS_FILE}"))
        self._runs = {status.run: status for status in sorted(statuses, key=lambda status: status.started)}
        self._offered: set[Connection] = set()
        self._pause_s = 1.0

    def serve(self) -> None:
        """Never returns."""
        self._transport.open()
        log.info("Listening on %s:%d for %d sites.", self._address, self._kit.config.port, len(self._kit.roster.sites))
        while True:
            if status := self._latest("running"):
                self._attempt(status, self._train)
            elif (status := self._latest("finished")) and self._lacking_model(status) and self._has_its_key(status):
                self._attempt(status, self._deliver)
            time.sleep(_POLL_S)

    def _attempt(self, status: RunStatus, work: Callable[[RunStatus, RunLoop, Checkpoint], None]) -> None:
        """Whatever goes wrong ends the run, with a reason, and never the server."""
        try:
            order = Order.load(self._file(status.run, _ORDER_FILE))
            loop = RunLoop(order.setup(), self._transport, self._kit.roster, order.minimum, partial(self._wait, status))
            work(status, loop, Checkpoint.load(self._file(status.run, CHECKPOINT_FILE)))
        except _StoppedError:
            log.info("Run %.8s is stopped.", status.run)
        except Exception as error:
            log.error("Run %.8s failed: %s", status.run, error, exc_info=not isinstance(error, FedidsError | OSError))
            self._update(status, state="failed", note=str(error) or type(error).__name__)

    def _train(self, status: RunStatus, loop: RunLoop, checkpoint: Checkpoint) -> None:
        if not self._has_its_key(status):
            raise FedidsError("The fleet's Paillier key was replaced, so the run's totals are lost. Start a new run.")
        log.info("Run %.8s: %d of %d steps are done.", status.run, checkpoint.step, len(loop.steps))
        self._update(status, step=checkpoint.step, steps=len(loop.steps))
        self._await_sites(status)
        for checkpoint in loop.run(checkpoint):  # noqa: B020
            checkpoint.save(self._file(status.run, CHECKPOINT_FILE))
            record, self._pause_s = checkpoint.history.records[-1], 1.0
            attendance = dict(zip(("taking_part", "left_out"), record.attendance(), strict=True))
            self._update(status, step=checkpoint.step, step_name=record.step, note="", **attendance)
            if status.state != "running":
                raise _StoppedError
        self._offered.clear()
        self._deliver(status, loop, checkpoint)
        self._update(status, state="finished", note="")
        log.info("Run %.8s is finished.", status.run)

    def _await_sites(self, status: RunStatus) -> None:
        """Give sites that are starting or reconnecting a moment, so that they do not miss a step."""
        silence_s = self._kit.config.silence_s
        ends = time.monotonic() + silence_s
        while (away := sorted(set(self._kit.roster.sites) - set(self._transport.sites()))) and time.monotonic() < ends:
            self._note(status, f"Waiting up to {silence_s:g} s for {listed(away)}.")
            time.sleep(_POLL_S)
        self._note(status, "")

    def _wait(self, status: RunStatus, reason: str) -> None:
        """Return when a site arrives, or after a pause that doubles: each try makes the sites work again."""
        self._note(status, f"Waiting. {reason}")
        present, ends = set(self._transport.sites()), time.monotonic() + self._pause_s
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        while status.state == "running" and time.monotonic() < ends and set(self._ready()) <= present:
            time.sleep(_POLL_S)
        if status.state != "running":
            raise _StoppedError

    def _deliver(self, status: RunStatus, loop: RunLoop, checkpoint: Checkpoint) -> None:
        owed = self._lacking_model(status)
        self._offered = self._offered & set(self._transport.connections().values()) | set(owed.values())
        if takers := loop.finish(checkpoint, owed):
            self._update(status, delivered=tuple(sorted({*status.delivered, *takers})))
            log.info("Run %.8s: the model went to %s.", status.run, listed(takers))

    def _lacking_model(self, status: RunStatus) -> dict[str, Connection]:
        """The sites that lack the run's model. One that does not take it is asked again when it next connects."""
        ready = self._ready()
        return {name: to for name, to in ready.items() if name not in status.delivered and to not in self._offered}

    def _ready(self) -> dict[str, Connection]:
        connections = self._transport.connections().items()
        return {name: to for name, to in connections if name in self._kit.roster.signing and not to.awaited}

    def _has_its_key(self, status: RunStatus) -> bool:
        return status.privacy != "paillier" or status.paillier_key == self._key

    def _answer(self, peer: str, content: bytes) -> bytes | None:
        if peer.partition(".")[0] != ADMIN:
            return None
        try:
            with self._lock, validating("The server does not understand this", "Use one version of fedids."):
                reply = self._carry_out(Request.model_validate_json(content))
        except (FedidsError, OSError) as error:
            reply = Reply(refusal=str(error))
        return reply.model_dump_json().encode()

    def _carry_out(self, request: Request) -> Reply:
        """Every request may safely come twice, since the admin repeats one whose answer was lost."""
        run, running = request.run, self._latest("running")
        if request.verb in ("start", "resume") and running and running.run != run:
            raise FedidsError(f"Run {running.run:.8} is under way. Wait for it, or end it with `fedids fleet stop`.")
        if run and request.order and run not in self._runs:
            self._start(run, request.order)
        if run and run not in self._runs:
            raise FedidsError(f"The server has no run {run:.8}. Start a new one, with --overwrite or another --out.")
        if request.verb == "resume" and run and self._runs[run].state in ("stopped", "failed"):
            self._update(self._runs[run], state="running", note="")
        if request.verb == "stop" and running:
            self._update(running, state="stopped", note="")
        connections, ready = self._transport.connections(), self._ready()
        return Reply(
            sites={
                name: "ready" if name in ready else "working" if name in connections else "away"
                for name in self._kit.roster.sites
            },
            runs=[status for status in self._runs.values() if run in (None, status.run)],
            checkpoint=self._file(run, CHECKPOINT_FILE).read_bytes() if run and request.verb == "fetch" else b"",
        )

    def _start(self, run: str, order: Order) -> None:
        write_atomically(self._file(run, _ORDER_FILE), order.model_dump_json().encode(), secret=True)
        Checkpoint(History(order.plan)).save(self._file(run, CHECKPOINT_FILE))
        recipe, now = order.plan.recipe, datetime.now(UTC)
        status = RunStatus(run=run, recipe=recipe.base, privacy=recipe.privacy, started=now, paillier_key=self._key)
        self._update(status)
        self._runs[run] = status

    def _latest(self, state: str) -> RunStatus | None:
        with self._lock:
            return next((status for status in reversed(self._runs.values()) if status.state == state), None)

    def _note(self, status: RunStatus, note: str) -> None:
        if note and note != status.note:
            log.info("Run %.8s: %s", status.run, note)
        status.note = note

    def _update(self, status: RunStatus, **changes: Any) -> None:
        with self._lock:
            for name, value in changes.items():
                setattr(status, name, value)
            write_atomically(self._file(status.run, _STATUS_FILE), status.model_dump_json().encode())

    def _file(self, run: str, name: str) -> Path:
        return self._kit.path / "runs" / run / name


def _read_status(path: Path) -> RunStatus:
    with validating(f"{path} is damaged", "Move its folder away."):
        return RunStatus.model_validate_json(path.read_bytes())
