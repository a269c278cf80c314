"""Running PyTorch so that the same call gives the same bits, without disturbing whoever else uses it."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from fedids.errors import FedidsError

_LOCK = threading.RLock()  # PyTorch's generators belong to the whole process
_DENORMAL = 5e-324


def find_device(name: str) -> torch.device:
    if name not in ("cpu", "cuda"):
        raise FedidsError(f"There is no device {name!r}. Use cpu or cuda.")
    if name == "cuda" and not torch.cuda.is_available():
        raise FedidsError("PyTorch finds no CUDA GPU here. Use --device cpu, or install a CUDA build of PyTorch.")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device("cpu")


@contextmanager
def repeatable(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Seed the generators and use one thread, since sums split among threads depend on their number; then undo it."""
    with _LOCK, ExitStack() as undo:
        generators = [torch.default_generator]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
            undo.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False))
            undo.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "RNN module weights")  # they lie in our vector, not in cuDNN's order
        for generator in generators:
            undo.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        if (threads := torch.get_num_threads()) > 1:
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        # A dead unit's momentum decays into denormal numbers, which some processors handle a hundred times slower.
        undo.callback(torch.set_flush_denormal, _DENORMAL == 0)
        torch.set_flush_denormal(True)
        yield
