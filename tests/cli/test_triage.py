import json
import subprocess
import sys

import plant
from incidents_of_plant import EVENTS, Site, day
from plant import PLCS, STRANGER

from fedids.cli.detect import print_incidents
from fedids.sensor.sensor import Sensor
from fedids.triage import devices

HOSTILE = "\x1b[2J\u202e[bold]\nnext"


def test_incidents_are_listed_marked_and_unmarked_and_a_users_words_stay_text(tmp_path):
    def fedids(*words, status=0):
        command = [sys.executable, "-c", "from fedids.cli.main import main; main()", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert all(line.isprintable() for line in (done.stdout + done.stderr).splitlines())
        return done.stdout + done.stderr

    site = Site.make(tmp_path)
    plant.saved(tmp_path / "today.csv", day(1, EVENTS["new-device"][0]))
    assert "0 incidents" in fedids("incidents", ".")
    assert "fedids mark site.db" in fedids("detect", ".", "today.csv")
    [found] = json.loads(fedids("incidents", "site.db", "--json"))
    assert (found["host"], found["verdict"], found["example"]["dst_port"]) == (STRANGER, "unreviewed", 502)

    taught = fedids("mark", ".", found["id"], "harmless", "--note", HOSTILE)
    assert f"{STRANGER} may use modbus (tcp/502) on {PLCS[0]}" in taught
    assert f"Silenced 2 flagged flows: incident {found['id']} was marked harmless" in fedids("detect", ".", "today.csv")
    assert json.loads(fedids("incidents", ".", "--json"))[0]["note"] == HOSTILE
    devices.set_note(site.path, STRANGER, name=HOSTILE)
    assert "[bold]" in fedids("devices", ".")

    assert "takes 2 of its flows as labels" in fedids("mark", ".", found["id"][:4], "attack", "--as", "rogue")
    assert "marked as rogue" in fedids("incidents", ".", "--verdict", "attack")
    assert "unreviewed" in fedids("unmark", ".", found["id"])
    assert "is no incident of this site" in fedids("mark", ".", HOSTILE, "attack", status=2)


def test_a_change_is_not_called_harmless_without_a_word_of_its_hosts_incident(tmp_path, capsys):
    site, guest = Site.make(tmp_path), "10.0.0.77"
    arrivals = (plant.claims(10, plant.mac(host), host) for host in (STRANGER, guest))
    print_incidents(Sensor(tmp_path), site.reports(day(1, *arrivals, EVENTS["new-device"][0])))
    printed = capsys.readouterr().out
    assert f"New device {STRANGER} (but its host has an incident)\n" in printed
    assert f"New device {guest}\n" in printed
