import gzip
import json
import os
import shutil
from itertools import count
from threading import Event

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from wire import T0, pcap, udp

import fedids
from fedids.errors import FedidsError
from fedids.traffic.live import follow
from fedids.traffic.live.follow import Follower
from fedids.traffic.records import Records

FIELDS = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration conn_state orig_pkts resp_pkts"
FIELDS = [*FIELDS.split(), "orig_ip_bytes", "resp_ip_bytes"]
HEADER = "#separator \\x09\n#path\tconn\n#fields\t" + "\t".join(FIELDS) + "\n"


@pytest.fixture(autouse=True, scope="module")
def no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follow, "_TICK_S", 0)
        yield


class Logger:
    """Writes numbered records, rotates as logrotate and Zeek do, and runs a follower on them."""

    def __init__(self, folder, as_json=False):
        self.log, self.state = folder / "current" / "conn.log", folder / "place.json"
        self.log.parent.mkdir()
        self.header, self.as_json = "" if as_json else HEADER, as_json
        self.written, self.seen, self.rest = 0, [], ""
        self.clock, self.batches = count(T0, 10), None
        self.append(self.header)
        self.start()

    def append(self, text, file=None):
        with (file or self.log).open("a") as stream:
            stream.write(text)
        os.utime(file or self.log, (now := next(self.clock), now))

    def line(self):
        self.written += 1
        values = [T0 + self.written, "192.0.2.1", self.written, "192.0.2.2", 53, "udp", 0.1, "SF", 1, 1, 60, 90]
        return (
            json.dumps(dict(zip(FIELDS, values, strict=True))) if self.as_json else "\t".join(map(str, values))
        ) + "\n"

    def write(self):
        self.append(self.rest + self.line() + self.line())
        self.rest = ""

    def write_half(self):
        line = self.line()
        self.append(self.rest + line[:20])
        self.rest = line[20:]

    def _rotated_name(self, folder):
        self.append(self.rest)
        self.rest = ""
        folder.mkdir(exist_ok=True)
        return folder / f"conn.{next(self.clock)}.log"

    def rename(self):
        self.log.rename(self._rotated_name(self.log.parent))
        self.append(self.header)

    def archive(self):
        name = self._rotated_name(self.log.parents[1] / "2023-11-14").with_suffix(".log.gz")
        name.write_bytes(gzip.compress(self.log.read_bytes()))
        shutil.copystat(self.log, name)
        self.log.unlink()
        self.append(self.header)

    def truncate(self):
        shutil.copyfile(self.log, copy := self._rotated_name(self.log.parent))
        self.append("", copy)
        self.log.write_text("")
        self.append("")

    def poll(self, times=1):
        for _ in range(times if self.batches else 0):
            self.seen.extend(next(self.batches).flows["src_port"])

    def start(self):
        if not self.batches:
            self.follower, self.stopping = Follower(self.log, self.state), Event()
            self.batches = self.follower.batches(self.stopping)

    def stop(self):
        if self.batches:
            self.stopping.set()
            self.seen.extend(Records.concat(self.batches).flows["src_port"])
            self.batches = None

    def finish(self):
        self.write()
        self.start()
        self.poll(2 * len(list(self.log.parents[1].rglob("conn*"))) + 1)
        self.stop()
        return self.seen


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(["write", "write_half", "poll", "rename", "archive", "truncate", "stop", "start"])),
    st.booleans(),
)
@example(["write", "stop", "write", "archive", "write", "archive", "write", "rename"], False)
@example(["write", "truncate", "rename", "truncate", "rename"], False)
@example(["stop", "write", "archive"], False)
@example(["stop", "write", "truncate", "write"], True)
@example(["write", "poll", "write_half", "poll", "truncate", "write", "write", "write", "stop"], False)
def test_every_record_is_read_once_through_any_rotations_and_restarts(tmp_path_factory, events, as_json):
    logger = Logger(tmp_path_factory.mktemp("logs"), as_json)
    for event in events:
        getattr(logger, event)()
    assert logger.finish() == list(range(1, logger.written + 1))


def test_a_real_log_followed_in_pieces_gives_the_flows_of_the_whole(real_data, tmp_path):
    packed = real_data / "iot23" / "34-1-mirai.conn.log.labeled.gz"
    content = gzip.decompress(packed.read_bytes()).decode() + "\n"
    logger, seen = Logger(tmp_path, as_json=True), []
    for number, at in enumerate(range(0, len(content), 300_000)):
        line_end, newline, rest = content[at : at + 300_000].partition("\n")
        logger.append(line_end + newline)
        if number % 3 == 1:
            logger.archive()
        logger.append(rest)
        stop = Event()
        batches = Follower(logger.log, logger.state).batches(stop)
        seen += [next(batches) for _ in range(3)]
        stop.set()
        seen += batches
    assert Records.concat(seen).flows.sort(pl.all()).equals(fedids.read(packed).sort(pl.all()))


def test_a_writer_may_go_on_in_the_renamed_file_until_it_opens_the_new_one(tmp_path):
    logger = Logger(tmp_path, as_json=True)
    old = logger.log.rename(logger.log.with_suffix(".old"))
    logger.poll(2)
    logger.append("")
    logger.poll(2)
    logger.append(logger.line().rstrip(), old)
    assert logger.finish() == [1, 2, 3]


def test_a_crash_repeats_the_unfinished_batch(tmp_path):
    logger = Logger(tmp_path)
    for _ in range(2):
        logger.write()
        logger.poll()
    logger.batches = None
    assert logger.finish() == [1, 2, 3, 4, 3, 4, 5, 6]
    assert logger.follower.history()["src_port"].to_list() == [1, 2]


def test_a_rotated_file_that_is_gone_is_a_warning(tmp_path, caplog):
    logger = Logger(tmp_path)
    logger.write()
    logger.stop()
    logger.log.write_text(HEADER)
    assert logger.finish() == [1, 2, 3, 4]
    assert "is gone" in caplog.text


@pytest.mark.parametrize("content", [pcap([(0, udp())]), gzip.compress(HEADER.encode()), b"a,b\n1,2\n", None])
def test_only_a_plain_log_can_be_followed(tmp_path, content):
    if content:
        (tmp_path / "input").write_bytes(content)
    with pytest.raises(FedidsError, match="--follow"):
        Follower(tmp_path / "input", tmp_path / "place.json")


def test_a_damaged_resume_point_is_refused(tmp_path):
    (tmp_path / "place.json").write_text("{}")
    with pytest.raises(FedidsError, match="Remove it"):
        Follower(tmp_path / "conn.log", tmp_path / "place.json")
