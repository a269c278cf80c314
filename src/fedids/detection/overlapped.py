"""Working on some batches while the next is being read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from fedids.errors import FedidsError
from fedids.threads import one_thread

Batch = TypeVar("Batch")
Result = TypeVar("Result")

_THREADS = 2


def overlapped(work: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
    """`map`, in order and with few batches in memory. Results from before a fault in the input still come."""
    pending: deque[Future[Result]] = deque()
    fault = None
    with one_thread, ThreadPoolExecutor(_THREADS) as pool:
        try:
            for batch in batches:
                pending.append(pool.submit(work, batch))
                if len(pending) > _THREADS:
                    yield pending.popleft().result()
        except (FedidsError, OSError) as error:
            fault = error
        yield from (future.result() for future in pending)
    if fault:
        raise fault


def read_ahead(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same batches, each read while the one before is being worked on."""
    source = iter(batches)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: list(islice(source, 1)))
        while come := coming.result():
            coming = pool.submit(lambda: list(islice(source, 1)))
            yield come.pop()
