"""Running the server or a site for as long as its kit stays the same."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from fedids.deploy.connectivity import LogOnChange, tls_context
from fedids.deploy.kit import Kit

log = logging.getLogger(__name__)

_EXPIRY_CHECK_S = 600.0


def run_until_replaced(path: Path, role: str, serve: Callable[[Kit], None]) -> None:
    """Return when a new kit has been copied in. FLARE cannot start twice in a process, so the caller must start anew.

    Neither the server nor a site needs an orderly stop: whatever they must remember is on disk.
    """
    kit = Kit.load(path, role)
    kit.lock()
    loaded = kit.issued()
    tls_context(kit)
    ended: SimpleQueue[Exception | None] = SimpleQueue()

    def run(work: Callable[[], None]) -> None:
        try:
            work()
            ended.put(None)
        except Exception as error:
            ended.put(error)

    for work in (lambda: serve(kit), lambda: kit.await_replacement(loaded), partial(_warn_of_expiry, kit, kit.expires)):
        threading.Thread(target=run, args=[work], daemon=True).start()
    if failure := ended.get():
        raise failure


def _warn_of_expiry(kit: Kit, expires: datetime) -> None:
    """Never returns. Connections outlive the certificate, so without this a fleet would fail at some later restart."""
    warn = LogOnChange(log.warning)
    while True:
        warn(kit.expiry_notice(expires, datetime.now(UTC)))
        time.sleep(_EXPIRY_CHECK_S)
