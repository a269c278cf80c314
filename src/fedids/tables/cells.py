"""What a cell means: a number, a piece of text, or nothing. Files and users' own frames both go through here."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

import polars as pl

from fedids.errors import FedidsError

_MISSING = re.compile(
    r"(?i)^(|-+|[\u2013\u2014?.]|n/?a|<na>|null|\\n|\(empty\)|[+-]?(nan|inf|infinity|\u221e)|#(n/a|[a-z/0]+[!?]))$"
)
_STARTS_LIKE_A_NUMBER = r"^[\p{Sc}\s(<>=~'\"+\-\u2212]*[.,]?\d"
_GROUPED_DIGITS = r"^[+-]?(\d{1,3}([,'\u2019\s]\d{2,3})+([.,]\d+)?|\d{1,3}(\.\d{3})+,\d+|\d+,\d+)$"
IPV4 = r"\d{1,3}(\.\d{1,3}){3}"
_FEW_SPELLINGS = 100
_PADDING = " \t\r\n\0\u00a0\u3000"
_TRUTHS = {"true": 1.0, "false": 0.0}


@lru_cache(maxsize=8192)
def key(name: str) -> str:
    """The form in which names of columns and classes are compared: no case, spaces or underscores."""
    return re.sub(r"[\s_\0\ufeff]|\.$", "", unicodedata.normalize("NFKC", name).casefold())


def plain_numbers(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's finite number or null; and the stripped cells that are neither numbers nor marked as missing."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return _finite(numbers), text.clear()
    unread = text.filter(numbers.is_null()).drop_nulls()
    if unread.n_unique() > _FEW_SPELLINGS:  # Probably padding, which Polars removes faster than Python.
        numbers = text.str.strip_chars().cast(pl.Float64, strict=False)
        unread = text.filter(numbers.is_null()).drop_nulls()
    names = {cell: name_of(cell) for cell in unread.unique().to_list()}
    values = {cell: value for cell, name in names.items() if name and (value := _number(name)) is not None}
    if values:
        numbers = numbers.fill_null(text.replace_strict(values, default=None, return_dtype=pl.Float64))
    strays = [cell for cell, name in names.items() if name and cell not in values]
    return _finite(numbers), unread.filter(unread.is_in(strays)).str.strip_chars() if strays else text.clear()


def to_numbers(column: pl.Series, source: str, rows_before: int = 0, *, is_sure: bool = False) -> pl.Series:
    """Float64, with null for whatever is missing, not finite or a stray word.

    A cell that is a number in some other notation is refused: to call it missing would lose it in silence. So is a
    column of nothing but words, unless the table's other rows make it sure that it holds numbers.
    """
    if isinstance(column.dtype, pl.Duration):
        return column.dt.total_microseconds() / 1e6
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return _finite(column if column.dtype == pl.Float64 else column.cast(pl.Float64))
    text = _strings(column)
    numbers, strays = plain_numbers(text)
    if strays.is_empty():
        return numbers
    unclear = strays.filter(strays.str.contains(_STARTS_LIKE_A_NUMBER) & ~strays.str.contains(f"^{IPV4}$"))
    if len(unclear):
        row = rows_before + (text.str.strip_chars() == unclear[0]).arg_true()[0] + 1
        raise unclear_number(unclear[0], column.name, row, source)
    if len(strays) > max(2, len(text) / 2) and not numbers.count() and not is_sure:
        raise FedidsError(
            f"{source}: column {column.name!r} should hold numbers but holds text such as {strays[0][:40]!r}. "
            "Give it in the form it had in training."
        )
    return numbers


def unclear_number(cell: str, column: str, row: int, source: str) -> FedidsError:
    return FedidsError(
        f"{source}, row {row:,}: {cell[:40]!r} in column {column!r} is not a plain number. "
        "Save numbers without thousands separators or units, and with one kind of decimal mark."
    )


def looks_numeric(text: pl.Series) -> bool:
    """Whether a column is numbers with a few stray words, not categories of which some are spelt in digits."""
    numbers, strays = plain_numbers(text)
    grouped = strays.str.contains(_GROUPED_DIGITS)
    words = strays.filter(~grouped)
    count = numbers.count() + int(grouped.sum())
    kinds = numbers.drop_nulls().n_unique() + strays.filter(grouped).n_unique()
    if count > len(words):
        return kinds > words.n_unique() or len(words) <= max(1, count // 50)
    return words.n_unique() <= 2 and kinds > 4 * words.n_unique()


def to_text(column: pl.Series) -> pl.Series:
    """Stripped text, with null for whatever is missing."""
    cell = pl.first().str.strip_chars(_PADDING)
    present = pl.when(~cell.str.contains(_MISSING.pattern)).then(cell)
    return by_spelling(_strings(column), lambda text: text.to_frame().select(present).to_series())


def to_names(column: pl.Series, rename: Callable[[str], str | None] = str) -> pl.Series:
    """Each cell's `name_of`, renamed."""

    def names(spellings: pl.Series) -> pl.Series:
        return pl.Series([(name := name_of(cell or "")) and rename(name) for cell in spellings], dtype=pl.String)

    return by_spelling(_strings(column), names)


def by_spelling(text: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """`convert(text)`, with the work done once for each different cell: quicker where cells repeat."""
    spellings = text.unique()
    converted = convert(spellings)
    if converted.equals(spellings, check_dtypes=True):
        return text
    return text.replace_strict(spellings, converted, return_dtype=converted.dtype)


def by_frequency(cells: pl.Series) -> list[str]:
    """Distinct values, commonest first; ties go by the alphabet, so that the order of rows does not matter."""
    counts = cells.drop_nulls().rename("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].to_list()


def as_names(given: object) -> list[str]:
    """One name or several, as a caller gave them: pandas has columns and labels that are numbers."""
    if given is None:
        return []
    return list(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else [str(given)]


def has_column(frame: pl.DataFrame, name: str | None) -> bool:
    """Whether a frame has a column of this name, in any spelling."""
    return name is not None and key(name) in map(key, frame.columns)


def labels_in(frame: pl.DataFrame, label: str | None) -> pl.Series:
    """The rows' labels as names, all null if the frame has no such column."""
    columns = (column for column in frame if label is not None and key(column.name) == key(label))
    return to_names(next(columns, pl.Series(dtype=pl.String).extend_constant(None, frame.height)))


def name_of(cell: str) -> str | None:
    """A category or a label, or None if it is missing. 1, 1.0 and true are all "1", as they are in a number column."""
    text = unicodedata.normalize("NFKC", cell).strip(_PADDING)
    if _MISSING.match(text):
        return None
    number = _number(text)
    return text if number is None else repr(number + 0.0).removesuffix(".0")


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor marked as missing."""
    return (name := name_of(cell)) is not None and _number(name) is None


def _number(text: str) -> float | None:
    text = text.lower().replace("\u2212", "-")
    try:
        number = float(int(text, 16) if text.startswith("0x") else _TRUTHS.get(text, text))
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and "_" not in text else None


def _strings(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _finite(numbers: pl.Series) -> pl.Series:
    return numbers if math.isfinite(numbers.sum()) else numbers.set(~numbers.is_finite(), None)
