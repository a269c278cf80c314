"""Learning a site's habits and its baseline from its traffic, without learning an attack that is plain to see."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fedids.detection.bursts import burst_hosts
from fedids.detection.findings import MANY
from fedids.detection.pipeline import name_of, records_of
from fedids.detection.site_baseline import SiteBaseline
from fedids.features.sets import FLOW_FEATURES
from fedids.features.windows import Windows
from fedids.site import file
from fedids.site.habits import Habits
from fedids.site.learning import HabitLearner
from fedids.site.networks import parse_networks
from fedids.site.suspects import Suspects
from fedids.tables.vocabulary import names_benign
from fedids.text import listed
from fedids.traffic.exclude import Exclusions
from fedids.traffic.flows import is_established
from fedids.traffic.order import Continuity, time_span
from fedids.traffic.records import Records

log = logging.getLogger(__name__)

_FORGED_SOURCES = 10 * MANY


class Learner:
    """Takes one network's records in event order. `bursts` counts the flows of scans and floods, by host.

    Flows whose label is neither empty, benign nor among `benign` are not learned either, and nor are `suspects`.
    """

    def __init__(
        self, exclusions: Exclusions | None = None, benign: Iterable[str] = (), suspects: Suspects | None = None
    ) -> None:
        self.bursts: Counter[str] = Counter()
        self.suspects = suspects or Suspects()
        self._exclusions, self._benign = exclusions, set(benign)
        self._habits, self._all, self._normal = HabitLearner(), Windows(), Windows()

    def add(self, habits: Habits, records: Records) -> Habits:
        """A stretch of traffic that was learned before changes nothing, but for an incident since marked harmless."""
        records = self._exclusions.apply(records) if self._exclusions else records
        trusted = self.suspects.apply(records)
        normal = self._without_attacks(trusted)
        normal = replace(normal, flows=FLOW_FEATURES.add(normal.flows, self._normal))
        if not normal.height:
            return habits
        whole, learned = _fingerprint(records), habits["stretches"]["fingerprint"]
        part = f"{whole} {_fingerprint(trusted)}" if trusted.height < records.height else whole
        if whole in learned or part in learned:
            return habits
        is_counted = learned.str.starts_with(whole).any()
        habits = self._habits.add(habits, normal, is_counted=is_counted, silent=self.suspects.silent)
        if normal.flows.height and not is_counted:
            baseline = SiteBaseline.learned(SiteBaseline.unpack(habits.baseline), normal.flows)
            habits = replace(habits, baseline=baseline.pack())
        stretch = {"fingerprint": part, "last": time_span(records)[1]}
        return habits.extended(stretches=pl.DataFrame(stretch))

    def _without_attacks(self, records: Records) -> Records:
        flows = FLOW_FEATURES.add(records.flows, self._all)
        # A flood that its victim answers has no failed flows, but none of its sources completes a connection.
        is_forged = (pl.col("dst_peers_1m") >= _FORGED_SOURCES) & ~is_established() & (pl.col("protocol") == "tcp")
        hosts = flows.select(pl.coalesce(burst_hosts(flows), pl.when(is_forged).then("dst_ip"))).to_series()
        self.bursts.update(dict(hosts.drop_nulls().value_counts().iter_rows()))
        attacks = [
            name for name in flows["label"].drop_nulls().unique() if not (names_benign(name) or name in self._benign)
        ]
        is_attack = flows["label"].is_in(attacks).fill_null(False)
        is_left_out = is_attack | hosts.is_not_null()
        if not is_left_out.any():
            return records
        kept = records.flows.filter(~is_left_out)
        strangers = flows.filter(is_left_out).select(ip="src_ip").join(kept.select(ip="src_ip"), "ip", "anti")
        commands = records.commands.join(
            flows.filter(is_attack), ["src_ip", "dst_ip", "dst_port"], "anti", maintain_order="left"
        )
        claims = records.claims.join(strangers, "ip", "anti", maintain_order="left")
        return replace(records, flows=kept, commands=commands, claims=claims)


def learn(
    path: Path,
    inputs: Iterable[Any],
    *,
    exclusions: Exclusions | None = None,
    networks: Iterable[str] = (),
    benign: Iterable[str] = (),
) -> Habits:
    """Make or extend a site file from files, folders or frames of flows. If one fails, the file stays as it was."""
    local = parse_networks(networks)

    def change(habits: Habits) -> Habits:
        habits = replace(habits, networks=local, networks_are_set=True) if local else habits
        suspects = Suspects.load(path, file.beside(path))
        learner, continuity = Learner(exclusions, benign, suspects), Continuity()
        for data in inputs:
            for number, records in enumerate(records_of(data)):
                if continuity.is_broken_by(records.flows, is_new_input=not number):
                    learner = Learner(exclusions, benign, suspects)
                habits = learner.add(habits, records)
            suspects.log_left_out(name_of(data))
            if bursts := learner.bursts:
                log.warning(
                    f"{name_of(data)}: {bursts.total():,} flows look like a scan by, or a flood of, "
                    f"{listed(sorted(bursts))}, and are not learned as habits."
                )
                bursts.clear()
        return habits

    return file.update(path, change)


def _fingerprint(records: Records) -> str:
    facts = [table.height for table in records], time_span(records), records.flows["src_ip_bytes"].sum()
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
