"""Who talks to whom, as two columns of boxes with lines between them: clients on the left, servers on the right.

Each side's devices are put in order of their main service and then their address, and a box is a run of that order. So
a site of any size fits in a few boxes, and a box can be opened to show its parts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from math import log10
from typing import Literal, NamedTuple

import polars as pl

from fedids.site.networks import INTERNET

Side = Literal["client", "server"]
SIDES: tuple[Side, Side] = "client", "server"
USUAL, CHANGE, INCIDENT = range(3)
"""A link's `novelty`."""

USES = ["upkeep", "other", "login", "industrial"]
"""The least telling first."""

MOST_BOXES, _MOST_SLICES = 20, 10
_OFFSETS = {USUAL: 0, CHANGE: -0.14, INCIDENT: 0.14}


class Focus(NamedTuple):
    """A box that was opened, by its first and last device."""

    side: str
    first: str
    last: str


class End(NamedTuple):
    """A device as a client or as a server. `service` is empty if all its links are new, and `subnet` if it is."""

    device: str
    service: str
    subnet: str
    novelty: int


@dataclass(frozen=True)
class Box:
    """One or more devices, drawn as one box on a side of the map."""

    ends: list[End]

    @cached_property
    def services(self) -> list[str]:
        return list(dict.fromkeys(end.service for end in self.ends if end.service))

    @cached_property
    def subnets(self) -> list[str]:
        return list(dict.fromkeys(end.subnet for end in self.ends))

    @property
    def novelty(self) -> int:
        return max(end.novelty for end in self.ends)


class Line(NamedTuple):
    """The links between two boxes. `client` and `server` are the positions of boxes."""

    client: int
    server: int
    novelty: int
    use: str
    services: list[str]
    pairs: int

    @property
    def width(self) -> float:
        return 2.5 if self.novelty else round(min(1.5 + log10(self.pairs), 5), 1)


@dataclass(frozen=True)
class Map:
    """The boxes of each side, from the top, and the lines between them. The `subject` is the device in focus."""

    boxes: dict[Side, list[Box]]
    lines: list[Line]
    subject: str

    def height(self, side: Side, position: int, novelty: int) -> float:
        """Where a line meets a box, from 0 at the top to 100. New lines are off its middle, to hide no other."""
        rows = max(map(len, self.boxes.values()))
        return round(100 * ((position + 0.5) / len(self.boxes[side]) + _OFFSETS[novelty] / rows), 2)


def draw(
    links: pl.DataFrame, places: pl.DataFrame, subject: str = "", focus: Focus | None = None, most: int = MOST_BOXES
) -> Map:
    """`links` have `client`, `server`, `service`, `use` and `novelty`.

    `places` have each learned `device` and its `subnet`, in order of address. The `subject` is a device that has
    a box to itself, and each side has at `most` so many boxes.
    """
    links = links.with_columns(pl.col("use").cast(pl.Enum(USES)))
    ends = {side: _ends(links, places, side) for side in SIDES}
    for side, other in (SIDES, SIDES[::-1]):
        if focus and focus.side == side and (inside := _between(ends[side], focus)):
            links = links.filter(pl.col(side).is_in([end.device for end in inside]))
            ends = {side: inside, other: _ends(links, places, other)}
    boxes = {side: _boxes(ends[side], subject, most) for side in SIDES}
    for side in SIDES:
        positions = {end.device: position for position, box in enumerate(boxes[side]) for end in box.ends}
        links = links.with_columns(pl.col(side).replace_strict(positions, return_dtype=pl.Int32).alias(f"{side}_box"))
    lines = links.group_by("client_box", "server_box", "novelty").agg(
        pl.max("use"), pl.col("service").unique().sort(), pairs=pl.len()
    )
    rows = lines.sort("novelty", "use", "client_box", "server_box").rows()
    return _with_fewer_crossings(Map(boxes, [Line(*row) for row in rows], subject))


def _ends(links: pl.DataFrame, places: pl.DataFrame, side: Side) -> list[End]:
    """A device's main service is its most telling usual one: industrial if any, and then the commonest on its side."""
    services = (
        links.lazy()
        .group_by("service", device=side)
        .agg(pl.max("use", "novelty"), is_usual=pl.min("novelty") == USUAL)
        .with_columns(devices=pl.len().over("service"))
        .sort("is_usual", "use", "devices", "service")
    )
    main = pl.when("is_usual").then("service").otherwise(pl.lit(""))
    ends = services.with_columns(service=main).group_by("device").agg(pl.last("service", "use"), pl.max("novelty"))
    ends = ends.join(places.lazy().with_row_index("place"), "device", "left").with_columns(
        pl.col("subnet").fill_null(""), devices=pl.len().over("service")
    )
    order = pl.col("device") == INTERNET, -pl.col("use").to_physical().cast(pl.Int8), -pl.col("devices").cast(pl.Int64)
    return [End(*row) for row in ends.sort(*order, "service", "place", "device").select(End._fields).collect().rows()]


def _between(ends: list[End], focus: Focus) -> list[End]:
    devices = [end.device for end in ends]
    if focus.first not in devices or focus.last not in devices:
        return []
    return ends[devices.index(focus.first) : devices.index(focus.last) + 1]


def _boxes(ends: list[End], subject: str, most: int) -> list[Box]:
    """The subject, the internet and the newest stand alone. The rest split while there is room, small boxes first."""
    newest = sorted((end for end in ends if end.novelty), key=lambda end: (-end.novelty, bool(end.subnet)))[: most // 3]
    alone = dict.fromkeys([*newest, *(end for end in ends if end.device in (subject, INTERNET))])
    runs = _runs([end for end in ends if end not in alone], lambda end: end.service)
    if len(runs) > (last := most - len(alone) - 1):
        runs[last:] = [list(chain(*runs[last:]))]
    room, boxes = most - len(alone) - len(runs), {}
    for run in sorted(runs, key=len):
        parts = next(parts for parts in _splits(run, room + 1 if len(runs) == 1 else 1) if len(parts) - 1 <= room)
        room, boxes[run[0]] = room - len(parts) + 1, parts
    return [*(Box([end]) for end in alone), *(Box(part) for run in runs for part in boxes[run[0]])]


def _splits(run: list[End], slices: int) -> Iterator[list[list[End]]]:
    """By device, by subnet, or in slices. A whole side is sliced, or opening its one box would show nothing more."""
    yield [[end] for end in run]
    if len(subnets := _runs(run, lambda end: end.subnet)) > 1:
        yield subnets
    units = subnets if len(subnets) > 1 else [[end] for end in run]
    size = -(-len(units) // min(slices, _MOST_SLICES))
    yield [list(chain(*units[start : start + size])) for start in range(0, len(units), size)]


def _runs(ends: list[End], key: Callable[[End], str]) -> list[list[End]]:
    return [list(run) for _, run in groupby(ends, key)]


def _with_fewer_crossings(drawn: Map) -> Map:
    """Move each box to the mean height of its peers, one side after the other, so that fewer lines cross."""
    for side, other in (SIDES, SIDES[::-1], SIDES):
        peers: list[list[int]] = [[] for _ in drawn.boxes[side]]
        for line in drawn.lines:
            peers[getattr(line, side)].append(getattr(line, other))
        order = [position for _, position in sorted((sum(own) / len(own), at) for at, own in enumerate(peers))]
        lines = [line._replace(**{side: order.index(getattr(line, side))}) for line in drawn.lines]  # type: ignore[arg-type]
        drawn = replace(drawn, boxes=drawn.boxes | {side: [drawn.boxes[side][at] for at in order]}, lines=lines)
    return drawn
