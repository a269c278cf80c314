import json
import math

import numpy as np
import plant
import pytest
from plant import DAY, HOUR, PLCS, REFUSED, STRANGER, T0, alerts, claims, commands, flows, later, mac, routine

from fedids.detection.findings import Finding
from fedids.incidents.allow import AllowRule
from fedids.incidents.case import Case
from fedids.incidents.story import Story
from fedids.sensor.analysis import Analysis, Knowledge
from fedids.sensor.outputs.eve import alert
from fedids.sensor.outputs.text import describe
from fedids.traffic.order import in_batches

INTRUSION = [
    later(part)
    for part in (
        *(flows(100 + number, STRANGER, plc, 102, **REFUSED) for number, plc in enumerate(PLCS)),
        commands([600, 610], STRANGER, PLCS[0], 3),
        commands(np.arange(3000, 3050), STRANGER, PLCS[0], 16),
    )
]


def test_a_new_host_that_sweeps_then_reads_then_writes_is_one_incident_that_grows_graver():
    told = alerts(routine(DAY), *INTRUSION)
    assert len({own.id for own in told}) == 1
    assert [(own.status, own.kind, own.severity) for own in told] == [
        ("open", "sweep", "medium"),
        ("updated", "command", "high"),
        ("closed", "command", "high"),
    ]
    assert told[1].reported.timestamp() == T0 + DAY + 3000
    assert told[-1].kinds[0] == "command"
    assert set(told[-1].kinds) >= {event.kind for event in told[-1].timeline}
    story = [(event.kind, event.records) for event in told[-1].timeline]
    assert sorted(story[1:3]) == [("command", 2), ("new-device", 52)]
    assert (story[0], story[3:]) == (("sweep", 6), [("command", 50)])
    assert told[-1].title == f"{STRANGER} sent {PLCS[0]} the modbus write command 16 (write multiple registers)"
    assert f"{told[-1].title} (50 times)" in describe(told[-1])


def test_an_alert_has_its_kinds_signature_the_site_and_the_technique():
    opened, updated, _ = (json.loads(json.dumps(alert(own)))["alert"] for own in alerts(routine(DAY), *INTRUSION))
    assert (opened["signature_id"], updated["signature_id"], updated["severity"]) == (1900014, 1900007, 1)
    metadata = updated["metadata"]
    assert (metadata["site"], metadata["mitre_technique_id"], metadata["host"]) == (["plant"], ["T0836"], [STRANGER])
    assert PLCS[0] in metadata["top_peers"]


@pytest.mark.parametrize(("apart_s", "incidents"), [(8 * HOUR, 1), (2 * DAY, 2)])
def test_an_intruder_that_comes_back_within_a_day_is_the_same_incident(apart_s, incidents):
    told = alerts(later(commands([100, 100 + apart_s], STRANGER, PLCS[0], 5)))
    assert len({own.id for own in told if own.host == STRANGER}) == incidents


@pytest.mark.parametrize(
    ("rule", "kinds"),
    [
        ({"kind": "sweep"}, {"new-device", "command"}),
        ({"source": STRANGER, "operation": ["read", "write"]}, {"sweep", "new-device"}),
        ({"source_port": 40000}, set()),
    ],
)
def test_allow_rules_take_a_kind_an_operation_and_a_source_port(rule, kinds):
    told = alerts(routine(DAY), *INTRUSION, rules=[AllowRule(reason="known", **rule)])
    assert {event.kind for own in told for event in own.timeline} - {"anomaly"} == kinds


def test_saving_and_restoring_between_any_two_batches_changes_nothing():
    parts = routine(DAY), *INTRUSION, later(claims(2000, mac(plant.PC), PLCS[1]))
    batch = 100
    knowledge, analysis, told = Knowledge(plant.model(), plant.habits()), Analysis(), []
    for records in in_batches(plant.ordered(*parts), batch):
        told += analysis.add(records, knowledge).incidents
        saved, analysis = analysis.to_bytes(), Analysis()
        analysis.restore(saved)
    last = analysis.flush()
    assert (told + last.incidents, last.now) == (alerts(*parts, batch=batch), math.inf)


def test_an_incident_of_many_cases_keeps_its_kinds_times_and_counts_in_bounded_memory():
    def case(kind, first, last, flows):
        finding = Finding(None, first, kind, STRANGER, PLCS[0], first, last, STRANGER, PLCS[0])
        finding = finding._replace(records=flows, reasons="many failed flows")
        made = Case(STRANGER, kind, first, finding, "")
        made.note(finding, "")
        return made

    scans = [case("scan", T0 + 3 * HOUR * number, T0 + 3 * HOUR * number + 10, 120) for number in range(1, 90)]
    story = Story("id")
    for own in (case("anomaly", T0, T0 + 1, 1), *scans, case("sweep", T0 + 5, T0 + 12 * DAY, 10_800)):
        story.kinds.append(own.kind)
        story.close(own)
    told = story.report([], "closed", T0 + 13 * DAY, None)
    assert (told.first.timestamp(), told.last.timestamp(), told.flows) == (T0, T0 + 12 * DAY, 10_800)
    assert (told.kinds, len(story.past)) == (("scan", "sweep", "anomaly"), 22)
