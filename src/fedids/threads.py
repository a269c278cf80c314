"""Keeping NumPy's matrix products on one thread.

BLAS's threads gain little on matrices this small, spin on cores that other work needs, and change the last bits.
OpenMP is left alone: PyTorch would take a limit there for its own, and leave MKL's threads running.
"""

import threading
from contextlib import ExitStack

import numpy  # noqa: F401  (loads the library that is to be limited)
from threadpoolctl import ThreadpoolController


class _OneThread:
    """The limit belongs to the whole process, so it is lifted only when the last `with` block ends, on any thread."""

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._holders, self._limit = threading.RLock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(self._blas.limit(limits=1))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


one_thread = _OneThread()
