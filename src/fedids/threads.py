"""Keeping NumPy's matrix products on one thread.

BLAS's threads gain little on matrices this small, spin on cores that other work needs, and change the last bits.
OpenMP is left alone: PyTorch would take a limit there for its own, and leave MKL's threads running.
"""

from functools import partial

import numpy  # noqa: F401  (loads the library that is to be limited)
from threadpoolctl import ThreadpoolController

one_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")
"""The limit holds from the call on. As a context manager, it is lifted again at the end."""
