"""Telling whose traffic this is, among the sites of a run."""

from collections.abc import Mapping

import polars as pl

from fedids.site.conversations import CONVERSATION, SiteTraffic
from fedids.site.habits import Habits
from fedids.site.learning import speakers
from fedids.site.leases import Leases
from fedids.traffic.records import Records

_MARGIN = 3
"""An attack adds a sign or two, which may be a habit at a twin site. A MAC is no twin's, and is enough."""


def matching_site(records: Records, sites: Mapping[str, Habits]) -> str | None:
    """The name of the site that this traffic comes from, or None if that is not clear.

    That site knows at least half of the devices that take part, and some of their conversations or MACs. Of the
    devices, conversations and MACs that any site knows, it must also miss at most half as many as the next best site,
    and at least `_MARGIN` fewer.
    """
    known = {name: _known(records, habits) for name, habits in sites.items()}
    signs = set().union(*(own for own, _ in known.values()))
    ranking = sorted((sum(map(_weight, signs - own)), name) for name, (own, fits) in known.items() if fits)
    if not ranking:
        return None
    (missed, best), *others = ranking
    return best if not others or max(2 * missed, missed + _MARGIN) <= others[0][0] else None


def _weight(sign: tuple[str, ...]) -> int:
    return _MARGIN if sign[0] == "mac" else 1


def _known(records: Records, habits: Habits) -> tuple[set[tuple[str, ...]], bool]:
    """The addresses, MACs and conversations that a site knows, and whether those make it a candidate at all."""
    traffic = SiteTraffic.of(records, habits, Leases())
    flows, claims = traffic.flows, traffic.claims
    # Forged sources complete no connection, and their flood must not hide whose network it is.
    talks = flows.filter(pl.col("is_established") | pl.col("client").is_in(habits.devices.implode()))
    claimants = claims.filter(pl.col("via") != "frame").unique("mac", keep="first")
    taking_part = SiteTraffic(talks, traffic.commands, traffic.tunnels, claimants, claims, traffic.names)
    devices = speakers(taking_part)["device"].unique()
    own = devices.filter(devices.is_in(habits.devices.implode()))
    conversations = flows.join(habits["conversations"], CONVERSATION, "semi").select(CONVERSATION).unique()
    pairs = claims["mac", "ip"].unique().join(habits["macs"], "ip", "semi")
    macs = pairs.join(habits["macs"], ["mac", "ip"], "semi")
    fits = 2 * len(own) >= len(devices) and 2 * macs.height >= pairs.height and conversations.height + macs.height > 0
    return {
        *((device,) for device in own),
        *conversations.iter_rows(),
        *(("mac", *pair) for pair in macs.iter_rows()),
    }, fits
