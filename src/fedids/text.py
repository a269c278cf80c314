"""Text for people: lists and shares in messages, and whatever comes from users or traffic made inert."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from fedids.errors import FedidsError

if TYPE_CHECKING:
    import polars as pl


def printable(text: str) -> str:
    """Spell out control characters, so that they cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def stored_text(text: str, what: str, longest: int) -> str:
    """A user's own words, to be kept: trimmed, and with a question mark for any byte that is no text."""
    if len(text := text.strip()) > longest:
        raise FedidsError(f"{what} may have {longest:,} characters, and this one has {len(text):,}.")
    return text.encode(errors="replace").decode()


def to_csv(frame: "pl.DataFrame", *, header: bool = True, decimals: int | None = None) -> str:
    """CSV in which no text cell runs as a formula or holds a control character."""
    import polars as pl

    inert = pl.col(pl.String).str.replace_all(r"\p{Cc}", " ").str.replace(r"^(\s*[=+\-@])", "'$1")
    return frame.with_columns(inert).write_csv(include_header=header, float_precision=decimals)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def some(texts: Iterable[str], most: int) -> str:
    """A list for a message, cut short if it is long."""
    texts = list(texts)
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def listed(names: Iterable[str], most: int = 8) -> str:
    """The same for names, which are quoted."""
    return some((repr(name[:60]) for name in names), most)


def listed_with(notes: Mapping[str, object], most: int = 5) -> str:
    """The same for names that each have a figure or a code."""
    return some((f"{name} ({note})" for name, note in notes.items()), most)


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.2%}"
