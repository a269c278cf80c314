import html
import re
import shutil
from dataclasses import replace

import plant
import pytest
import watched
from incidents_of_plant import EVENTS, Site, day
from plant import HMI, PC, PLCS, STRANGER, flows
from watched import HOSTILE, VISITORS, entry_of

import fedids
from fedids import FedidsError
from fedids.console import inventory
from fedids.console.pages import queue as queue_page
from fedids.console.sites import open_sites
from fedids.deploy import installed
from fedids.site import file
from fedids.site.database import revisions
from fedids.triage import changes, devices, verdicts

PAGES = ("incidents", "changes", "devices", "map", "sensor")


def text(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


def listed(response):
    """The site and the id of each incident."""
    return re.findall(r'data-row href="/home/([^/]*)/incidents/(\w+)"', response.text)


@pytest.mark.parametrize(
    ("query", "hosts"),
    {
        "": [PC, HMI],
        "order=oldest": [HMI, PC],
        "order=gravest&verdict=any": [HMI, PC, STRANGER],
        "verdict=attack": [STRANGER],
        "severity=high": [HMI],
        "verdict=any&kind=new-device": [STRANGER],
        "q=ONERROR": [PC],
        "q=laptop&verdict=any": [STRANGER],
        f"device={PLCS[1]}": [HMI],
        "q=%25": [],
        "verdict=x&severity=x&kind=x&order=x&page=99999999999999999999999": [PC, HMI],
        "page=-1&q=%00%ff'": [],
    }.items(),
)
def test_the_queues_filters(client_of, site, query, hosts):
    verdicts.mark(site, entry_of(site, STRANGER).incident.id, "attack", note="A laptop")
    response = client_of(site).get(f"/home/plant/incidents?{query}")
    assert listed(response) == [("plant", entry_of(site, host).incident.id) for host in hosts]
    assert ("No incident matches" in text(response)) == (not hosts)


@pytest.mark.parametrize(("path", "total"), {"plant/incidents?": 63, "plant/incidents?q=502": 63, "?": 100}.items())
def test_paging_gives_each_incident_once(client_of, site, tmp_path, monkeypatch, path, total):
    monkeypatch.setattr(queue_page, "_MOST_MERGED", 100)
    watched.detect(site.parent, *(flows(host, f"10.0.0.{host}", PLCS[host % 6], 502) for host in range(100, 160)))
    client = client_of(site, shutil.copy(site, tmp_path / "twin.db"))
    first = client.get(f"/home/{path}")
    second = client.get(html.unescape(re.search(r'id="next"[^>]* href="([^"]*)"', first.text)[1]))
    assert len({*listed(first), *listed(second)}) == len(listed(first) + listed(second)) == total
    assert 'id="next"' not in second.text
    assert ("Choose a site" in text(second)) == (path == "?")


def test_a_run_opens_all_its_sites_and_equal_or_odd_names_get_a_place_each(client_of, site, tmp_path):
    for number, name in enumerate(("plant", "../" + HOSTILE, "..", "")):
        file.update(tmp_path / f"run/sites/{number}.db", lambda _, name=name: replace(plant.habits(), name=name))
    client = client_of(site.parent, tmp_path / "run", site)
    links = set(re.findall(r'href="(/home/[^/"]+/incidents)"', client.get("/home/").text))
    assert len(links) == 5
    assert sorted(len(listed(client.get(link))) for link in links) == [0, 0, 0, 0, 3]
    assert "<img" not in client.get("/home/").text


def test_a_site_file_that_goes_bad_hides_no_other_site(client_of, site, tmp_path):
    fedids.learn(tmp_path / "other.db")
    client = client_of(site, tmp_path / "other.db")
    (tmp_path / "other.db").write_text("Not a database, though long enough to be read as one.")
    assert "other is left out" in text(client.get("/home/"))
    assert len(listed(client.get("/home/"))) == 3
    site.unlink()
    assert "There is no site file" in text(client.get("/home/"), 500)


def test_a_page_from_before_anothers_verdict_does_not_overturn_it(client_of, site):
    incident = entry_of(site, HMI).incident.id
    fedids.mark(site, incident, "attack")
    answer = client_of(site).post(f"/home/plant/incidents/{incident}", data={"verdict": "harmless"})
    assert "the other verdict meanwhile" in text(answer, 409)
    assert entry_of(site, HMI).verdict == "attack"


def test_what_is_no_site_is_refused_at_the_start(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database, though long enough to be read as one.")
    for path, problem in {"none.db": "no site file", ".": "holds no site file", "notes.txt": "not a site file"}.items():
        with pytest.raises(FedidsError, match=problem):
            open_sites([tmp_path / path])


def test_an_empty_site_says_what_to_do_on_each_page(client_of, tmp_path):
    fedids.learn(tmp_path / "new.db")
    client = client_of(tmp_path / "new.db")
    advice = ("fedids detect", "Nothing new", "fedids learn", "fedids learn", "fedids detect MODEL --site")
    for page, expected in zip(PAGES, advice, strict=True):
        assert expected in text(client.get(f"/home/new/{page}"))


def test_an_incidents_page_tells_the_story_and_what_is_usual(client_of, site):
    incident = entry_of(site, HMI).incident
    page = text(client_of(site).get(f"/home/plant/incidents/{incident.id}"))
    for part in (incident.title, incident.reasons, incident.tcpdump_filter, *verdicts.teaches(site, incident.id)):
        assert part in page
    assert f"{HMI}{PLCS[1]}program modbus 21" in page
    assert f"on {', '.join(PLCS[:4])} and 1 more Commands 3 (read holding registers), 5 (write" in page
    assert f"Uses modbus (tcp/502) on {PLCS[5]} Command 3 (read holding registers). 120 connections." in page


def test_an_incidents_page_names_an_attack_that_did_the_same(client_of, tmp_path):
    site = Site.make(tmp_path)
    [waiting], [attack] = (site.detect(day(number, EVENTS["command"][0])) for number in (1, 2))
    site.mark([attack], "attack")
    page = text(client_of(site.path).get(f"/home/plant/incidents/{waiting.id}"))
    assert f"also done in {attack.id}, marked as an attack" in page


def test_a_refused_form_says_why_keeps_the_note_and_changes_nothing(client_of, site):
    client, before = client_of(site), revisions(site)
    path = f"/home/plant/incidents/{entry_of(site, HMI).incident.id}"
    page = text(client.post(path, data={"verdict": "attack", "class": "benign", "note": "Seen on line 2"}), 400)
    assert "cannot be the class of an attack" in page
    assert "Seen on line 2" in page
    for target, form, status in [
        (path, {"verdict": "maybe"}, 400),
        (path, {"verdict": "attack", "note": "x" * 200_000}, 413),
        ("/home/plant/incidents/ffffffffffff", {"verdict": "attack"}, 404),
        ("/home/plant/changes", {"change": "nothing"}, 400),
        (f"/home/plant/devices/{PC}", {"name": "x", "importance": "vital"}, 400),
        (f"/home/plant/devices/{PC}", {"name": "x" * 101, "importance": "high"}, 400),
        ("/home/plant/devices/nobody", {"name": "x", "importance": "high"}, 400),
    ]:
        assert client.post(target, data=form).status_code == status
    assert revisions(site) == before


def test_what_is_not_there_is_said_so(client_of, site):
    client = client_of(site)
    for path in ("nowhere/incidents", "plant/incidents/ffffffffffff", "plant/devices/nobody"):
        assert "Back to the incidents" in text(client.get(f"/home/{path}"), 404)
    site.unlink()
    assert "There is no site file" in text(client.get("/home/plant/incidents"), 500)


@pytest.mark.parametrize(
    ("query", "addresses"),
    {
        "q=boiler": [PLCS[3]],
        "q=02:00:00:00:00:32": [PC],
        "role=server": PLCS,
        "role=new": [STRANGER],
        "importance=critical": [PLCS[3]],
        "role=client&importance=critical": [],
    }.items(),
)
def test_the_devices_filters(client_of, site, query, addresses):
    devices.set_note(site, PLCS[3], name="Boiler", importance="critical")
    assert re.findall(r'id="device-([^"]*)"', client_of(site).get(f"/home/plant/devices?{query}").text) == addresses


@pytest.mark.parametrize("is_large", [False, True])
def test_what_is_learned_or_accepted_meanwhile_is_shown(client_of, site, monkeypatch, is_large):
    monkeypatch.setattr(inventory, "_MOST_ROWS_AT_ONCE", 0 if is_large else 10**6)
    client = client_of(site)

    def comes_to_list(address):
        return any(address in client.get("/home/plant/devices").text for _ in range(10_000 if is_large else 1))

    assert not {"10.0.0.99", VISITORS[0]} & set(text(client.get("/home/plant/devices")).split())
    file.update(site, lambda habits: plant.learned(flows(9, "10.0.0.99", PLCS[0], 502), habits=habits))
    assert comes_to_list("10.0.0.99")
    changes.accept(site, [change.key for change in changes.pending(site)])
    assert comes_to_list(VISITORS[0])


def test_the_map_draws_an_incident_until_it_is_harmless(client_of, site):
    client = client_of(site)
    assert client.get("/home/plant/map").text.count('<path class="incident"') == 3
    verdicts.mark(site, entry_of(site, STRANGER).incident.id, "harmless")
    verdicts.mark(site, entry_of(site, HMI).incident.id, "attack")
    lines = re.findall(r'<path class="(\w+)"', client.get("/home/plant/map?show=new").text)
    assert lines == ["change"] * 3 + ["incident"] * 2


@pytest.mark.parametrize(
    ("reports", "headline"),
    [
        ([], "No sensor is running"),
        ([{}], "The sensor is watching"),
        ([{"warnings": ["No traffic from eth0"]}], "A sensor has a warning"),
        ([{"age_s": 600}], "A sensor has stopped reporting"),
        ([{"age_s": 600, "has_stopped": True}], "No sensor is running"),
        ([{"age_s": 600}, {"source": "eth1"}], "The sensor is watching"),
    ],
)
def test_the_sensors_health(client_of, site, reports, headline):
    for report in reports:
        watched.report(site, **report)
    page = text(client_of(site).get("/home/plant/sensor"))
    assert headline in page
    assert plant.model().sha256[:12] in page
    assert all(warning in page for report in reports for warning in report.get("warnings", []))


def test_a_refused_model_is_explained_until_it_is_installed(client_of, site):
    client, new = client_of(site), replace(plant.model(), sha256="cd" * 32)
    assert "was refused" not in text(client.get("/home/plant/sensor"))
    installed.hold_back(site.parent, new, plant.model(), [f"It misses {HOSTILE}."])
    assert "A new model was refused" in text(client.get("/home/plant/incidents"))
    page = text(client.get("/home/plant/sensor"))
    assert all(part in page for part in (f"It misses {HOSTILE}.", "cdcdcd", f"fedids fleet install {site.parent}"))
    installed.install_held(site.parent)
    assert "was refused" not in text(client.get("/home/plant/sensor"))
