"""The local fleet: every site on this machine, spread over its cores, speaking the same bytes as a deployment."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import cloudpickle
from loky import cpu_count
from loky.backend import get_context

from fedids.errors import FedidsError
from fedids.federation.messages import Failure
from fedids.threads import one_thread

Handler = Callable[[bytes], bytes]


@contextmanager
def safe_import_path() -> Iterator[None]:
    """For starting workers, which would otherwise import a `signal.py` or the like from the working folder."""
    is_ours = not os.environ.get("PYTHONSAFEPATH")
    if is_ours:
        os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop("PYTHONSAFEPATH", None)


class LocalFleet:
    """A `Fleet` whose sites run in this process and in its workers.

    Sites stay in the process they were dealt to; the first site is always in this one.

    Workers are fresh interpreters, since neither Polars nor CUDA survives a fork. They are this process's own children
    on a private pipe, and end when it does. Each calls `warm_up` at once, so that slow imports do not wait for a round.
    """

    def __init__(
        self, handlers: Mapping[str, Handler], workers: int | None = None, warm_up: Callable[[], object] = lambda: None
    ) -> None:
        self._names = list(handlers)
        count = min(workers or cpu_count(), len(handlers))
        shares = [{name: handlers[name] for name in self._names[first::count]} for first in range(count)]
        self._own = shares[0]
        self._workers = [_Worker(list(share)) for share in shares[1:]]
        # Sending waits for a worker to have started, so all are started first.
        for worker, share in zip(self._workers, shares[1:], strict=True):
            worker.pipe.send_bytes(cloudpickle.dumps((share, warm_up)))

    def sites(self) -> list[str]:
        return self._names

    def call(self, requests: Mapping[str, bytes], timeout_s: float) -> dict[str, bytes | Failure]:
        try:
            for worker in self._workers:
                worker.pipe.send(({name: requests[name] for name in worker.names if name in requests}, timeout_s))
            replies = _answer(self._own, requests, timeout_s)
            for worker in self._workers:
                replies.update(iter(worker.receive, None))
        except (EOFError, ConnectionError) as error:
            raise FedidsError("A worker process died, perhaps for lack of memory. Go on with --resume.") from error
        return replies

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.terminate()
            worker.process.join()
            worker.pipe.close()


class _Worker:
    def __init__(self, names: list[str]) -> None:
        context = get_context("loky")
        self.names = names
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end,), daemon=True)
        with safe_import_path():
            self.process.start()
        far_end.close()

    def receive(self) -> Any:
        if isinstance(message := self.pipe.recv(), Exception):
            raise message
        return message


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        handlers, warm_up = cloudpickle.loads(pipe.recv_bytes())
        with suppress(Exception):  # the coordinator meets the same, and says it
            warm_up()
        while True:
            try:
                # One by one, since a pipe takes time that grows faster than a message's length.
                for reply in (*_answer(handlers, *pipe.recv()).items(), None):
                    pipe.send(reply)
            except (FedidsError, OSError) as error:
                pipe.send(error)


def _answer(
    handlers: Mapping[str, Handler], requests: Mapping[str, bytes], timeout_s: float
) -> dict[str, bytes | Failure]:
    """Sites take turns here, so each is timed from the start of its own turn."""
    replies: dict[str, bytes | Failure] = {}
    with one_thread:  # each site's step sets this limit, which is quicker where it is held already
        for name, handle in handlers.items():
            if name in requests:
                started = time.monotonic()
                reply = handle(requests[name])
                replies[name] = reply if time.monotonic() - started <= timeout_s else Failure("late")
    return replies
