"""Loops that watch something should speak only when it changes."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class News:
    """Passes a text on to `say` unless it is empty or the same as the last."""

    say: Callable[[str], None]
    last: str = ""

    def __call__(self, text: str) -> None:
        if text and text != self.last:
            self.say(text)
        self.last = text
