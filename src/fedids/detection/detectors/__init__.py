"""The detectors, one to a file. Each takes a batch and gives a frame of findings, wherever batches are cut."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from fedids.detection.detectors import anomaly, command, conversation, flood, scan
from fedids.detection.detectors.beacon import Beacons
from fedids.detection.detectors.observed import Observed
from fedids.detection.detectors.rate import Rates
from fedids.detection.detectors.silence import Silence
from fedids.detection.detectors.spoofing import Spoofing
from fedids.detection.detectors.sweep import Sweeps
from fedids.detection.findings import MANY
from fedids.site.networks import INTERNET
from fedids.tables.schema import ATTACK
from fedids.traffic.flows import as_sent, is_answer

MODEL_DETECTORS = (scan.find, anomaly.find, flood.find)
"""These take the flows that a model flags, and need no site file."""


@dataclass
class SiteDetectors:
    """The detectors that compare traffic with a site's habits, and all that they remember from batch to batch."""

    spoofing: Spoofing = field(default_factory=Spoofing)
    sweeps: Sweeps = field(default_factory=Sweeps)
    rates: Rates = field(default_factory=Rates)
    beacons: Beacons = field(default_factory=Beacons)
    silence: Silence = field(default_factory=Silence)

    def all(self) -> tuple[Callable[[Observed], pl.DataFrame], ...]:
        stateless = (
            conversation.new_devices,
            conversation.new_conversations,
            conversation.internet_contacts,
            command.find,
        )
        return *stateless, *(detector.find for detector in vars(self).values())


def detectors_view(scored: pl.DataFrame, observed: Observed | None = None) -> pl.DataFrame:
    """Scored flows as `MODEL_DETECTORS` take them: in the direction in which they were sent, and with their shape."""
    flows = as_sent(scored.with_columns(is_answer=is_answer()))
    flows = flows.with_columns(is_scanning=scan.is_scanning() & ~pl.col("is_answer"))
    is_flagged = pl.col("verdict") == ATTACK
    return flows.with_columns(is_flagged=is_flagged & ~_is_excused(observed) if observed else is_flagged)


def _is_excused(observed: Observed) -> pl.Expr:
    """What a site has always done is not held against it for being unlike its other traffic.

    Nor is a device's upkeep or a lone server's answer, unless it has the shape of a scan or a flood.
    """
    own, is_known = observed.traffic.flows, observed.is_known
    is_outside = (own["server_zone"] == INTERNET) | (own["client_zone"] == INTERNET)
    is_upkeep = (own["use"] == "upkeep") & (own["client_zone"] != INTERNET)
    is_harmless = pl.lit(is_upkeep) | pl.col("is_answer") & (pl.col("dst_peers_1m") < MANY)
    is_flooding = 2 * pl.col("dst_failed_1m") >= flood.FLOOD_FLOWS_1M
    is_usual = (
        pl.when(is_known)
        .then(~(pl.col("is_scanning") & is_outside))
        .otherwise(is_harmless & ~pl.col("is_scanning") & ~is_flooding)
    )
    return pl.col("is_novel") & is_usual


def in_order(found: list[pl.DataFrame], flows: pl.DataFrame) -> pl.DataFrame:
    """Findings in the order of the flows. One that has no flow behind it comes before the first flow that is later."""
    findings = pl.concat(found)
    places = np.searchsorted(flows["time"].cum_max().to_numpy(), findings["time"].to_numpy(), "right") - 0.5
    return findings.with_columns(pl.col("row").fill_null(pl.Series(places))).sort("row", "time", maintain_order=True)
