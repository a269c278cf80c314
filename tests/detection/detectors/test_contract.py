"""What every detector promises."""

from dataclasses import replace
from functools import cache

import numpy as np
import plant
import polars as pl
import pytest
from plant import DAY, HMI, HOUR, LOCK, OUTSIDER, PC, PLCS, REFUSED, STRANGER, UNANSWERED, claims, commands, flows, mac
from polars.testing import assert_frame_equal

from fedids.detection.detectors import MODEL_DETECTORS, SiteDetectors, detectors_view
from fedids.detection.detectors.observed import Observed
from fedids.detection.findings import FINDING_COLUMNS, Finding
from fedids.detection.pipeline import featurise, score
from fedids.features.windows import Windows
from fedids.site.conversations import SiteTraffic
from fedids.site.leases import Leases
from fedids.site.roles import Roles
from fedids.traffic.order import in_batches
from fedids.traffic.records import Records

NAMES = [f"{find.__module__.rpartition('.')[2]}.{find.__name__}" for find in (*MODEL_DETECTORS, *SiteDetectors().all())]
ATTACKS = [
    *(flows(100 + port / 10, STRANGER, LOCK, port, **REFUSED) for port in range(1, 30)),
    flows(np.arange(200, 300, 0.5), OUTSIDER, LOCK, 80, **UNANSWERED),
    flows([400, 500], STRANGER, PLCS[0], 502),
    commands([600, 700], PLCS[0], PLCS[1], 16),
    flows(800, HMI, OUTSIDER, 443),
    flows(np.arange(900, 2900, 40), PC, OUTSIDER, 443),
    claims([1000, 1100], mac(PC), PLCS[3]),
]

pytestmark = pytest.mark.parametrize("number", range(len(NAMES)), ids=NAMES)


@cache
def findings(traffic, batch):
    """What each detector finds, in batches of so many flows."""
    usual = [plant.routine(DAY), plant.routine(DAY + HOUR, 0.25, without=[PLCS[5]] * (traffic == "attacks"))]
    records = plant.ordered(*usual, *map(plant.later, ATTACKS * (traffic == "attacks")))
    model, roles, windows, leases, detectors = (
        plant.model(),
        Roles(plant.habits()),
        Windows(),
        Leases(),
        SiteDetectors(),
    )
    found = []
    for part in [Records()] if traffic == "none" else in_batches(records, batch):
        scored = score(model, featurise(part.flows, model.schema, windows, "")).with_row_index("row")
        observed = Observed(SiteTraffic.of(replace(part, flows=scored), roles.habits, leases), roles)
        view = detectors_view(scored, observed)
        found.append([*(find(view) for find in MODEL_DETECTORS), *(find(observed) for find in detectors.all())])
    return [pl.concat(own) for own in zip(*found, strict=True)]


def test_findings_are_whole_and_about_a_host_and_a_time_in_the_traffic(number):
    found = findings("attacks", 10**6)[number]
    assert found.schema == FINDING_COLUMNS
    assert found.filter(is_change=False).height
    for finding in map(Finding._make, found.iter_rows()):
        assert None not in finding[1:]
        assert finding.subject in (STRANGER, OUTSIDER, HMI, PC, LOCK, *PLCS)
        assert plant.T0 + DAY <= finding.start <= min(finding.end, finding.time)


@pytest.mark.parametrize("traffic", ["usual", "none"])
def test_ordinary_traffic_and_no_traffic_give_nothing(number, traffic):
    assert findings(traffic, 10**6)[number].is_empty()


def test_where_batches_are_cut_does_not_matter(number):
    """Columns that count alike may be named in either order, as rounding has it."""
    whole, parts = (
        findings("attacks", batch)[number].filter(is_change=False).drop("row", "reasons") for batch in (10**6, 60)
    )
    assert_frame_equal(*(found.sort("time", "start", "subject", "peer") for found in (parts, whole)), rel_tol=1e-4)
