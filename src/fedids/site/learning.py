"""From a stretch of a site's traffic to the rows that it adds to its habits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from fedids.site.conversations import CONVERSATION, SiteTraffic, use_of
from fedids.site.habits import MINUTE_S, WHOLE_SITE, Habits
from fedids.site.leases import Leases
from fedids.site.networks import INTERNET, LOCAL, infer_networks, subnet_of
from fedids.site.rates import FAR_BEYOND, MEASURES, Totals
from fedids.traffic.records import Records

SLOTS_S = (MINUTE_S, 300, 3600)
_LONGEST_CONNECTION_S = 7 * 86_400


@dataclass
class HabitLearner:
    """Takes one network's traffic in order."""

    totals: Totals = field(default_factory=Totals)

    def add(self, habits: Habits, records: Records, *, is_counted: bool = False, silent: Sequence[str] = ()) -> Habits:
        """Traffic that `is_counted` was learned in part before, and adds neither to connections nor to presence.

        Devices that are `silent` count as present.
        """
        if not habits.networks_are_set:
            is_industrial = use_of(pl.col("protocol"), pl.col("dst_port")) == "industrial"
            inferred = infer_networks(records, habits.networks, is_industrial)
            habits = replace(habits, networks=(*habits.networks, *inferred))
        traffic = SiteTraffic.of(records, habits, Leases())
        heard, last = speakers(traffic), pl.col("time").alias("last")
        when = {"first": pl.col("time"), "last": pl.col("time")}
        flows = traffic.flows.with_columns(first="start", last=pl.col("start") + pl.col("duration_s"))
        tunnels = traffic.tunnels.with_columns(service="kind", answered=1, connections=0, **when)
        outside = flows.filter(client_zone=LOCAL, server_zone=INTERNET).unique("dst_ip", keep="last")
        peaks = (
            self.totals.add(name, traffic, FAR_BEYOND * pl.col("total") > MEASURES[name].floor).select(
                "key", last, measure=pl.lit(name), peak="total"
            )
            for name in MEASURES
        )
        is_opened = ~pl.col("continued") & (not is_counted)
        presence = pl.concat(_presence(heard, slot_s, habits, silent) for slot_s in SLOTS_S)
        columns = (*CONVERSATION, "answered", "connections", "first", "last")
        return habits.extended(
            addresses=heard.with_columns(**when),
            macs=pl.concat(
                claims.select("mac", "ip", "via", last)
                for claims in (traffic.claims, traffic.outside_macs.with_columns(ip=pl.lit(INTERNET)))
            ),
            names=traffic.names.with_columns(last),
            conversations=pl.concat(
                [
                    flows.with_columns(answered="is_established", connections=is_opened).select(columns),
                    tunnels.select(columns),
                ],
                how="vertical_relaxed",
            ),
            internet_peers=outside.with_columns(subnet=pl.col("dst_ip").map_elements(subnet_of, pl.String)),
            commands=traffic.commands.with_columns(**when),
            peaks=pl.concat(peaks),
            presence=presence.clear() if is_counted else presence,
        )


def speakers(traffic: SiteTraffic) -> pl.DataFrame:
    """Each time that a local device is known to have sent something: `ip`, `device`, `time` and `duration_s`."""
    # A logger may not count a host's own packets. Any answer but a stranger's SYN or reset shows that it asked.
    flows, is_answered = traffic.flows.lazy(), (pl.col("dst_packets") > 0) & (pl.col("dst_flags") == "")
    is_sent = (pl.col("src_packets") > 0) | pl.col("is_established") | is_answered
    parts = (
        flows.filter(is_sent, client_zone=LOCAL).select("time", "duration_s", ip="src_ip", device="client"),
        flows.filter(pl.col("dst_packets") > 0, server_zone=LOCAL).select(
            "time", "duration_s", ip="dst_ip", device="server"
        ),
        traffic.claims.lazy().select("time", duration_s=0.0, ip="ip", device="device"),
    )
    # Lazily, so that only these few columns are copied.
    return pl.concat(parts).collect(engine="in-memory")


def _presence(heard: pl.DataFrame, slot_s: int, habits: Habits, silent: Sequence[str]) -> pl.DataFrame:
    """A flow's `time` is at most a minute after its start, and a log's row may go on for long after that."""
    end = pl.col("time") + (pl.col("duration_s") - MINUTE_S).clip(0, _LONGEST_CONNECTION_S)
    spans = heard.select("device", first=pl.col("time") // slot_s, end=end // slot_s + 1).unique()
    slots = spans.select("device", slot=pl.int_ranges("first", "end")).explode("slot")
    slots = pl.concat(
        [slots, pl.DataFrame({"device": [WHOLE_SITE, *silent]}).join(slots.select("slot").unique(), how="cross")]
    )
    counted = habits["presence"].filter(slot_s=slot_s).select("device", slot=(pl.col("last") // slot_s).cast(pl.Int64))
    slots = slots.join(counted, ["device", "slot"], "anti")  # the slot in which the last stretch ended
    return (
        slots.group_by("device")
        .agg(slots=pl.n_unique("slot"), last=pl.max("slot") * slot_s)
        .with_columns(slot_s=slot_s)
    )
