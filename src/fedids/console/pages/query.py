"""What a URL asks for. A value that makes no sense gives the default, since links are edited and grow old."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypeVar

from flask import request

Choice = TypeVar("Choice", bound=str)
_LONGEST_SEARCH = 200


@dataclass(frozen=True)
class Page:
    """One page of a list of `total` rows, or of at least so many unless it `is_counted`. Pages count from 1."""

    number: int
    size: int
    total: int
    is_counted: bool = True

    @classmethod
    def asked(cls, total: int, size: int = 50) -> Self:
        return cls(max(1, min(request.args.get("page", 1, int), -(-total // size))), size, total)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)


def chosen(name: str, choices: Iterable[Choice]) -> Choice | None:
    return next((choice for choice in choices if choice == request.args.get(name)), None)


def searched() -> str:
    return request.args.get("q", "").strip()[:_LONGEST_SEARCH]
