"""What is never learned as normal: the traffic of a site's incidents, unless they were marked harmless."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from fedids.site import file
from fedids.site.conversations import service_of
from fedids.site.database import reading, select
from fedids.site.networks import PRIVATE
from fedids.site.patterns import FIELDS, OWNED_PATTERNS, command_detail, is_outside, matches, zone_of
from fedids.text import some
from fedids.traffic.flows import as_sent
from fedids.traffic.records import Records

log = logging.getLogger(__name__)

_MARGIN_S, _DEVICE_MARGIN_S = 60, 86_400
"""Traffic this near to an incident's counts as part of it. For a new device that is all that it does."""
_AT_ONCE = 25_000
_COLUMNS = pl.Schema(OWNED_PATTERNS | {"verdict": pl.String()})
_FAMILY = pl.col("family")


@dataclass(frozen=True, eq=False)
class Suspects:
    """A filter that keeps the traffic of incidents out of learning.

    A pattern holds for its incident's time and, if the site had no such habit, for any other time too. `left_out`
    counts records by incident, until `tell` logs them.
    """

    patterns: pl.DataFrame = field(default_factory=_COLUMNS.to_frame().clone)
    networks: tuple[str, ...] = PRIVATE
    left_out: Counter[str] = field(default_factory=Counter)

    @classmethod
    def load(cls, own: Path | None, others: Iterable[Path] = ()) -> Self:
        """The suspects of a site's `own` file, and of the `others` in its run.

        An incident in one of the others holds for its own time only, since two sites may use the same addresses.
        """
        return cls.of_each({"": own}, others)[""]

    @classmethod
    def of_each(cls, sites: Mapping[str, Path | None], others: Iterable[Path]) -> dict[str, Self]:
        """The same for several sites."""
        nothing = _COLUMNS.to_frame()
        anywhere = pl.concat([nothing, *(_patterns(path, _MARGIN_S) for path in others)]).with_columns(is_new=False)
        return {
            site: cls(pl.concat([_patterns(path, _DEVICE_MARGIN_S), anywhere]), file.networks(path))
            if path and path.exists()
            else cls(anywhere)
            for site, path in sites.items()
        }

    @property
    def silent(self) -> list[str]:
        """The devices whose silence is an incident, and must not be learned as a habit of theirs."""
        return self._of("silence")["device"].unique().to_list()

    def keep(self, flows: pl.DataFrame, exempt: pl.Series | None = None) -> pl.Series:
        """True for each flow that is no suspect, or is `exempt`."""
        if self.patterns.is_empty():
            return pl.repeat(True, flows.height, eager=True)
        # A new command, or a surge, says nothing against the conversation at other times.
        patterns = self._of("flow", "beacon", "rate", "upload", "command", "device")
        patterns = patterns.with_columns(pl.col("is_new") & (_FAMILY != "command"))
        times = {"first": pl.col("start"), "last": pl.col("start") + pl.col("duration_s")}
        both_ways = (flows, as_sent(flows)) if flows["src_packets"].min() == 0 else (flows,)
        return self._kept([(self._ends(own, service=service_of(), **times), patterns) for own in both_ways], exempt)

    def apply(self, records: Records) -> Records:
        """Records of every kind, less the suspects."""
        if self.patterns.is_empty():
            return records
        flows, commands, claims, names, tunnels = records
        when, devices = {"first": pl.col("time"), "last": pl.col("time")}, self._of("device").filter(destination="")
        carriers = self._of("flow", "rate", "device").with_columns(is_new=False, detail=pl.lit(""))
        sent = (
            self._ends(commands, detail=command_detail("protocol"), **when),
            pl.concat([self._of("command"), carriers]),
        )
        forged = claims.select(destination="ip", detail="mac", **when), self._of("spoofing")
        asked = claims.select(detail="mac", **when), self._of("arp", "arp-flood")
        return Records(
            flows.filter(self.keep(flows)),
            commands.filter(self._kept([sent])),
            claims.filter(self._kept([forged, asked, (claims.select(source="ip", **when), devices)])),
            names.filter(self._kept([(names.select(source="ip", **when), devices)])),
            tunnels.filter(self._kept([(self._ends(tunnels, detail="kind", **when), self._of("tunnel", "device"))])),
        )

    def log_left_out(self, source: str) -> None:
        """Say what was left out since the last time."""
        verdicts = dict(self.patterns["incident", "verdict"].iter_rows()) if self.left_out else {}
        for verdict, level, which, advice in (
            ("attack", logging.INFO, "that are marked as attacks", ""),
            ("unreviewed", logging.WARNING, "that are unreviewed", " If one is harmless, say so with `fedids mark`."),
        ):
            if own := {name: count for name, count in self.left_out.items() if verdicts[name] == verdict}:
                log.log(
                    level,
                    f"{source}: {sum(own.values()):,} flows and other records are not learned as normal, since they "
                    f"are of incidents {which}: {some(sorted(own), 8)}.{advice}",
                )
        self.left_out.clear()

    def _of(self, *families: str) -> pl.DataFrame:
        return self.patterns.filter(_FAMILY.is_in(families))

    def _ends(self, records: pl.DataFrame, **more: pl.Expr | str) -> pl.DataFrame:
        zone = zone_of(*(is_outside(records[end], self.networks) for end in ("src_ip", "dst_ip")))
        return records.select(source="src_ip", destination="dst_ip", zone=zone, **more)

    def _kept(self, tests: list[tuple[pl.DataFrame, pl.DataFrame]], exempt: pl.Series | None = None) -> pl.Series:
        """Each test is the same records in the terms of patterns, and the patterns to compare them with."""
        is_during = (pl.col("first") <= pl.col("pattern_last")) & (pl.col("last") >= pl.col("pattern_first"))
        incidents = pl.repeat(None, tests[0][0].height, dtype=pl.String, eager=True)
        for records, patterns in tests:
            for top in range(0, records.height if patterns.height else 0, _AT_ONCE):
                part = records[top : top + _AT_ONCE]
                found = matches(part, _relevant_to(part, patterns), pl.col("pattern_is_new") | is_during)
                incidents.scatter(found["place"] + top, found["incident"])
        incidents = incidents if exempt is None else incidents.set(exempt, None)
        self.left_out.update(dict(incidents.drop_nulls().value_counts().iter_rows()))
        return incidents.is_null()


def _patterns(path: Path, device_margin_s: float) -> pl.DataFrame:
    with reading(path) as database:
        columns = ", ".join(OWNED_PATTERNS)
        rows = f"SELECT {columns}, (SELECT verdict FROM incidents WHERE id = incident) AS verdict FROM patterns"
        patterns = select(database, _COLUMNS, f"({rows} WHERE is_harmless = 0)")
    margin_s = pl.when(family="device").then(device_margin_s).otherwise(_MARGIN_S)
    patterns = patterns.with_columns(pl.col("first") - margin_s, pl.col("last") + margin_s)
    reached = patterns.filter(family="device").with_columns(source="destination", destination="source")
    return pl.concat([patterns, reached])


def _relevant_to(records: pl.DataFrame, patterns: pl.DataFrame) -> pl.DataFrame:
    """What happens again and again makes many incidents, of which few need be compared with these records."""
    is_near = (pl.col("first") <= records["last"].max()) & (pl.col("last") >= records["first"].min())
    return patterns.filter(is_near | pl.col("is_new") & pl.struct(*FIELDS, "is_new").is_first_distinct())
