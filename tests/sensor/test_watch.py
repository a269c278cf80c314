"""A followed log gives the incidents of the finished one, whatever happens to the log and to the sensor."""

import gzip
import json
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from threading import Event

import pytest
from loggers import MODBUS_HEADER, ROTATIONS, Clock, Logger

import fedids
from fedids.errors import FedidsError
from fedids.sensor import state, watch
from fedids.sensor.outputs.eve import MOST_PER_MINUTE, EveWriter
from fedids.sensor.sensor import Sensor
from fedids.sensor.state import SAVE_S, State, StateFile
from fedids.sensor.watch import Watch
from fedids.traffic.flows import due_ms
from fedids.traffic.live import follow
from fedids.traffic.live.follow import HOLD_S, IDLE_S, Follower
from fedids.traffic.readers.logs import LogParser

STORED = Path(__file__).parents[1] / "stored"
MODEL = STORED / "model-1-flows" / "model.onnx"
_LINES = gzip.decompress((STORED / "inputs/fresh.conn.log.gz").read_bytes()).decode().splitlines(keepends=True)
HEADER, FRESH = "".join(_LINES[:4]), _LINES[4:]
START = 1_767_312_000
FAINT, CLEAR, ROGUE = "192.0.2.210", "192.0.2.211", "192.0.2.212"
FEDIDS = [sys.executable, "-c", "from fedids.cli.main import main; main()"]


def connection(start, source, port, target, service, duration_s, counts, outcome="SF\tShADadFf"):
    fields = (START + start, source, port, target, service, "tcp", duration_s, outcome, *counts)
    return "\t".join(map(str, fields)) + "\n"


def beacons():
    """Each calls every minute for an hour. The faint one takes some twenty calls to prove."""
    calls = {
        FAINT: ("203.0.113.1", 443, 10, (6, 400, 5, 300)),
        CLEAR: ("203.0.113.2", 443, 20, (4000, 5000000, 5, 300)),
    }
    return [connection(60 * call, host, 40000 + call, *calls[host]) for call in range(60) for host in calls]


def long_connections():
    """Every five minutes, 25 streams of a quarter of an hour end together."""
    return [
        connection(start + camera, f"192.0.2.{100 + camera}", 50000 + start, "192.0.2.4", 554, 900, counts)
        for start in range(-600, 2700, 300)
        for camera in range(25)
        for counts in [(36_000, 40_000_000, 16_000, 900_000)]
    ]


def as_logged(rows, lateness=lambda: 0):
    """(time, log, line) in the order of writing: when a connection has ended and has fallen due, or somewhat later."""
    flows = LogParser("rows").parse((HEADER + "".join(rows)).encode()).flows
    times = flows.select(due=due_ms() / 1000, end=flows["start"] + flows["duration_s"]).rows()
    return sorted((max(due + lateness(), end), "conn", row) for (due, end), row in zip(times, rows, strict=True))


def alerts_in(lines):
    alerts = (json.loads(line)["alert"]["metadata"] for line in lines)
    return [(alert["incident_id"][0], alert["status"][0], alert["host"][0], alert["flows"][0]) for alert in alerts]


class Plant:
    """Loggers and a sensor on one clock."""

    def __init__(self, folder, monkeypatch, site=None):
        self.clock, self.folder, self.site = Clock(START), folder, site
        for module in (follow, watch, state):
            monkeypatch.setattr(module, "time", self.clock)
        self.loggers = {"conn": Logger(folder, HEADER)}
        self.path, self.written, self.lines, self.reports = folder / "state.json", [], [], None

    def write(self, entries, but=0):
        self.written += entries
        self.clock.now = max(self.clock.now, entries[-1][0])
        for kind in {kind for _, kind, _ in entries}:
            if kind not in self.loggers:
                self.loggers[kind] = Logger(self.folder, MODBUS_HEADER, "modbus.log")
            self.loggers[kind].write("".join(line for _, other, line in entries if other == kind), but)

    def start(self):
        if not self.reports:
            self.stopping, self.writer, log = Event(), EveWriter(), self.loggers["conn"].log
            self.state = StateFile(self.path, log)
            self.feed = Follower(log, self.state.saved.place)
            self.reports = Watch(Sensor(MODEL, site=self.site), self.feed, self.state, self.writer).reports(
                self.stopping
            )

    def lines_of(self, report):
        return self.writer.lines(report.incidents, report.now, self.feed.backlog_until)

    def step(self, times=1):
        self.start()
        for _ in range(times):
            self.lines += self.lines_of(next(self.reports))

    def kill(self):
        if self.reports:
            self.reports = self.reports.close()
            self.state.close()

    def stop(self):
        self.start()
        self.stopping.set()
        for report in self.reports:
            self.lines += self.lines_of(report)
        self.kill()

    def finish(self):
        """Read all that there is, and let two days pass, so that every incident closes."""
        for logger in self.loggers.values():
            logger.write("")
        self.step(3 * len([*self.folder.rglob("*.log*")]))
        for seconds in (IDLE_S + 2 * HOLD_S, 2 * 86_400):
            self.clock.now += seconds
            self.step()
        self.kill()
        return alerts_in(self.lines)

    def whole(self):
        """The alerts of the same lines, as finished logs."""
        (folder := self.folder / "whole").mkdir()
        for kind in self.loggers:
            lines = (line for _, other, line in self.written if other == kind)
            (folder / f"{kind}.log").write_text({"conn": HEADER, "modbus": MODBUS_HEADER}[kind] + "".join(lines))
        reports = Sensor(MODEL, site=self.site).read([folder])
        return alerts_in(line for report in reports for line in EveWriter().lines(report.incidents, 0, float("inf")))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    fedids.learn(path := tmp_path_factory.mktemp("site") / "assembly.db", STORED / "inputs/assembly.conn.log.gz")
    return path


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_rotations_late_flows_and_kills_gives_the_alerts_of_the_whole(tmp_path, monkeypatch, site, seed):
    chance, plant, unsaved = random.Random(seed), Plant(tmp_path, monkeypatch, site if seed % 2 else None), []
    writes = [
        (START + at, "modbus", f"{START + at}\t{ROGUE}\t4000\t192.0.2.60\t502\tWRITE_SINGLE_COIL\n")
        for at in (999, 2000)
    ]
    entries = sorted(as_logged(FRESH + beacons(), lambda: chance.uniform(0, HOLD_S - 1)) + writes)
    cuts = sorted(chance.sample(range(1, len(entries)), 14))
    plant.start()
    for first, last in zip([0, *cuts], [*cuts, None], strict=True):
        plant.write(entries[first:last])
        for event in chance.choices(["rotate", "step", "kill", "kill_unwritten", "kill_unsaved", "stop"], k=3):
            if event == "rotate":
                getattr(chance.choice([*plant.loggers.values()]), chance.choice(ROTATIONS))()
            elif event == "step":
                plant.step(3)
            elif event == "stop":
                plant.stop()
            else:
                plant.start()
                lines = plant.lines_of(next(plant.reports))
                plant.lines += lines * (event != "kill_unwritten")
                unsaved += lines * (event == "kill_unsaved")
                if event == "kill":
                    next(plant.reports)
                plant.kill()
    followed, whole = plant.finish(), plant.whole()
    assert {FAINT, CLEAR, "192.0.2.201", *[ROGUE] * (seed % 2)} <= {host for _, _, host, _ in whole}
    once = Counter(alert[:2] for alert in followed) - Counter(alert[:2] for alert in alerts_in(unsaved))
    assert once == Counter(alert[:2] for alert in whole)
    assert {alert for alert in followed if alert[1] == "closed"} == {alert for alert in whole if alert[1] == "closed"}


def test_long_connections_that_end_together_erase_no_evidence(tmp_path, monkeypatch):
    plant, entries = Plant(tmp_path, monkeypatch), as_logged(FRESH + beacons() + long_connections())
    for first in range(0, len(entries), 40):
        plant.write(entries[first : first + 40])
        plant.step()
        if first % 400 == 0:
            plant.kill()
    followed, whole = plant.finish(), plant.whole()
    assert sorted(alert[:3] for alert in followed) == sorted(alert[:3] for alert in whole)
    for host in (FAINT, CLEAR):
        assert [alert[3] for alert in followed if alert[1:3] == ("closed", host)] == ["60"]


def scans(first_host, start):
    """More scanners in one minute than the cap allows."""
    return as_logged(
        [
            connection(start + port / 100, f"10.0.0.{host}", 4000, f"10.0.1.{host}", port, 0, (1, 44, 1, 40), "REJ\tSr")
            for host in range(first_host, first_host + 70)
            for port in range(1, 61)
        ]
    )


def test_the_cap_spares_a_backlog_and_its_summary_survives_a_kill(tmp_path, monkeypatch):
    plant = Plant(tmp_path, monkeypatch)
    for first_host, start, count in ((1, 0, 70), (101, 600, 70 + MOST_PER_MINUTE)):
        plant.write(scans(first_host, start))
        for seconds in (0, HOLD_S + 2, 2):
            plant.clock.now += seconds
            plant.step()
        assert len(plant.lines) == count
    plant.step()
    plant.kill()
    plant.stop()
    assert json.loads(plant.lines[-1])["alert"]["metadata"]["alerts"] == ["10"]


def test_a_stop_closes_incidents_only_where_no_state_keeps_them(tmp_path, monkeypatch):
    plant = Plant(tmp_path, monkeypatch)
    plant.write(as_logged(FRESH)[:350])
    plant.stop()
    plant.stop()
    assert [alert[1:3] for alert in alerts_in(plant.lines)] == [("open", "192.0.2.201")]
    plant.path, plant.lines = plant.path / "nowhere", []
    plant.stop()
    assert alerts_in(plant.lines) == plant.whole()


def test_the_state_is_saved_every_few_seconds_and_not_while_idle(tmp_path, monkeypatch):
    plant, saves = Plant(tmp_path, monkeypatch), []
    monkeypatch.setattr(state, "write_atomically", lambda *_, **__: saves.append(plant.clock.now))
    plant.step()
    for second in range(1, 60):
        if second <= 12:
            plant.write([(START + second, "conn", FRESH[second])])
        plant.clock.now = START + second
        plant.step()
    plant.kill()
    assert saves == [START + SAVE_S * number for number in range(4)]


def test_damaged_evidence_is_refused_with_the_files_name(tmp_path, monkeypatch):
    plant = Plant(tmp_path, monkeypatch)
    plant.stop()
    saved = State.model_validate_json(plant.path.read_bytes())
    plant.path.write_text(saved.model_copy(update={"analysis": saved.analysis[:20]}).model_dump_json())
    with pytest.raises(FedidsError, match=r"state\.json cannot be used.*Remove it"):
        plant.start()
    plant.state.close()


def test_a_real_process_that_is_killed_loses_no_evidence(tmp_path):
    """The kill comes with the alert for a scan, when the faint beacon is not yet proven."""
    logger, path, entries = Logger(tmp_path, HEADER), tmp_path / "state.json", as_logged(FRESH + beacons())
    command = [*FEDIDS, "detect", MODEL, logger.log, "--follow", "--format", "eve", "--state", path]
    (tmp_path / "whole.log").write_text(HEADER + "".join(line for _, _, line in entries))
    whole = {(incident.id, incident.host) for incident in fedids.find_incidents(MODEL, tmp_path / "whole.log")}
    logger.write("".join(line for at, _, line in entries if at < START + 900))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
        try:
            before = [first.stdout.readline()]
            second = subprocess.run(command, capture_output=True, text=True)
        finally:
            first.kill()
        before += first.stdout
    assert (first.returncode, second.returncode, "Another sensor" in second.stderr) == (-signal.SIGKILL, 2, True)
    assert FAINT not in "".join(before)

    logger.archive()
    logger.write("".join(line for at, _, line in entries if at >= START + 900))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as again:
        try:
            after = []
            while "192.0.2.203" not in "".join(after[-1:]):
                after.append(next(again.stdout))
        finally:
            again.terminate()
        after += again.stdout
    opened = [(name, host) for name, status, host, _ in alerts_in(before + after) if status == "open"]
    assert (sorted(opened), again.returncode) == (sorted(whole), 0)
    assert FAINT in {host for _, host in whole}
