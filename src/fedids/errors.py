"""The one exception that a user can fix, and the wording of failed validation and imports."""

from collections.abc import Iterator
from contextlib import contextmanager


class FedidsError(Exception):
    """A mistake in the input or the request. Its text names the file, the place and the fix."""


@contextmanager
def validating(problem: str, advice: str = "") -> Iterator[None]:
    """Turn a failed validation into "`problem` (where and why). `advice`". The input, perhaps a key, is not kept."""
    from pydantic import ValidationError  # slow to import, and help has no use for it

    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place, reason = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise FedidsError(f"{problem} ({f'{place}: ' if place else ''}{reason}). {advice}".rstrip()) from None


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"In the source folder, run pip install '.[{extra}]'."
        raise FedidsError(f"This needs {error.name}, which comes with the {extra} extra. {advice}") from error
