"""The admin's line to the server."""

import logging
import math
import time
from typing import Self

from fedids.deploy.connectivity import obstacle, tls_context
from fedids.deploy.kit import SERVER, Kit
from fedids.deploy.log_changes import News
from fedids.deploy.orders import Reply, Request, RunStatus
from fedids.deploy.transport import Link
from fedids.errors import FedidsError
from fedids.privacy.layout import Abstain
from fedids.progress import Progress
from fedids.text import listed_with

log = logging.getLogger(__name__)

PATIENCE_S = 20.0
"""How long a server that may just be starting is waited for."""
_POLL_S = 0.2
_TRANSFER_S = 3600.0


class Admin:
    """Use it in a `with` block, once in a process: an open link keeps the process alive."""

    def __init__(self, kit: Kit) -> None:
        self._kit, self._context = kit, tls_context(kit)
        self._link = Link(kit, lambda peer, request: None)
        self._say_reach = News(log.info)

    def __enter__(self) -> Self:
        ends = time.monotonic() + PATIENCE_S
        while self._obstructed(ends):
            time.sleep(2 * _POLL_S)
        self._link.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def ask(self, request: Request, patience_s: float = PATIENCE_S) -> Reply:
        """Ask again until the server answers, or has been out of reach for `patience_s`."""
        content, ends = request.model_dump_json().encode(), time.monotonic() + patience_s
        probe_at = time.monotonic() + 2
        while not isinstance(answer := self._link.call({SERVER: content}, _TRANSFER_S)[SERVER], bytes):
            if time.monotonic() > probe_at:
                self._obstructed(ends)
                probe_at = time.monotonic() + 2
            if time.monotonic() > ends:
                raise FedidsError(f"{self._kit.card.address} does not answer. Check that `fedids fleet server` runs.")
            time.sleep(_POLL_S / 4)
        self._say_reach("")
        reply = Reply.model_validate_json(answer)
        if reply.refusal:
            raise FedidsError(reply.refusal)
        return reply

    def follow(self, run: str, progress: Progress | None) -> RunStatus:
        """Wait, through any restart of the server, until the run is no longer running."""
        say_note, say_sites, step = News(log.info), News(log.info), 0
        while True:
            [status] = self.ask(Request(verb="status", run=run), math.inf).runs
            if status.taking_part:
                say_sites(_attendance(status, self._kit))
            if progress and status.step != step:
                progress(status.step_name, step := status.step, status.steps)
            if status.state != "running":
                return status
            say_note(status.note)
            time.sleep(_POLL_S)

    def _obstructed(self, ends: float) -> bool:
        found = obstacle(self._kit, self._context)
        if found and (found.lasting or time.monotonic() > ends):
            advice = "" if found.lasting else " Check that `fedids fleet server` runs there."
            raise FedidsError(found.reason + advice)
        self._say_reach(f"{found.reason} Trying again." if found else "")
        return found is not None


def _attendance(status: RunStatus, kit: Kit) -> str:
    codes = {name: status.left_out.get(name, "away") for name in kit.roster.sites if name not in status.taking_part}
    others = {name: code for name, code in codes.items() if code != Abstain.NOTHING_TO_ADD}
    without = f", without {listed_with(others)}" if others else ""
    return f"{len(kit.roster.sites) - len(others)} sites take part{without}."
