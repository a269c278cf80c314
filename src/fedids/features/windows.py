"""What a flow's source and destination did lately: the counts that make scans, floods and guessing visible.

Flows are taken in the order given, which `EventOrder` sets. A flow's windows hold itself and earlier flows of the same
protocol, so its counts never change afterwards and do not depend on where batches are cut.

Connections that stay open are a row a minute in a capture and one row in a log, and all seem to begin when either does.
Where they are marked, they are kept out of other flows' windows and each counts as alone, unless they come in a crowd.
"""

import io
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import TypeAdapter

from fedids.errors import FedidsError
from fedids.traffic.flows import as_sent, is_failed, is_opening
from fedids.traffic.order import TIME_BITS, Clock

Integers = NDArray[np.int64]

WINDOWS_S = {"1m": 60, "10m": 600}
MEMORY = 100_000
"""No window reaches back over more flows than this."""

_COUNTS = {
    "src": ("flows", "failed", "peers", "ports"),
    "dst": ("flows", "failed", "peers", "ports"),
    "service": ("flows",),
}
COUNT_COLUMNS = tuple(
    f"{group}_{count}_{window}" for group, counts in _COUNTS.items() for window in WINDOWS_S for count in counts
)
DESTINATION_COUNTS = tuple(name for name in COUNT_COLUMNS if name.startswith("dst_"))

_ROW_BITS = (2 * MEMORY).bit_length()
_LONGEST_MS = max(WINDOWS_S.values()) * 1000
_FORMAT = "1"
_CLOCK = TypeAdapter(Clock)
_KEYS = ("src_ip", "dst_ip", "dst_port", "protocol", "lasting")
_HASHES = ("src", "dst", "service", "pair", "port")
_CROWD_10M, _REPEATS_1M = 100, 20
"""So many lasting connections opened to one host, failed from one, or repeated, are more than an HMI starting up."""
_FEW_ROWS = 256

# A log has one row for a connection however long it lasts, so later reports must not count again.
_IS_COUNTED = ~pl.col("continued") & (~pl.col("lasting") | is_opening() | is_failed())
_COUNTED = {"flows": _IS_COUNTED, "failed": _IS_COUNTED & is_failed()}


class Windows:
    """Adds `COUNT_COLUMNS` to the flows of one network, and the `time` on its clock. No window spans two timelines."""

    def __init__(self) -> None:
        self.clock = Clock()
        self._past = pl.DataFrame()

    def add(self, flows: pl.DataFrame, lasting: pl.Expr | bool = False) -> pl.DataFrame:
        """The same rows in the same order, with their counts, and `lasting` for those that are marked so."""
        flows = flows.with_columns(lasting=lasting)
        if flows.is_empty():
            return flows.with_columns(**dict.fromkeys(COUNT_COLUMNS, pl.lit(0, pl.Int32)), time=0.0)
        counts = pl.concat(self._count(part) for part in flows.iter_slices(MEMORY))
        return pl.DataFrame([*(column for column in flows if column.name not in counts), *counts])

    def to_bytes(self) -> bytes:
        """A Parquet file of the flows in the windows. It holds addresses, as hashes change with Polars' version."""
        content = io.BytesIO()
        metadata = {"format": _FORMAT, "clock": _CLOCK.dump_json(self.clock).decode()}
        self._forget()
        self._past.drop(_HASHES, strict=False).write_parquet(
            content, compression_level=1, statistics=False, metadata=metadata
        )
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Windows that count on as the saved ones would have. Fails for damaged bytes, or those of a later fedids."""
        windows = cls()
        try:
            metadata = pl.read_parquet_metadata(io.BytesIO(content))
            if metadata["format"] != _FORMAT:
                raise FedidsError("The saved context counts come from a later fedids. Upgrade this one.")
            windows.clock, past = _CLOCK.validate_json(metadata["clock"]), pl.read_parquet(content)
            windows._past = _hashed(past) if past.height else past
        except (pl.exceptions.PolarsError, OSError, KeyError, ValueError) as error:
            raise FedidsError(f"The saved context counts are damaged: {error}") from error
        return windows

    def _count(self, flows: pl.DataFrame) -> pl.DataFrame:
        first_row, ticks = self.clock.rows, self.clock.ticks(flows)
        new = _hashed(as_sent(flows).select(*_KEYS, **_COUNTED, row=np.arange(first_row, self.clock.rows), tick=ticks))
        self._past = self._past.vstack(new) if self._past.height else new
        known = {name: self._past[name].to_numpy() for name in (*_HASHES, *_COUNTED, "row", "tick")}
        if new.height < _FEW_ROWS:  # A live sensor's few flows need only the past of their own hosts.
            is_near = np.logical_or(*(np.isin(known[end], known[end][-new.height :]) for end in ("src", "dst")))
            known = {name: column[is_near] for name, column in known.items()}
        counts = _window_counts(known, first_row)
        most = np.maximum(counts["dst_flows_10m"], counts["src_failed_10m"])
        is_crowd = new["flows"].to_numpy() & ((most >= _CROWD_10M) | (counts["service_flows_1m"] >= _REPEATS_1M))
        alone = np.flatnonzero(new["lasting"].to_numpy() & ~is_crowd)
        for name, count in counts.items():
            count[alone] = "_failed_" not in name
        if first_row // _FEW_ROWS < self.clock.rows // _FEW_ROWS:
            self._forget()
        return pl.DataFrame([*map(pl.Series, counts, counts.values()), pl.Series("time", ticks % 2**TIME_BITS / 1000)])

    def _forget(self) -> None:
        if self._past.height:
            in_window = (pl.col("tick").is_between(line.tick - _LONGEST_MS, line.tick) for line in self.clock.timelines)
            self._past = self._past.tail(MEMORY).filter(pl.any_horizontal(in_window)).rechunk()


def _hashed(flows: pl.DataFrame) -> pl.DataFrame:
    src, dst, port, protocol, lasting = (flows[name].hash(seed).to_numpy() for seed, name in enumerate(_KEYS))
    kind = protocol ^ lasting
    hashes = src ^ kind, dst ^ kind, src ^ dst ^ port ^ kind, src ^ dst ^ kind, port
    return flows.hstack(list(map(pl.Series, _HASHES, hashes)))


def _window_counts(column: dict[str, NDArray[Any]], first_row: int) -> dict[str, NDArray[np.int32]]:
    """The counts of the rows from `first_row` on."""
    if (np.diff(column["tick"]) < 0).any():  # Each window must be a run of rows.
        by_time = column["tick"].argsort(kind="stable")
        column = {name: values[by_time] for name, values in column.items()}
    tick, row = column["tick"], column["row"]
    arrival = (tick >> TIME_BITS << TIME_BITS) + row
    remembered = np.searchsorted(arrival, arrival - MEMORY)
    firsts = {
        window: np.maximum(remembered, np.searchsorted(tick, tick - seconds * 1000, "right"))
        for window, seconds in WINDOWS_S.items()
    }
    counts = {}
    for group, names in _COUNTS.items():
        order, packed = _grouped(column[group])
        values = {"peers": column["pair"], "ports": column[group] ^ column["port"]}
        totals = {name: np.append(0, column[name][order].cumsum()) for name in names if name not in values}
        repeats = {name: _repeats(values[name][order]) for name in names if name in values}
        wanted = np.empty((row >= first_row).sum(), np.int64)
        places = np.flatnonzero(row[order] >= first_row)
        wanted[row[order[places]] - first_row] = places
        for window, first in firsts.items():
            left = np.searchsorted(packed, packed - order + first[order])
            for name in names:
                count = totals[name][1:] - totals[name][left] if name in totals else _distinct(left, *repeats[name])
                counts[f"{group}_{name}_{window}"] = count[wanted].astype(np.int32)
    return counts


def _grouped(hashes: NDArray[np.uint64]) -> tuple[Integers, Integers]:
    """The stable order that brings equal hashes together, and the sorted hashes with each one's place in the low bits.

    Sorting such packed numbers is many times faster than a stable argsort.
    """
    packed = np.sort(hashes.view(np.int64) >> _ROW_BITS << _ROW_BITS | np.arange(len(hashes)))
    return packed & (1 << _ROW_BITS) - 1, packed


def _repeats(hashes: NDArray[np.uint64]) -> tuple[Integers, Integers]:
    """The places whose value occurred before, and where it last did."""
    order, packed = _grouped(hashes)
    same = np.flatnonzero(packed[1:] >> _ROW_BITS == packed[:-1] >> _ROW_BITS)
    return order[same + 1], order[same]


def _distinct(left: Integers, repeat: Integers, previous: Integers) -> Integers:
    """The number of distinct values in each window `left[i]` to `i`, where `left` never falls.

    A repeat is a duplicate in every window from its own until the first that has left its previous occurrence behind.
    """
    size = len(left)
    left_behind = np.bincount(left, minlength=size).cumsum()[previous]
    change = np.bincount(repeat, minlength=size + 1) - np.bincount(np.maximum(repeat, left_behind), minlength=size + 1)
    duplicates: Integers = change.cumsum()[:size]
    return np.arange(1, size + 1) - left - duplicates
