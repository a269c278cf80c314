import errno
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import plant
import polars as pl
import pytest
from plant import CLOUD, DAY, GATEWAY, HMI, HOUR, LOCK, PC, PLCS, REFUSED, STRANGER, claims, flows, mac, routine

import fedids
from fedids import FedidsError
from fedids.site import file, habits
from fedids.site.inventory import devices_of
from fedids.site.matching import matching_site
from fedids.site.networks import PRIVATE
from fedids.traffic.records import Records


def table(*parts):
    return plant.ordered(*parts).flows


def known(site):
    return {device.address for device in fedids.devices(site)}


def test_a_site_file_holds_its_habits_whole(tmp_path):
    file.update(tmp_path / "a.db", lambda _: plant.habits())
    loaded = file.load(tmp_path / "a.db")
    assert replace(loaded, tables={}) == replace(plant.habits(), tables={})
    assert all(loaded[name].equals(rows) for name, rows in plant.habits().tables.items())


def test_learning_in_a_read_only_folder_names_the_folder_and_keeps_the_file(tmp_path, monkeypatch):
    def refuse(path, *_):  # Root may write anywhere, so a folder's mode would not do.
        raise PermissionError(errno.EACCES, "Permission denied", path)

    fedids.learn(tmp_path / "a.db")
    before = (tmp_path / "a.db").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(FedidsError) as caught:
        patch.setattr(os, "open", refuse)
        fedids.learn(tmp_path / "a.db", table(routine()))
    assert str(caught.value).startswith(f"Cannot write to {tmp_path}: Permission denied. ")
    assert (tmp_path / "a.db").read_bytes() == before


def test_devices_have_roles_services_peers_and_names():
    named = plant.learned(routine(), plant.names(5, HMI, "hmi.example"))
    devices = {device.address: device for device in devices_of(named)}
    assert list(devices) == [GATEWAY, HMI, *PLCS, PC, LOCK]
    hmi, plc = devices[HMI], devices[PLCS[0]]
    assert (hmi.role, hmi.names, hmi.peers, hmi.commands) == (
        "client",
        ["hmi.example"],
        PLCS,
        ["modbus read", "modbus write"],
    )
    assert (plc.role, plc.services, plc.macs) == ("server", ["modbus (tcp/502)"], [mac(PLCS[0])])
    assert devices[LOCK].peers == [GATEWAY, "internet"]


def test_a_device_is_still_one_after_a_new_lease():
    moved = claims(DAY, mac(LOCK), "10.0.0.61", "dhcp"), flows(DAY + 10, "10.0.0.61", CLOUD, 8883)
    [lock] = [device for device in devices_of(plant.learned(*moved, habits=plant.habits())) if LOCK in device.addresses]
    assert (lock.address, lock.addresses) == ("10.0.0.61", [LOCK, "10.0.0.61"])


def test_learning_adds_and_the_same_traffic_twice_adds_nothing(tmp_path):
    site = tmp_path / "a.db"
    first = fedids.learn(site, table(routine()))
    assert fedids.learn(site, table(routine())).hours == first.hours == pytest.approx(1, abs=0.05)
    more = fedids.learn(site, table(flows(DAY, STRANGER, HMI, 80)))
    assert set(more.devices) == {*first.devices, STRANGER}


def test_scans_labelled_attacks_and_excluded_hosts_are_not_learned(tmp_path, caplog):
    scan = (flows(100 + port / 100, "10.0.0.67", LOCK, port, **REFUSED) for port in range(1, 200))
    (tmp_path / "exclude.toml").write_text(f'hosts = ["{PC}"]')
    traffic = table(routine(), *scan, flows(50, STRANGER, HMI, 80, label="backdoor"))
    fedids.learn(tmp_path / "a.db", traffic, exclude=tmp_path / "exclude.toml")
    assert known(tmp_path / "a.db") == {GATEWAY, HMI, LOCK, *PLCS}
    assert "199 flows look like a scan by, or a flood of, '10.0.0.67'" in caplog.text


def test_local_networks_are_inferred_and_can_be_set(tmp_path):
    public = table(routine()).with_columns(pl.col("^.*_ip$").str.replace(r"^10\.0\.0", "203.0.113"))
    assert fedids.learn(tmp_path / "a.db", public).networks == (*PRIVATE, "203.0.113.0/24")
    assert len(known(tmp_path / "a.db")) == 10
    fedids.learn(tmp_path / "b.db", table(routine()), local="10.0.0.0/28")
    assert known(tmp_path / "b.db") == {GATEWAY, HMI, *PLCS[:5]}
    with pytest.raises(FedidsError, match="form such as"):
        fedids.learn(tmp_path / "c.db", local="10.0.0.300/24")


def test_a_table_keeps_to_its_limit_and_keeps_what_lasts(monkeypatch):
    monkeypatch.setitem(habits.TABLES, "conversations", habits.TABLES["conversations"]._replace(most=30))
    passers = (flows(DAY + 100 * host, f"10.1.0.{host}", HMI, 80) for host in range(1, 100))
    talks = plant.learned(*passers, habits=plant.habits())["conversations"]
    assert (talks.height, talks.filter(client=HMI).height) == (30, 6)


def test_a_failure_leaves_the_file_as_it_was(tmp_path):
    fedids.learn(site := tmp_path / "a.db", table(routine()))
    for path in (site, tmp_path / "new.db"):
        with pytest.raises(FedidsError, match=r"missing\.log"):
            fedids.learn(path, table(flows(DAY, STRANGER, HMI, 80)), tmp_path / "missing.log")
    assert STRANGER not in known(site)
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("PRAGMA user_version = 99", "Upgrade"),
        ("PRAGMA application_id = 0", "other program"),
        (None, "not a site file"),
    ],
)
def test_another_file_is_refused_and_left_alone(tmp_path, statement, complaint):
    fedids.learn(site := tmp_path / "a.db")
    if statement:
        with closing(sqlite3.connect(site)) as database:
            database.execute(statement)
    else:
        site.write_text("a capture, given where the site should be" * 10)
    before = site.read_bytes()
    with pytest.raises(FedidsError, match=complaint):
        fedids.learn(site, table(routine()))
    assert site.read_bytes() == before


def test_the_commands_keep_a_devices_own_name_as_text(tmp_path):
    hostile = "\x1b[2J\u202e"
    file.update(tmp_path / "a.db", lambda _: plant.learned(routine(), plant.names(5, HMI, hostile)))
    command = [sys.executable, "-c", "from fedids.cli.main import main; main()", "devices", "a.db"]
    text, listing = (subprocess.check_output(command + more, cwd=tmp_path, text=True) for more in ([], ["--json"]))
    assert all(line.isprintable() for line in (text + listing).splitlines())
    assert (json.loads(listing)[1]["names"], "10 devices." in text) == ([hostile], True)


def test_traffic_is_matched_to_the_site_that_it_plainly_is():
    elsewhere = routine().map(lambda rows: rows.with_columns(pl.col("^(.*_)?ip$").str.replace(r"^10\.0\.0", "10.9.9")))
    other_macs = replace(routine(), claims=routine().claims.with_columns(pl.col("mac").str.replace("^02", "06")))
    sites = {"own": plant.habits(), "elsewhere": plant.learned(elsewhere), "twin": plant.learned(other_macs)}
    forged = flows(DAY + np.arange(500.0), STRANGER, HMI, 80, **plant.UNANSWERED).flows
    flood = Records(forged.with_columns(src_ip=pl.format("10.1.{}.9", pl.int_range(500) % 250)))
    today = plant.ordered(routine(DAY + HOUR), flood)
    assert matching_site(today, sites) == "own"
    assert matching_site(Records(today.flows), sites) is None  # without MACs, the twin fits as well
    assert matching_site(today, {name: sites[name] for name in ("elsewhere", "twin")}) is None


def test_one_conversation_does_not_tell_twins_apart_and_made_up_addresses_do_not_hide_a_site():
    odd = flows(100, HMI, PLCS[0], 102)
    twins = {"own": plant.habits(), "twin": plant.learned(routine(), odd)}
    assert matching_site(plant.ordered(routine(), odd), twins) is None
    made_up = [plant.claims(100 + host, plant.mac(STRANGER), f"10.0.1.{host}") for host in range(99)]
    assert matching_site(plant.ordered(routine(), *made_up), {"own": plant.habits()}) == "own"


def test_plcs_on_a_public_subnet_behind_a_router_are_local(tmp_path):
    routed = table(routine()).with_columns(pl.col("dst_ip").replace(PLCS, [f"198.18.0.{host}" for host in range(6)]))
    assert fedids.learn(tmp_path / "a.db", routed).networks == (*PRIVATE, "198.18.0.0/24")
