"""Running the server or a site for as long as its kit stays the same."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from fedids.deploy.connectivity import tls_context
from fedids.deploy.kit import Kit
from fedids.threads import one_thread


def run_until_replaced(path: Path, role: str, serve: Callable[[Kit], None]) -> None:
    """Return when a new kit has been copied in. FLARE cannot start twice in a process, so the caller must start anew.

    Neither the server nor a site needs an orderly stop: whatever they must remember is on disk.
    """
    kit = Kit.load(path, role)
    kit.lock()
    loaded = kit.issued()
    tls_context(kit)
    with one_thread:
        tasks = [_in_background(lambda: serve(kit)), _in_background(lambda: kit.await_replacement(loaded))]
        wait(tasks, return_when=FIRST_COMPLETED).done.pop().result()


def _in_background(work: Callable[[], None]) -> Future[None]:
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
