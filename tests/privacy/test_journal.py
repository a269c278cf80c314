import shutil
from pathlib import Path

import pytest

from fedids.errors import FedidsError
from fedids.privacy.journal import Entry, Journal


def entry(step, *contributors):
    return Entry(run="run", step=step, contributors=contributors, task="00")


def test_a_line_cut_short_by_a_crash_loses_no_other(tmp_path):
    path = tmp_path / "state" / "journal"
    Journal(path).record(entry(0, "a", "b\n"))
    path.write_bytes(path.read_bytes() + b'{"format":1,"ru')
    Journal(path).record(entry(1, "a"))
    assert [Journal(path).recorded("run", step) for step in range(3)] == [entry(0, "a", "b\n"), entry(1, "a"), None]


def test_a_journal_sees_and_keeps_what_another_process_wrote(tmp_path):
    first, second = Journal(tmp_path / "journal"), Journal(tmp_path / "journal")
    first.record(entry(0, "a"))
    second.record(entry(1, "b"))
    assert (second.recorded("run", 0), first.recorded("run", 1)) == (entry(0, "a"), entry(1, "b"))


def test_a_stored_journal_with_lines_of_both_formats_opens_whole(tmp_path):
    journal = Journal(Path(shutil.copy(Path(__file__).parents[1] / "stored/journal-2.jsonl", tmp_path)))
    found = [journal.recorded("run", step) for step in (0, 1)]
    assert [(line.contributors, line.task, line.zeros) for line in found] == [
        (tuple("bac"), None, ()),
        (tuple("bac"), "5" * 64, ("c",)),
    ]


def test_a_damaged_journal_stops_the_site(tmp_path):
    path = tmp_path / "journal"
    Journal(path).record(entry(0, "a"))
    path.write_bytes(path.read_bytes() + b"\0\0\n")
    with pytest.raises(FedidsError, match="journal is damaged at line 2"):
        Journal(path)
