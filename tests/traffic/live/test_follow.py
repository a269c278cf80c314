import gzip
import json
import os
import shutil
from itertools import pairwise
from threading import Event

import polars as pl
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from loggers import GZIP, MODBUS_HEADER, ROTATIONS, ZSTD, Clock, Logger
from wire import T0, pcap, udp

import fedids
from fedids.errors import FedidsError
from fedids.traffic.live import follow, rotation, tail
from fedids.traffic.live.follow import HOLD_S, IDLE_S, Follower, Place
from fedids.traffic.records import Records

FIELDS = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration conn_state orig_pkts resp_pkts"
FIELDS = [*FIELDS.split(), "orig_ip_bytes", "resp_ip_bytes"]
HEADER = "#separator \\x09\n#path\tconn\n#fields\t" + "\t".join(FIELDS) + "\n"


@pytest.fixture(autouse=True, scope="module")
def no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follow, "_TICK_S", 0)
        yield


def line(number, start=None, duration_s=0.0, as_json=False):
    """A refused connection from the port `number`, which falls due 5 s after it ends."""
    start = T0 + (number if start is None else start)
    values = [start, "192.0.2.1", number, "192.0.2.2", 80, "tcp", duration_s, "REJ", 1, 1, 60, 40]
    return (json.dumps(dict(zip(FIELDS, values, strict=True))) if as_json else "\t".join(map(str, values))) + "\n"


class Reader:
    """Writes numbered records, and runs a follower on them."""

    def __init__(self, folder, as_json=False, **options):
        self.logger, self.as_json = Logger(folder, "" if as_json else HEADER, **options), as_json
        self.log, self.written, self.records, self.saved, self.batches = self.logger.log, 0, [], None, None
        self.start()

    @property
    def seen(self):
        return Records.concat(self.records).flows["src_port"].to_list()

    def lines(self, count):
        self.written += count
        return "".join(line(self.written - back, as_json=self.as_json) for back in reversed(range(count)))

    def write(self, count=2):
        self.logger.write(self.lines(count))

    def write_many(self):
        self.write(100)

    def write_half(self):
        self.logger.write(text := self.lines(1), but=len(text) - 20)

    def poll(self, times=1):
        self.records += [next(self.batches) for _ in range(times if self.batches else 0)]

    def start(self):
        if not self.batches:
            self.follower = Follower(self.log, self.saved and Place.model_validate_json(self.saved))
            self.batches = self.follower.batches(Event())

    def stop(self):
        if self.batches:
            self.saved, self.batches = self.follower.place().model_dump_json(), self.batches.close()

    def finish(self):
        self.write()
        self.start()
        self.poll(3 * len([*self.log.parents[2].rglob("conn*")]) + 3)
        self.records.append(self.follower.flush())
        assert not self.follower.counts()["unreadable"]
        self.stop()
        return self.seen

    def run(self, events):
        for event in events:
            getattr(self.logger if event in ROTATIONS else self, event)()

    def assert_all_once(self):
        assert self.finish() == list(range(1, self.written + 1))


@settings(max_examples=30, phases=[Phase.explicit, Phase.generate])
@given(
    st.lists(st.sampled_from(["write", "write_many", "write_half", "poll", "poll", "stop", "start", *ROTATIONS])),
    st.booleans(),
)
@example(["write", "stop", "write", "archive", "write", "archive", "write", "rename"], False)
@example(["write", "truncate", "rename", "truncate", "rename"], False)
@example(["truncate", "write", "rename", *["poll"] * 6, "truncate", "write", "rename"], False)
@example(["stop", "write", "archive"], False)
@example(["stop", "write", "truncate", "write"], True)
@example(["write", "poll", "write_half", "poll", "truncate", "write", "write", "write", "stop"], False)
@example(["write_many", "poll", "archive_slowly", "write", "poll", "poll", "finish_archives", "archive"], False)
@example(["stop", "write", "archive_slowly", "write", "archive_slowly", "write", "rename", "finish_archives"], True)
@example(["write", "poll", "truncate_under_writer", "write", "poll", "poll", "truncate_under_writer"], False)
def test_every_record_is_read_once_through_any_rotations_and_restarts(tmp_path_factory, events, as_json):
    reader = Reader(tmp_path_factory.mktemp("logs"), as_json)
    reader.run(events)
    reader.assert_all_once()


def test_a_real_log_followed_in_pieces_gives_the_flows_of_the_whole(real_data, tmp_path):
    packed = real_data / "iot23" / "34-1-mirai.conn.log.labeled.gz"
    content = gzip.decompress(packed.read_bytes()).decode() + "\n"
    reader = Reader(tmp_path, as_json=True)
    for number, at in enumerate(range(0, len(content), 300_000)):
        line_end, newline, rest = content[at : at + 300_000].partition("\n")
        reader.logger.write(line_end + newline)
        if number % 3 == 1:
            reader.logger.archive()
        reader.logger.write(rest)
        reader.run(["stop", "start", *["poll"] * 4])
    flows = Records.concat([*reader.records, reader.follower.flush()]).flows
    assert flows.sort(pl.all()).equals(fedids.read(packed).sort(pl.all()))


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
@pytest.mark.parametrize(("is_stopped", "pack"), [(False, GZIP), (True, GZIP), (False, ZSTD)])
def test_a_half_written_archive_repeats_nothing_and_holds_nothing_up(tmp_path, caplog, share, is_stopped, pack):
    reader = Reader(tmp_path, pack=pack)
    reader.run(["write_many", "poll", "write_many", *["stop"] * is_stopped])
    reader.logger.archive_slowly(share)
    reader.assert_all_once()
    reader.run(["finish_archives", "archive"])
    reader.assert_all_once()
    assert not caplog.text


@pytest.mark.parametrize("share", [0, 0.3, 0.8])
@pytest.mark.parametrize("pack", [GZIP, ZSTD])
def test_the_only_copy_is_waited_for_until_it_is_whole(tmp_path, caplog, share, pack):
    reader = Reader(tmp_path, pack=pack)
    reader.write(500)
    reader.run(["poll", "stop"])
    reader.write(500)
    reader.logger.archive_slowly(share)[0].unlink()
    reader.run(["write", "start", *["poll"] * 5, "finish_archives"])
    reader.assert_all_once()
    assert not caplog.text


def test_an_archive_that_stays_cut_off_is_read_up_to_the_cut(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(rotation, "PATIENCE_S", 0)
    reader = Reader(tmp_path)
    reader.stop()
    reader.write(1000)
    reader.logger.archive_slowly(0.5)[0].unlink()
    reader.run(["write", "start", *["poll"] * 6])
    *early, one, other = Records.concat([*reader.records, reader.follower.flush()]).flows["src_port"]
    assert (early, one, other) == (list(range(1, len(early) + 1)), 1001, 1002)
    assert len(early) > 300 and "cut short" in caplog.text


def test_what_was_rotated_before_the_first_start_is_not_read_when_its_archive_appears(tmp_path):
    reader = Reader(tmp_path)
    reader.logger.write(line(9999))
    reader.logger.archive_slowly()
    reader.batches = None
    reader.run(["start", "write", "poll", "finish_archives", "archive"])
    reader.assert_all_once()


def test_the_archive_is_found_from_the_spool_too(tmp_path):
    reader = Reader(tmp_path)
    reader.log = reader.log.resolve()
    reader.run(["write", "poll", "stop", "write", "archive", "write", "archive"])
    reader.assert_all_once()


def test_logrotate_may_renumber_and_pack_its_files(tmp_path):
    reader = Reader(tmp_path)
    reader.run(["write", "poll", "stop"])
    for number in (3, 2, 1):
        reader.write()
        renamed = reader.logger.rename()
        packed = renamed.with_name(f"conn.log.{number}.gz")
        packed.write_bytes(gzip.compress(renamed.read_bytes()))
        os.utime(packed, (renamed.stat().st_mtime - number / 10,) * 2)
        renamed.unlink()
    reader.assert_all_once()


def test_gigabytes_of_nuls_are_passed_over(tmp_path):
    reader = Reader(tmp_path)
    reader.run(["write", "poll", "truncate_under_writer"])
    reader.logger.leave_hole(1 << 40)
    reader.assert_all_once()
    reader.assert_all_once()


def test_nuls_that_are_no_hole_are_passed_over_too(tmp_path):
    reader = Reader(tmp_path)
    reader.run(["write", "poll", "truncate"])
    for _ in range(2):
        reader.logger.write("\0" * 5_000_000 + reader.lines(2))
    reader.assert_all_once()


def test_a_first_start_on_a_truncated_log_takes_the_header_from_its_copy(tmp_path):
    reader = Reader(tmp_path)
    reader.run(["write", "truncate_under_writer", "write"])
    reader.batches = None
    assert reader.finish() == [3, 4, 5, 6]
    next(reader.log.parent.glob("conn.2*")).unlink()
    with pytest.raises(FedidsError, match="was truncated"):
        Follower(reader.log)


def test_lines_that_missed_the_copy_do_not_make_it_a_new_file(tmp_path, caplog):
    reader = Reader(tmp_path)
    reader.write()
    shutil.copyfile(reader.log, f"{reader.log}.1")
    reader.run(["write", "poll", "stop", "start", "write", "poll"])
    os.truncate(reader.log, 0)
    reader.assert_all_once()
    assert not caplog.text


@pytest.mark.parametrize(
    "name", ["conn-2.log", "conn.2.log", "conn_2.log", "conn-summary.log", "conn-2.log.1", "conn-12.08:00:00-09.log"]
)
def test_a_neighbour_is_no_rotated_file(tmp_path, name):
    reader = Reader(tmp_path)
    reader.run(["write", "poll", "archive", "write", "stop"])
    (reader.log.parent / name).write_text(HEADER + line(9999))
    next(tmp_path.glob("logs/2*")).joinpath("conn-summary.08:00:00-09:00:00.log").write_text(HEADER + line(9998))
    reader.logger.rename()
    reader.assert_all_once()


def test_a_log_may_be_replaced_by_a_longer_copy(tmp_path):
    reader = Reader(tmp_path)
    for _ in range(2):
        reader.run(["write", "poll", "poll", "poll"])
        shutil.copyfile(reader.log, tmp_path / "draft").replace(reader.log)
    reader.assert_all_once()


def test_a_writer_may_go_on_in_the_renamed_file_until_it_opens_the_new_one(tmp_path):
    reader = Reader(tmp_path, as_json=True)
    reader.poll()
    old = reader.log.rename(reader.log.with_suffix(".old"))
    reader.poll(2)
    reader.log.touch()
    reader.poll(2)
    old.write_text(reader.lines(1).rstrip())
    assert reader.finish() == [1, 2, 3]


def test_a_rotated_file_that_is_gone_is_a_warning(tmp_path, caplog):
    reader = Reader(tmp_path)
    reader.run(["write", "poll", "stop"])
    reader.logger.rename().unlink()
    assert reader.finish() == [1, 2, 3, 4]
    assert "is gone" in caplog.text


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_any_line_end_will_do(tmp_path, end):
    reader = Reader(tmp_path)
    reader.logger.write(reader.lines(2).replace("\n", end))
    reader.poll()
    assert reader.follower.flush().flows["src_port"].to_list() == [1, 2]


def test_an_endless_line_is_counted_and_left_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "_LONGEST_LINE", 1000)
    reader = Reader(tmp_path)
    for text in ("x" * 2000, "\n" + reader.lines(2)):
        reader.logger.write(text)
        reader.poll()
    assert reader.follower.flush().flows["src_port"].to_list() == [1, 2]
    assert reader.follower.counts()["unreadable"] == 1


@pytest.mark.parametrize("content", [pcap([(0, udp())]), gzip.compress(HEADER.encode()), b"a,b\n1,2\n", None])
def test_only_a_plain_log_can_be_followed(tmp_path, content):
    if content:
        (tmp_path / "input").write_bytes(content)
    with pytest.raises(FedidsError, match="--follow"):
        Follower(tmp_path / "input")


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(follow, "time", clock := Clock(T0 + 100))
    return clock


def test_a_late_record_takes_its_place_also_after_a_restart(tmp_path, clock):
    reader = Reader(tmp_path)
    reader.logger.write(line(1, start=30) + line(3, start=50) + line(4, start=100))
    reader.run(["poll", "stop", "start"])
    assert reader.seen == [1]
    clock.now += 20
    reader.logger.write(line(2, start=36) + line(5, start=120))
    reader.poll()
    assert reader.seen == [1, 2, 3]


def test_an_idle_log_is_drained_by_the_wall_clock(tmp_path, clock):
    reader = Reader(tmp_path)
    reader.logger.write(line(1, start=-1000) + line(2, start=-990))
    for seconds, seen in ((0, []), (IDLE_S - 1, []), (1, [1, 2])):
        clock.now += seconds
        reader.poll()
        assert reader.seen == seen
    reader.logger.write(line(3, start=clock.now - T0 - 5))
    for seconds, seen in ((0, [1, 2]), (HOLD_S - 1, [1, 2]), (2, [1, 2, 3])):
        clock.now += seconds
        reader.poll()
        assert reader.seen == seen


def write_command(logger, start):
    logger.write(f"{T0 + start}\t192.0.2.1\t40000\t192.0.2.2\t502\tWRITE_SINGLE_COIL\n")


def test_zeeks_other_logs_are_followed_too_whenever_they_appear(tmp_path):
    reader = Reader(tmp_path)
    reader.run(["write", "poll", "stop"])
    modbus = Logger(tmp_path, MODBUS_HEADER, "modbus.log")
    for start, events in enumerate([["archive"], ["rename"], [], ["truncate"], ["archive"]]):
        write_command(modbus, start)
        for event in events:
            getattr(modbus, event)()
        reader.run(["start", "poll", "stop"] * (start % 2))
    modbus.log.unlink()
    reader.run(["start", *["poll"] * 10])
    reader.assert_all_once()
    assert (Records.concat(reader.records).commands["time"] - T0).to_list() == [0, 1, 2, 3, 4]


def test_a_backlog_of_several_logs_comes_out_in_one_order(tmp_path, monkeypatch):
    monkeypatch.setattr(tail, "_BLOCK_BYTES", 2000)
    modbus = Logger(tmp_path, MODBUS_HEADER, "modbus.log")
    reader = Reader(tmp_path)
    reader.logger.write("".join(line(number, start=number * 20) for number in range(100)))
    for start in range(0, 2000, 5):
        write_command(modbus, start)
    reader.poll(20)
    batches = [[*batch.flows["start"] + 5, *batch.commands["time"]] for batch in reader.records if batch.height]
    assert len(batches) > 5 and sum(map(len, batches)) > 450
    assert all(max(one) <= min(other) for one, other in pairwise(batches))


def test_a_stray_time_in_the_future_is_unreadable_and_lets_no_other_out(tmp_path, clock):
    reader = Reader(tmp_path)
    for text in (line(2, start=95) + line(8, start=1e8), line(9, start=1e8), line(1, start=90)):
        reader.logger.write(text)
        reader.poll()
    assert (reader.seen, reader.follower.counts()["unreadable"]) == ([], 2)
    assert reader.follower.flush().flows["src_port"].to_list() == [1, 2]


@pytest.mark.parametrize(("before", "count"), [("", 1), (line(99, start=95), 30)])
def test_a_logger_whose_clock_is_far_ahead_is_not_waited_for(tmp_path, clock, before, count):
    reader = Reader(tmp_path)
    reader.logger.write(before + "".join(line(number, start=7200 + number) for number in range(count)))
    reader.poll()
    assert reader.seen == list(range(count))
