import json
import math
import os
import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import communityid
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoring import SCANNER, VICTIM, flood, repeated, reports, scan

from fedids.incidents.incident import Example
from fedids.sensor.outputs.eve import MOST_PER_MINUTE, EveWriter, community_id
from fedids.sensor.outputs.text import describe

HOSTILE = '\x1b[2J"}\n\u202e=1+1'


def events(incidents):
    return [json.loads(line) for line in EveWriter().lines(incidents, math.inf)]


def many(count, every_s):
    first = reports(*scan())[0]
    times = (first.reported + timedelta(seconds=number * every_s) for number in range(count))
    return [replace(first, id=str(number), reported=time) for number, time in enumerate(times)]


def test_an_incident_is_one_alert_when_it_opens_and_one_when_it_closes():
    opened, closed = events(reports(*scan(200)))
    assert re.fullmatch(r"2023-11-14T22:13:\d\d\.\d{6}\+0000", opened["timestamp"])
    assert (opened["event_type"], opened["src_ip"], opened["dest_ip"], opened["proto"]) == (
        "alert",
        SCANNER,
        VICTIM,
        "TCP",
    )
    before, after = opened["alert"]["metadata"], closed["alert"]["metadata"]
    assert (before["status"], after["status"], after["flows"]) == (["open"], ["closed"], ["200"])
    assert before["incident_id"] == after["incident_id"]


@pytest.mark.skipif("FEDIDS_EVE_SCHEMA" not in os.environ, reason="set FEDIDS_EVE_SCHEMA to Suricata's etc/schema.json")
def test_every_kind_of_event_meets_suricatas_schema():
    validator = jsonschema.Draft202012Validator(json.loads(Path(os.environ["FEDIDS_EVE_SCHEMA"]).read_bytes()))
    pings = repeated(9, 100, protocol="icmp", src_ip="2001:db8::1", dst_ip="2001:db8::2", src_port=128, dst_port=129)
    written = events(reports(*scan(), *flood(), *pings, *repeated(9, 100, protocol="other"))) + events(many(70, 0))
    assert len({event["alert"]["signature_id"] for event in written}) == 4
    for event in written:
        validator.validate(event)


def test_the_cap_summarises_the_rest_of_each_minute_with_the_worst_first():
    incidents = many(400, every_s=0.25)
    incidents[239] = replace(incidents[239], severity="high")
    written = events(incidents)
    assert len(written) == 2 * (MOST_PER_MINUTE + 1)
    first, second = written[MOST_PER_MINUTE]["alert"], written[-1]["alert"]
    assert (first["metadata"]["alerts"], second["metadata"]["alerts"]) == (["180"], ["100"])
    assert (first["severity"], first["metadata"]["incidents"][0]) == (1, f"239 open scan {SCANNER}")


def test_a_file_or_a_backlog_is_not_capped():
    incidents = many(400, every_s=0.01)
    assert len(EveWriter().lines(incidents, math.inf, backlog_until=math.inf)) == 400
    assert len(EveWriter().lines(incidents, math.inf, incidents[199].reported.timestamp())) == 200 + MOST_PER_MINUTE + 1


def test_the_summary_survives_a_restart():
    incidents, before, after = many(100, every_s=0.01), EveWriter(), EveWriter()
    lines = before.lines(incidents[:80], incidents[79].reported.timestamp())
    after.restore(before.to_bytes())
    assert lines + after.lines(incidents[80:], math.inf) == EveWriter().lines(incidents, math.inf)


def test_the_summary_comes_by_the_clock():
    writer, incidents = EveWriter(), many(MOST_PER_MINUTE + 1, every_s=0)
    now = incidents[0].reported.timestamp()
    assert [len(writer.lines(new, now + wait_s)) for new, wait_s in ((incidents, 0), ([], 59), ([], 60))] == [60, 0, 1]


@given(
    st.sampled_from([4, 6]).flatmap(lambda version: st.tuples(*[st.ip_addresses(v=version).map(str)] * 2)),
    st.tuples(*[st.integers(0, 65535)] * 2),
    st.sampled_from([("tcp", 6), ("udp", 17)]),
)
def test_community_id_equals_the_reference(hosts, ports, protocol):
    reference = communityid.CommunityID().calc(communityid.FlowTuple(protocol[1], *hosts, *ports))
    assert community_id(Example(hosts[0], ports[0], hosts[1], ports[1], protocol[0])) == reference


@pytest.mark.parametrize(("kind", "opposite", "code"), [(8, 0, 0), (0, 8, 0), (3, 1, 1), (128, 129, 0), (136, 135, 0)])
def test_community_id_of_icmp_equals_the_reference(kind, opposite, code):
    number, hosts = (1, ("192.0.2.9", "192.0.2.1")) if kind < 128 else (58, ("2001:db8::9", "2001:db8::1"))
    reference = communityid.CommunityID().calc(communityid.FlowTuple(number, *hosts, kind, code))
    assert community_id(Example(hosts[0], kind, hosts[1], opposite, "icmp")) == reference


def test_text_from_labels_stays_text():
    incidents = reports(*scan(reasons=HOSTILE, **{"class": HOSTILE}))
    line = EveWriter().lines(incidents, math.inf)[0]
    assert line.isascii() and line.isprintable()
    assert json.loads(line)["alert"]["metadata"]["classes"] == [HOSTILE]
    assert [line.isprintable() for line in describe(incidents[0]).split("\n")] == [True] * 9
