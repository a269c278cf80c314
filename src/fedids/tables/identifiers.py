"""Columns that tell who, where, when or in what order, by their names and by what they hold."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from fedids.tables.cells import IPV4
from fedids.tables.vocabulary import COUNT_WORDS, QUANTITY_WORDS, words

ADDRESS, TIME, SOURCE_PORT = "an address", "a date or time", "a source port"
ROW_ID, ORIGIN = "a row number or an id", "where the row was recorded"
ORDER, SERIAL = "a relative time or a running number", "a packet id or a sequence number"

_SOURCE = "(src|scr|source|orig|originator|client|sender)"
_END = f"({_SOURCE}|dst|des|dest|destination|resp|responder|server|remote|local|receiver)"
# Each pattern must match a whole name, given as its words in lower case with a space between them.
_NAMES = {
    ADDRESS: rf"(.* )?({_END} ?)?(ip|ipv[46]|mac|addr|address|ipaddr)( {_END})?( \d)?"
    r"|[sd]addr|[sd]mac|id (orig|resp) h",
    SOURCE_PORT: rf"(.* )?({_SOURCE} ?port|port {_SOURCE}|s ?port|orig p)( number| no| num)?",
    TIME: r"(.* )?(time ?stamp|date ?time|date|epoch)( .*)?|ts|[sl]time|(first|last) (seen|switched)"
    r"|(flow )?(start|end) ?time|flow (start|end)( \w*seconds)?",
    ORIGIN: r"(site|plant|gateway|device|robot|host|file|data ?set)( ?(name|id))?|source file|sensor ?(name|id)",
    ROW_ID: r"unnamed \d+|index|idx|index level \d|no|(row|record|serial|line|sample) ?(no|nr|num|number|index)?|rowid"
    r"|id|(.* )?(uid|uuid|guid)|(.* )?(flow|row|record|session|conn|connection|event|query|trans|transaction|seq"
    r"|sample|packet|community) ?id",
}
_CONTENTS = {
    ADDRESS: rf"(?i)^({IPV4}([:/]\d+)?|([0-9a-f]{{2}}[:-]){{5}}[0-9a-f]{{2}}|([0-9a-f]{{1,4}}:){{7}}[0-9a-f]{{1,4}}"
    r"|[0-9a-f:]*::[0-9a-f:.]*(%\w+)?)$",
    TIME: r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ]\p{L}{3,9}[- ]\d{2,4})([ T,].*)?$"
    r"|^(.* )?\d\d?:\d\d(:\d\d([.,]\d+)?)?( .*)?$",
}
# Shuffled rows hide a column's order, so these names are enough for one that has many different values.
_ORDER_NAMES = re.compile(r"(.* )?(time rel(ative)?|rel(ative)? time|uptime|stream( (id|index|no|number))?)")
_SERIAL_NAMES = re.compile(
    r"(.* )?((seq|sequence|nxtseq)( \w+)?|ack( (raw|num|number|no|nr))?|ip ?id|ident(ification)?|checksum)"
    r"|(tcp|ip) .* id"
)
_SAMPLE_ROWS = 2000
_ENOUGH_ROWS = 20
_MANY_VALUES = 100
_UNIX_SECONDS = (9.4e8, 2.6e9)


def identifier(column: pl.Series, share: float = 1) -> str | None:
    """Why a column may be neither a feature nor a label. Its rows are a `share` of the table's."""
    name, cells = words(column.name), column.drop_nulls()
    for reason, pattern in _NAMES.items():
        if re.fullmatch(pattern, name) and not _is_measurement(reason, name, cells):
            return reason
    if cells.dtype == pl.String:
        sample = cells.gather_every(max(1, len(cells) // _SAMPLE_ROWS))
        found = (reason for reason, form in _CONTENTS.items() if 2 * sample.str.contains(form).sum() > len(sample))
        return next(found, None)
    if len(cells) < _ENOUGH_ROWS:
        return None
    return TIME if _is_clock(cells, name) else ROW_ID if _is_counter(cells, name, share) else None


def identifier_among(values: Sequence[str]) -> str | None:
    """The same, if any one of some category values or labels is an address or a time."""
    texts = pl.Series(values, dtype=pl.String).str.strip_chars()
    return next((reason for reason, pattern in _CONTENTS.items() if texts.str.contains(pattern).any()), None)


def numbering(column: pl.Series) -> str | None:
    """Why a column that identifies nobody still only tells a row's place in its recording."""
    name = words(column.name)
    if column.dtype == pl.String or QUANTITY_WORDS.search(name):
        return None
    # In the order in which they first occur, stream numbers rise even where the streams take turns.
    values = column.drop_nulls().unique(maintain_order=True).to_numpy()
    if len(values) < 2 * _ENOUGH_ROWS:
        return None
    is_varied, is_whole = len(values) >= _MANY_VALUES, not (values % 1).any()
    rises = max(np.mean(values[lag:] > values[:-lag]) for lag in (1, 5))
    # Among so many rows, a measurement of so few possible values would have met some of them twice.
    never_recurs = is_whole and len(values) == column.count() and 20 * np.ptp(values) < len(values) ** 2
    if (rises > 0.95 and not _sinks(column)) or (is_varied and (never_recurs or _ORDER_NAMES.fullmatch(name))):
        return ORDER
    return SERIAL if is_varied and is_whole and (_SERIAL_NAMES.fullmatch(name) or _fills_a_field(column)) else None


def _is_measurement(reason: str, name: str, cells: pl.Series) -> bool:
    """Whether this is a measurement that only sounds like an identifier: `ct_src_ip`, `bytes_per_ip`."""
    if cells.dtype == pl.String:
        return False
    if COUNT_WORDS.search(name):
        return True
    # A Modbus register has an address too, and the protocols IP and MAC have flags.
    is_flag_or_register = cells.n_unique() <= 2 or not re.search("ip|mac|[sd]addr", name)
    return reason == ADDRESS and is_flag_or_register and not re.search(_END, name)


def _is_clock(cells: pl.Series, name: str) -> bool:
    """Unix time, in any unit from seconds to nanoseconds, within a span that no counter of bytes would keep to."""
    named = re.search(r"\b(time|start|end|first|last|when|at|seen|created)\b", name)
    if not named and re.search(r"byte|mem|size|rate|bps|freq", name):
        return False
    known = cells.filter(cells > 0)  # Exporters write 0 or -1 for a time that they lack.
    low, high = np.quantile((known if known.n_unique() >= _ENOUGH_ROWS else cells).to_numpy(), [0.01, 0.99])
    earliest, latest = _UNIX_SECONDS
    in_range = any(earliest * unit < low and high < latest * unit for unit in (1, 1e3, 1e6, 1e9))
    return bool(in_range and (named or high < 1.1 * low)) or (name == "time" and cells.is_sorted())


def _is_counter(cells: pl.Series, name: str, share: float) -> bool:
    """Whole numbers that count rows: nearly in sequence, or shuffled but distinct and densely packed."""
    values = cells.to_numpy()
    steps = np.diff(values[:_SAMPLE_ROWS])
    if (steps % 1).any():
        return False
    # Holding rows out leaves gaps, and joined files start again.
    if np.mean((steps >= 1) & (steps <= 4)) > 0.9 and np.mean(steps == 1) > 0.5:
        return True
    dense = np.ptp(values) < 2 * len(values) / share and len(values) >= 10 * _ENOUGH_ROWS
    return bool((dense or name.endswith(" id")) and cells.n_unique() == len(cells))


def _sinks(column: pl.Series) -> bool:
    """Whether it comes down again by degrees, as a tank's level does. A running number starts again at one stroke."""
    values = column.drop_nulls().to_numpy()
    return bool((np.maximum.accumulate(values) - values).max() > 5 * max(0, -np.diff(values).min()))


def _fills_a_field(column: pl.Series) -> bool:
    """Whether numbers are spread evenly over 16 or 32 bits, as random ones are. A packet without the field has 0."""
    values, tenths = column.filter(column > 0).to_numpy(), np.linspace(0, 1, 11)
    chance = 0.02 + 1.5 / np.sqrt(len(np.unique(values)) + 1)
    return len(values) >= _MANY_VALUES and any(
        values.max() < size and np.abs(np.quantile(values, tenths) / size - tenths).max() < min(chance, 0.08)
        for size in (2**16, 2**32)
    )
