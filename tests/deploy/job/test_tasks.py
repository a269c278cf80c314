from types import SimpleNamespace

import pytest
from deploy.job.runtime import Engine, make_workspace
from nvflare.apis.client import Client
from nvflare.apis.signal import Signal

from fedids.deploy.job import controller, tasks
from fedids.deploy.job.workspace import AbortedError
from fedids.federation.messages import Failure


class Line:
    """A controller whose sites answer at once, but for b, and a clock that moves only when the fleet looks at it."""

    def __init__(self, folder):
        self.now, self.unanswered, self.abort = 0.0, [], Signal()
        context = Engine(make_workspace(folder, "server"), "server", "job").new_context()
        self.fleet = tasks.TaskFleet(self, context, self.abort, 30)

    def monotonic(self):
        self.now += 1
        return self.now

    def send(self, task, fl_ctx, targets):
        if targets == ["b"] and task.name == tasks.REQUEST:
            self.unanswered.append(task)
        else:
            self.answer(task, *targets)

    def answer(self, task, site):
        result = tasks.pack(tasks.READY if task.name == tasks.START else tasks.unpack(task.data).upper())
        task.result_received_cb(client_task=SimpleNamespace(client=Client(site, ""), result=result), fl_ctx=None)
        task.task_done_cb(task=task, fl_ctx=None)

    def fire_fed_event(self, *_):
        pass

    def get_client_disconnect_time(self, site):
        return None


@pytest.fixture
def line(tmp_path, monkeypatch):
    line = Line(tmp_path)
    monkeypatch.setattr(tasks, "time", line)
    monkeypatch.setattr(tasks, "_ABORT_CHECK_S", 0)
    assert line.fleet.start("ab", 10) == {"a": tasks.READY, "b": tasks.READY}
    return line


def test_a_late_site_is_not_asked_again_until_it_has_answered_and_that_answer_is_dropped(line):
    first = line.fleet.call({"a": b"x", "b": b"y", "c": b"z"}, 3)
    assert first == {"a": b"X", "b": Failure("late"), "c": Failure("unreachable")}
    assert (line.fleet.sites(), line.fleet.call({"b": b"z"}, 3)) == (["a"], {"b": Failure("unreachable")})
    line.answer(*line.unanswered, "b")
    assert (line.fleet.sites(), first["b"]) == (["a", "b"], Failure("late"))


def test_a_silent_site_is_given_up_long_before_the_deadline_and_returns_with_its_heartbeat(line):
    assert line.fleet.call({"b": b"y"}, 3600) == {"b": Failure("unreachable")}
    assert line.now < 60
    assert line.fleet.sites() == []
    for name in "abc":
        line.fleet.hear(name)
    assert line.fleet.sites() == ["a"]


def test_a_task_that_flare_ends_unanswered_frees_its_site(line):
    line.fleet.call({"b": b"y"}, 3)
    [task] = line.unanswered
    task.task_done_cb(task=task, fl_ctx=None)
    assert line.fleet.sites() == ["a", "b"]


def test_a_finished_job_waits_for_a_site_that_is_away_until_it_returns_or_flare_gives_it_up(line, monkeypatch):
    def wait(timeout_s, is_over):
        assert not is_over()
        events.pop(0)()
        assert is_over()

    line.fleet.call({"b": b"y"}, 3600)  # by now a is silent too
    line.get_client_disconnect_time = (given_up := {}).get
    events, offered = [lambda: line.fleet.hear("a"), lambda: given_up.update(b=1.0)], []
    monkeypatch.setattr(line.fleet, "wait", wait)
    controller._await_absent(line.fleet, lambda sites: offered.extend(set(sites) & set(line.fleet.sites())))
    assert (offered, events) == (["a"], [])


def test_an_abort_never_looks_like_sites_that_are_gone(line):
    line.abort.trigger(True)
    with pytest.raises(AbortedError):
        line.fleet.call({"a": b"x", "b": b"y"}, 3600)
