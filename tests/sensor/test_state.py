import errno
import json
import stat

import pytest

from fedids.errors import FedidsError
from fedids.sensor import state as module
from fedids.sensor.state import State, StateFile
from fedids.traffic.live.follow import Place


def save(path, state, log=None):
    with StateFile(path, log) as file:
        file.save(lambda: state)
    return file


def test_a_state_is_saved_for_its_owner_alone_and_removing_it_starts_again(tmp_path):
    path = tmp_path / "new" / "state.json"
    save(path, State(analysis=b"\xff\0evidence"))
    assert (json.loads(path.read_text())["format"], stat.S_IMODE(path.stat().st_mode)) == (2, 0o600)
    assert save(path, State()).saved.analysis == b"\xff\0evidence"
    path.unlink()
    assert save(path, State()).saved == State()


def test_a_second_sensor_is_refused_by_any_name(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "state.json")
    with StateFile(tmp_path / "state.json") as first:
        first.save(State)
        for name in ("state.json", "link"):
            with pytest.raises(FedidsError, match="Another sensor"):
                StateFile(tmp_path / name)
    assert save(tmp_path / "link", State()).is_kept and (tmp_path / "link").is_symlink()


def test_nowhere_to_write_is_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert not save(tmp_path / "file" / "state.json", State()).is_kept
    assert caplog.text.count("runs without keeping its state") == 1


def test_a_full_disk_leaves_the_last_state_and_is_tried_again(tmp_path, caplog, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with StateFile(tmp_path / "state.json") as file:
        with monkeypatch.context() as patch:
            patch.setattr(module, "write_atomically", refuse)
            file.save(State)
            file.save(State)
        assert (file.is_kept, caplog.text.count("No space left")) == (False, 1)
        file.save(State)
        assert file.is_kept


def test_the_draft_of_a_sensor_that_was_killed_is_removed(tmp_path):
    (draft := tmp_path / ".state.json.0123abcd.part").touch()
    save(tmp_path / "state.json", State())
    assert not draft.exists()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "Remove it"),
        (b"{}", "Remove it"),
        (b"[]", "Remove it"),
        (b"\xff\xfe", "Remove it"),
        (b'{"format":2,"analysis":"%"}', "Remove it"),
        (b'{"format":3}', "later fedids"),
        (State().model_dump_json().encode(), "captures on an interface"),
    ],
)
def test_a_state_that_cannot_be_used_is_refused_and_left_alone(tmp_path, content, complaint):
    (path := tmp_path / "state.json").write_bytes(content)
    for _ in range(2):
        with pytest.raises(FedidsError, match=complaint):
            StateFile(path, tmp_path / "conn.log")
    assert path.read_bytes() == content


def test_an_interface_does_not_take_over_a_logs_state_nor_a_folder(tmp_path):
    save(tmp_path / "state.json", State(place=Place(bookmarks={})), tmp_path / "conn.log")
    with pytest.raises(FedidsError, match="follows a log"):
        StateFile(tmp_path / "state.json")
    with pytest.raises(FedidsError, match="no ordinary file"):
        StateFile(tmp_path)
