"""The one exception that a user can fix, and the wording of failed validation and imports."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class FedidsError(Exception):
    """A mistake in the input or the request. Its text names the file, the place and the fix."""


def first_problem(error: "ValidationError") -> str:
    """Say in a phrase where validation first failed, and why."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {reason}" if place else reason


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"In the source folder, run pip install '.[{extra}]'."
        raise FedidsError(f"This needs {error.name}, which comes with the {extra} extra. {advice}") from error
