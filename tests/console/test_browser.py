"""The main journeys in headless Chromium, against the real command."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import chromium
import numpy as np
import plant
import pytest
import watched
from plant import HMI, PC, PLCS, STRANGER, flows
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait
from watched import HOSTILE, entry_of

from fedids.site import file
from fedids.traffic.records import Records
from fedids.triage import changes, devices, verdicts

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")),
    reason="the console's journeys need chromium and chromedriver on PATH",
)

WITHOUT_MLP = (
    "import sys; sys.modules.update(dict.fromkeys('sklearn scipy matplotlib cryptography msgpack torch'.split()))"
)
FEDIDS = [sys.executable, "-c", f"{WITHOUT_MLP}; from fedids.cli.main import main; main()"]


class Browser(webdriver.Chrome):
    def texts(self, selector):
        return self.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector
        )

    def wait_for(self, condition):
        is_loaded = "return document.readyState === 'complete'"
        WebDriverWait(self, 60, 0.05).until(lambda _: condition() and self.execute_script(is_loaded))

    def shows(self, selector, text=""):
        self.wait_for(lambda: any(text in own for own in self.texts(selector)))

    def press(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def click(self, selector):
        self.find_element("css selector", selector).click()


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*chromium.FLAGS, "--no-proxy-server"):
        options.add_argument(flag)
    # Given the driver's path, Selenium neither looks for one on the internet nor reports its use.
    with Browser(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser


@contextmanager
def console(browser, *sites):
    """Sign in, and give the URL of the first page."""
    with subprocess.Popen([*FEDIDS, "console", *sites, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            browser.get(next(line.strip() for line in process.stdout if "token=" in line))
            assert "token" not in browser.current_url
            yield browser.current_url
        finally:
            process.terminate()


def test_triage_from_the_keyboard(browser, site):
    with console(browser, site):
        browser.shows("h1", "3 incidents to review")
        browser.press("jjjk", Keys.ENTER)
        browser.shows("h1", entry_of(site, HMI).incident.title)
        browser.press("e", "Planned, ask shift 2", Keys.TAB, Keys.ENTER, Keys.ESCAPE, "h")
        assert entry_of(site, HMI).review is None  # neither Enter in a field nor a single key gives a verdict
        browser.press(Keys.ENTER)
        browser.shows("#verdict", "Harmless, since")
        assert (entry_of(site, HMI).verdict, entry_of(site, HMI).review.note) == ("harmless", "Planned, ask shift 2")
        browser.press("u", Keys.ENTER)
        browser.shows("#timeline", "The verdict was taken back")
        assert entry_of(site, HMI).review is None
        browser.press("n")
        browser.shows("h1", f"New device {STRANGER}")
        browser.press("e", Keys.TAB, "rogue-laptop", Keys.ESCAPE, "a", Keys.ENTER)
        browser.shows("#verdict", "An attack, since")
        assert entry_of(site, STRANGER).review.class_name == "rogue-laptop"
        browser.press("1")
        browser.shows("h1", "2 incidents to review")
        browser.press("?")
        browser.shows("dialog[open]", "Next incident to review")


def test_the_queue_follows_a_sensor_while_a_search_is_typed_and_says_when_it_no_longer_can(browser, site):
    with console(browser, site):
        browser.press("/", "new dev")
        browser.wait_for(lambda: len(browser.texts("[data-row]")) == 1)
        browser.press(Keys.ESCAPE, "j")
        watched.detect(site.parent, flows(330, "10.0.0.77", PLCS[4], 502))
        browser.shows(".fresh", "New device 10.0.0.77")
        assert (len(browser.texts("[data-row]")), browser.title[:3]) == (2, "(4)")
        assert STRANGER in browser.switch_to.active_element.text
        assert not browser.texts("#offline:not([hidden])")
    browser.shows("#offline:not([hidden])", "out of date")


def test_a_device_is_named_and_its_importance_raises_severity(browser, site):
    with console(browser, site) as queue:
        browser.press("3")
        browser.shows("h1", "10 devices")
        browser.press("/", PLCS[0])
        browser.wait_for(lambda: browser.texts("[data-row]") == [PLCS[0]])
        browser.press(Keys.ESCAPE, "j", Keys.ENTER)
        browser.shows("h1", PLCS[0])
        browser.press("e", "Boiler PLC", Keys.TAB, "c", Keys.TAB, Keys.ENTER)
        browser.shows("h1", "Boiler PLC")
        browser.get(queue + "?q=boiler")
        [row] = browser.texts(".queue li")
        assert row.startswith("high") and f"Boiler PLC ({PLCS[0]})" in row


def test_changes_are_accepted_singly_and_together_and_put_back(browser, site):
    with console(browser, site):
        browser.press("2")
        browser.shows("h1", "3 changes")
        browser.press("j", Keys.SPACE)
        browser.click("li:last-child button")
        browser.shows("[role=status]", "Accepted 1 change")
        browser.click("#all")
        watched.detect(site.parent, plant.claims(340, plant.mac("10.0.0.79"), "10.0.0.79", "dhcp"))
        browser.shows(".fresh", "10.0.0.79")
        browser.press("a", Keys.ENTER)
        browser.shows("[role=status]", "Accepted 2 changes")
        assert [change.finding.subject for change in changes.pending(site)] == ["10.0.0.79"]  # nobody ticked it
        browser.click("#accepted")
        browser.shows("#together", "Put back")
        browser.press("j", Keys.SPACE, "u", Keys.ENTER)
        browser.shows("h1", "2 changes")


def test_the_map_of_500_devices_is_readable_and_opens_down_to_one(browser, site):
    meters = [f"10.0.{1 + number // 100}.{1 + number % 100}" for number in range(500)]
    talks = flows(np.arange(500), meters[0], plant.GATEWAY, 1883).flows.with_columns(src_ip=np.array(meters))
    file.update(site, lambda habits: plant.learned(Records(talks), habits=habits))
    with console(browser, site):
        browser.press("4")
        browser.shows(".box.incident", STRANGER)
        assert len(browser.texts(".box")) <= 40
        stranger = browser.find_element("css selector", f".box[href$='{STRANGER}']")
        ActionChains(browser).move_to_element(stranger).perform()
        assert [text.split()[0] for text in browser.texts(".box.lit")] == [STRANGER, PLCS[0]]
        for title, inside in (("10.0.3.1 to 10.0.3.100", "10.0.3.41 to"), ("10.0.3.41 to 10.0.3.50", "10.0.3.44")):
            browser.click(f".group[title='{title}']")
            browser.shows(".box", inside)
        browser.click(".box[href$='10.0.3.44']")
        browser.shows("h1", "10.0.3.44")


def test_every_page_fits_and_hostile_names_stay_text(browser, site, tmp_path):
    incident = entry_of(site, PC).incident.id
    verdicts.mark(site, incident, "attack", HOSTILE[:60], HOSTILE + "\n" + "W" * 300)
    devices.set_note(site, PLCS[2], name=HOSTILE, importance="critical")
    watched.report(site, source=HOSTILE, warnings=[HOSTILE])
    measure = """const page = document.documentElement;
        return [page.scrollWidth - page.clientWidth, document.querySelectorAll("img, [onerror], [style]").length]"""
    with console(browser, site, shutil.copy(site, tmp_path / "twin.db")) as home:
        browser.get_log("browser")
        pages = ["incidents?verdict=any", f"incidents/{incident}", "devices", f"devices/{PC}", f"devices/{PLCS[2]}"]
        for page in ["?verdict=any", *(f"plant/{page}" for page in (*pages, "map", "sensor", "changes"))]:
            browser.get(home + page)
            for width in (340, 800, 1400):
                view = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
                browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", view)
                assert browser.execute_script(measure) == [0, 0], (page, width)
            [text] = browser.texts("body")
            assert (HOSTILE[:30] in text or page == "plant/changes") and "\u202e" not in text, page
        assert browser.get_log("browser") == []  # nothing was refused by the policy, missing, or broken


def test_another_server_on_this_host_gets_no_cookie_and_cannot_give_a_verdict(browser, site):
    cookies = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            cookies.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<form method=post action="{target}"><button name=verdict value=harmless>Go'.encode())

    with console(browser, site) as queue, ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        Thread(target=neighbour.serve_forever, daemon=True).start()
        target = f"{queue}/{entry_of(site, STRANGER).incident.id}"
        browser.get(f"http://127.0.0.1:{neighbour.server_port}/")
        browser.click("button")
        browser.shows("h2", "Forbidden")
        neighbour.shutdown()
        assert (set(cookies), entry_of(site, STRANGER).review) == ({None}, None)
        browser.get(queue.rsplit("/", 3)[0])  # the bare address leads a signed-in browser back
        browser.shows("h1", "3 incidents to review")
