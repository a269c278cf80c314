"""Running the server or a site for as long as its kit stays the same."""

import threading
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

from fedids.deploy.connectivity import tls_context
from fedids.deploy.kit import Kit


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

    for work in (lambda: serve(kit), lambda: kit.await_replacement(loaded)):
        threading.Thread(target=run, args=[work], daemon=True).start()
    if failure := ended.get():
        raise failure
