from dataclasses import replace

import pytest
from plant import DAY, HMI, PLCS, alerts, commands, later, learned, outcome, routine


@pytest.mark.parametrize(
    ("function", "severity", "technique"),
    [(43, "low", "T0888"), (99, "low", "T0855"), (16, "medium", "T0836"), (8, "high", "T0855"), (21, "high", "T0843")],
)
def test_a_command_that_the_master_never_sent_is_as_severe_as_what_it_does(function, severity, technique):
    opened, closed = alerts(routine(DAY), later(commands([100, 200], HMI, PLCS[0], function)))
    assert (opened.kind, opened.host, opened.severity, opened.technique[:5]) == ("command", HMI, severity, technique)
    assert opened.reported.timestamp() - opened.first.timestamp() == 1
    assert [event.records for event in closed.timeline] == [2]


@pytest.mark.parametrize(("plc", "function"), [(PLCS[5], 5), (PLCS[0], 4)])
def test_a_write_to_the_sixth_plc_and_another_kind_of_read_are_changes(plc, function):
    assert outcome(commands(100, HMI, plc, function)) == ([], [("command", HMI)])


def test_programming_one_plc_does_not_excuse_programming_another():
    site = learned(routine(), commands(50, HMI, PLCS[0], 21))
    assert outcome(commands(100, HMI, PLCS[0], 21), site=site)[0] == []
    assert outcome(commands(100, HMI, PLCS[1], 21), site=site)[0] == [("command", HMI)]


def test_a_site_learned_from_headers_takes_its_masters_commands_for_changes():
    site = learned(replace(routine(), commands=routine().commands.clear()))
    incidents, changes = outcome(site=site)
    assert (incidents, set(changes)) == ([], {("command", HMI)})
    for function in (8, 21):
        assert outcome(commands(100, HMI, PLCS[0], function), site=site)[0] == [("command", HMI)]


def test_the_fleet_excuses_a_common_diagnostic():
    assert outcome(commands(100, HMI, PLCS[0], 43), common=["local modbus diagnostic"])[0] == []
