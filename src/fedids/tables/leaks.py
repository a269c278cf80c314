"""Columns that tell where, when or in what order rows were recorded, or that restate the label.

A model that learns them scores well on its own data set and on nothing else.
"""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from fedids.tables.cells import IPV4, is_label_name
from fedids.tables.labels import is_benign_name

ADDRESS, TIME, SOURCE_PORT = "an address", "a date or time", "a source port"
ROW_ID, ORIGIN, LABEL = "a row number or an id", "where the row was recorded", "another label column"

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
    LABEL: r"(.* )?labels?( .*)?|(sub ?)?(class|category)( ?\d+| name| id)?|difficulty( .*)?|ground truth"
    r"|target|y|verdict|(is )?(attack|malware|threat|anomaly|malicious|intrusion|benign|normal)"
    r"( ?(type|cat|category|sub ?category|class|name|family|id|code|flag|stage|tool))?( \d+)?",
}
_CONTENTS = {
    ADDRESS: rf"(?i)^({IPV4}([:/]\d+)?|([0-9a-f]{{2}}[:-]){{5}}[0-9a-f]{{2}}|([0-9a-f]{{1,4}}:){{7}}[0-9a-f]{{1,4}}"
    r"|[0-9a-f:]*::[0-9a-f:.]*(%\w+)?)$",
    TIME: r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ]\p{L}{3,9}[- ]\d{2,4})([ T,].*)?$"
    r"|^(.* )?\d\d?:\d\d(:\d\d([.,]\d+)?)?( .*)?$",
}
_LABEL_WORDS = re.compile(r"\b(label|class|attack|malicious|anomaly|target|outcome|result|truth|binary|encoded)\b")
_ATTACK_WORDS = r"(?i)attack|malicious|malware|dos\b|scan|flood|botnet|mirai|brute|spoof|inject|anomal|intrusion"
_MEASURE_WORDS = re.compile(
    r"\b(count|cnt|ct|num of|n|tn|p(?= )|per|same|distinct|unique|rate|ratio|delta|diff|len|is|has|bytes|pkts"
    r"|packets|total|mean|avg|entropy|syn|ack|fin|rst|psh|urg)\b"
)
_FEW_VALUES = 256
_SAMPLE_ROWS = 2000
_ENOUGH_ROWS = 20
_UNIX_SECONDS = (9.4e8, 2.6e9)


def leak(column: pl.Series, labels: pl.Series | None, benign: Sequence[str], share: float = 1) -> str | None:
    """Why a column must not be a feature, or None if it may be.

    `labels` are the rows' class names, and the rows are a `share` of the table's.
    """
    name, cells = _words(column.name), column.drop_nulls()
    reason = _by_name(name, cells) or _by_content(name, cells, share)
    return reason or (LABEL if _restates(column, name, labels, benign) else None)


def identifier(column: pl.Series, share: float = 1) -> str | None:
    """Why a column may be neither a feature nor a label: it says who, where or when."""
    name, cells = _words(column.name), column.drop_nulls()
    reason = _by_name(name, cells)
    return _by_content(name, cells, share) if reason in (None, LABEL) else reason


def identifier_among(values: Sequence[str]) -> str | None:
    """The same, if any one of some category values or labels is an address or a time."""
    texts = pl.Series(values, dtype=pl.String).str.strip_chars()
    return next((reason for reason, pattern in _CONTENTS.items() if texts.str.contains(pattern).any()), None)


def _by_name(name: str, cells: pl.Series) -> str | None:
    for reason, pattern in _NAMES.items():
        if re.fullmatch(pattern, name) and not _is_measurement(reason, name, cells):
            return reason
    return None


def _by_content(name: str, cells: pl.Series, share: float) -> str | None:
    if cells.dtype == pl.String:
        sample = cells.gather_every(max(1, len(cells) // _SAMPLE_ROWS))
        for reason, pattern in _CONTENTS.items():
            if 2 * sample.str.contains(pattern).sum() > len(sample):
                return reason
    elif len(cells) >= _ENOUGH_ROWS:
        if _is_clock(cells, name):
            return TIME
        if _is_counter(cells, name, share):
            return ROW_ID
    return None


def _words(name: str) -> str:
    """A column's name as lower-case words: `Scr_IP`, `scr.ip` and `ScrIP` are all "scr ip"."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _is_measurement(reason: str, name: str, cells: pl.Series) -> bool:
    """Whether this is a measurement that only sounds like a leak: `ct_src_ip`, `bytes_per_ip`, the axis `y`."""
    if cells.dtype == pl.String:
        return False
    if reason == LABEL:
        return bool((cells % 1 != 0).any()) or cells.n_unique() > _FEW_VALUES
    if _MEASURE_WORDS.search(name):
        return True
    # A Modbus register has an address too, and the protocols IP and MAC have flags.
    is_flag_or_register = cells.n_unique() <= 2 or not re.search("ip|mac|[sd]addr", name)
    return reason == ADDRESS and is_flag_or_register and not re.search(_END, name)


def _is_clock(cells: pl.Series, name: str) -> bool:
    """Unix time, in any unit from seconds to nanoseconds, within a span that no counter of bytes would keep to."""
    low, high = np.quantile(cells.to_numpy(), [0.01, 0.99])
    named = re.search(r"\b(time|start|end|first|last|when|at|seen|created)\b", name)
    if not named and re.search(r"byte|mem|size|rate|bps|freq", name):
        return False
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


def _restates(column: pl.Series, name: str, labels: pl.Series | None, benign: Sequence[str]) -> bool:
    """Whether a column is the label in other words. To predict the label well is not enough."""
    if column.head(_SAMPLE_ROWS).n_unique() > _FEW_VALUES or len(values := column.drop_nulls().unique()) > _FEW_VALUES:
        return False
    is_text = column.dtype == pl.String
    named = is_label_name(column.name) or bool(_LABEL_WORDS.search(name))
    says_benign = is_text and any(map(is_benign_name, values))
    says_attack = is_text and bool(values.str.contains(_ATTACK_WORDS).any())
    if says_benign and (named or says_attack):
        return True
    if labels is None:
        return False
    pairs = pl.DataFrame({"value": column, "label": labels}).drop_nulls("label").unique()
    kinds, classes = pairs["value"].n_unique(), pairs["label"].n_unique()
    finer, coarser = pairs.height == kinds, pairs.height == classes and kinds > 1
    if named or says_benign or says_attack:
        return finer or coarser
    if is_text:
        return finer and coarser and kinds > 3
    # Codes for the classes, or for attack against benign. In a few rows, a real flag can match by chance.
    are_codes = set(values) <= set(range(kinds + 1)) and len(column) >= 10 * _ENOUGH_ROWS
    marks_attacks = kinds == 2 == pairs.select("value", pl.col("label").is_in(benign)).n_unique()
    return are_codes and coarser and (finer or marks_attacks) and not _MEASURE_WORDS.search(name.removeprefix("is "))
