"""The admin's client of the server."""

import logging
import math
import time
from datetime import UTC, datetime
from typing import Self

from fedids.deploy.connectivity import LogOnChange, probe, tls_context
from fedids.deploy.kit import SERVER, Kit
from fedids.deploy.orders import Reply, Request, RunStatus
from fedids.deploy.transport import Transport
from fedids.errors import FedidsError, validating
from fedids.progress import Progress
from fedids.text import listed_with

log = logging.getLogger(__name__)

RETRY_FOR_S = 20.0
"""How long a server that may just be starting is waited for."""
_POLL_S = 0.2
_TRANSFER_S = 3600.0


class Admin:
    """Use it in a `with` block, once in a process: an open transport keeps the process alive."""

    def __init__(self, kit: Kit) -> None:
        self._kit, self._context = kit, tls_context(kit)
        self._transport = Transport(kit, lambda peer, request: None)
        self._log_connection = LogOnChange(log.info)
        self._expires, self._log_expiry = kit.expires, LogOnChange(log.warning)

    def __enter__(self) -> Self:
        ends = time.monotonic() + RETRY_FOR_S
        while self._is_unreachable(ends):
            time.sleep(2 * _POLL_S)
        self._transport.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def ask(self, request: Request, retry_for_s: float = RETRY_FOR_S) -> Reply:
        """Ask again until the server answers, or has been unreachable for `retry_for_s`."""
        self._log_expiry(self._kit.expiry_notice(self._expires, datetime.now(UTC)))
        content, ends = request.model_dump_json().encode(), time.monotonic() + retry_for_s
        probe_at = time.monotonic() + 2
        while not isinstance(answer := self._transport.call({SERVER: content}, _TRANSFER_S)[SERVER], bytes):
            if time.monotonic() > probe_at:
                self._is_unreachable(ends)
                probe_at = time.monotonic() + 2
            if time.monotonic() > ends:
                raise FedidsError(f"{self._kit.config.address} does not answer. Check that `fedids fleet server` runs.")
            time.sleep(_POLL_S / 4)
        self._log_connection("")
        with validating("The server's answer is not valid", "Its log says why. Use one version of fedids."):
            reply = Reply.model_validate_json(answer)
        if reply.refusal:
            raise FedidsError(reply.refusal)
        return reply

    def follow(self, run: str, progress: Progress | None) -> RunStatus:
        """Wait, through any restart of the server, until the run is no longer running."""
        log_note, log_sites, step = LogOnChange(log.info), LogOnChange(log.info), 0
        while True:
            [status] = self.ask(Request(verb="status", run=run), math.inf).runs
            if status.taking_part:
                log_sites(_participation(status, self._kit))
            if progress and status.step != step:
                progress(status.step_name, step := status.step, status.steps)
            if status.state != "running":
                return status
            log_note(status.note)
            time.sleep(_POLL_S)

    def _is_unreachable(self, ends: float) -> bool:
        found = probe(self._kit, self._context)
        if found and (found.permanent or time.monotonic() > ends):
            advice = "" if found.permanent else " Check that `fedids fleet server` runs there."
            raise FedidsError(found.reason + advice)
        self._log_connection(f"{found.reason} Trying again." if found else "")
        return found is not None


def _participation(status: RunStatus, kit: Kit) -> str:
    others = {name: status.left_out.get(name, "away") for name in kit.roster.sites if name not in status.taking_part}
    without = f", without {listed_with(others)}" if others else ""
    return f"{len(kit.roster.sites) - len(others)} sites take part{without}."
