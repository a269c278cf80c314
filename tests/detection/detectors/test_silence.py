import numpy as np
from plant import DAY, HMI, HOUR, LOCK, PC, PLCS, T0, UNANSWERED, flows, reports, routine


def made_of(*parts):
    made = reports(*parts)
    opened = [incident for report in made for incident in report.incidents if incident.status == "open"]
    return opened, {(change.subject, change.detail) for report in made for change in report.changes}


def test_a_plc_that_stops_answering_is_named_within_minutes():
    [incident], changes = made_of(routine(DAY), routine(DAY + HOUR, without=[PLCS[2]]))
    assert (incident.kind, incident.host, changes) == ("silence", PLCS[2], set())
    assert 240 < incident.reported.timestamp() - (T0 + DAY + HOUR) < 420


def test_a_sensor_that_hears_nothing_for_an_hour_blames_no_device():
    assert made_of(routine(DAY), routine(DAY + 2 * HOUR)) == ([], {("", "outage")})


def test_a_mirror_that_loses_most_devices_blames_none():
    opened, changes = made_of(routine(DAY), routine(DAY + HOUR, without=[HMI, *PLCS]))
    assert (opened, changes) == ([], {(device, "deaf") for device in (HMI, *PLCS)})


def test_a_device_that_was_never_heard_is_a_change():
    assert made_of(routine(DAY, without=[PLCS[2]])) == ([], {(PLCS[2], "absent")})


def test_an_hour_does_not_show_that_an_office_device_is_always_on():
    assert made_of(routine(DAY), routine(DAY + HOUR, without=[PC, LOCK]))[0] == []


def test_most_plcs_dying_is_no_deaf_sensor_while_their_master_is_heard_calling_them():
    calls = [flows(DAY + HOUR + np.arange(0, HOUR, 30), HMI, plc, 502, **UNANSWERED) for plc in PLCS]
    opened, _ = made_of(routine(DAY), routine(DAY + HOUR, without=PLCS), *calls)
    assert {incident.host for incident in opened if incident.kind == "silence"} == set(PLCS)
