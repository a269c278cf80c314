"""A mock coordinator that breaks the rules, against sites with default settings in this process."""

import json
from functools import partial

import numpy as np
import pytest
from deploy.bench import SCHEMA, SITES, Bench, WaitedError
from privacy.rig import parse, rewrite
from samples import QUICK, traffic_table

from fedids import Detector, FedidsError, Recipe
from fedids.deploy import authority
from fedids.deploy.kit import Kit
from fedids.deploy.settings import policy_of
from fedids.federation.messages import FINISH, OFFER, SUM, Task, pack_arrays
from fedids.federation.step import State
from fedids.privacy.collector import Collector
from fedids.training.loop import schedule_of
from fedids.training.plan import Plan

TEN = "abcdefghij"


class Cheat:
    """Puts any task to any sites, once the bench has taken some steps honestly. `seen` is every reply, parsed."""

    def __init__(self, bench, steps=1, **settings):
        bench.plan(**settings)
        if steps:
            bench.advance(until=steps)
        self.bench, self.schedule, self.seen = bench, schedule_of(bench.setup), {}
        self.roster = Kit.load(bench.folder / "kits/server", "server").roster
        self.state = dict(bench.checkpoint.state.arrays)

    def task(self, **changes):
        return Task(plan=self.schedule.plan, state=pack_arrays(self.state | changes)).pack()

    def sum(self, tasks, step=1, mode="masked", opening=lambda request: request):
        def call(requests):
            stage = parse(next(iter(requests.values())))["stage"]
            sent = {site: SUM + (opening(body) if stage == "open" else body) for site, body in requests.items()}
            replies = self.bench.call(sent, 0)
            self.seen |= {(stage, site): parse(reply) for site, reply in replies.items()}
            return replies

        self.seen = {}
        layout = self.schedule.steps[step].layout()
        return Collector(mode, self.roster, self.schedule.run, 1).collect(call, step, layout, tasks)

    def outline(self):
        """All that the replies show to someone without the sites' keys."""
        return {
            at: (reply["kind"], reply.get("code"), len(reply.get("data", "")), reply.get("minimum"))
            for at, reply in self.seen.items()
        }


@pytest.fixture
def ten(tmp_path, monkeypatch):
    monkeypatch.setattr(authority, "issue_keys", partial(authority.issue_keys, paillier_bits=256))
    authority.create(tmp_path / "kits", "127.0.0.1", 8002, list(TEN), 30)
    for seed, name in enumerate(TEN):
        traffic_table(300, seed).write_csv(tmp_path / f"{name}.csv")
    return Bench(tmp_path)


def test_sites_that_are_given_different_tasks_make_no_total(bench):
    """With a huge count of rows, the others' shares would round to nothing, and leave a's update."""
    bench.start(SITES)
    cheat = Cheat(bench)
    silenced = cheat.task(class_rows=cheat.state["class_rows"] * 1e30)
    outcome = cheat.sum(dict.fromkeys(SITES, silenced) | {"a": cheat.task()})
    assert (outcome.total, outcome.left_out) == (None, dict.fromkeys(SITES, "refused: task"))


@pytest.mark.parametrize("restart", [False, True])
def test_a_step_does_not_reopen_for_another_task(bench, restart):
    bench.start(SITES)
    cheat = Cheat(bench)
    first = cheat.sum(dict.fromkeys(SITES, cheat.task()))
    bench.start(SITES if restart else "")
    other = cheat.sum(dict.fromkeys(SITES, cheat.task(center=cheat.state["center"] + 1)))
    assert (other.total, other.left_out) == (None, dict.fromkeys(SITES, "refused: reopened"))
    np.testing.assert_equal(cheat.sum(dict.fromkeys(SITES, cheat.task())).total, first.total)


def test_a_journal_of_format_1_holds_its_sites_and_then_its_task(bench):
    bench.start(SITES)
    cheat = Cheat(bench)
    line = {"format": 1, "run": cheat.schedule.run, "step": 1, "contributors": list("abcd")}
    for name in "abcd":
        (bench.folder / "kits" / name / "journal.jsonl").write_text(json.dumps(line) + "\n")
    bench.start(SITES)
    assert cheat.sum(dict.fromkeys("abc", cheat.task())).total is None
    assert cheat.sum(dict.fromkeys(SITES, cheat.task())).contributors == tuple("abcd")
    bench.start(SITES)
    assert cheat.sum(dict.fromkeys("abcd", cheat.task(center=cheat.state["center"] + 1))).total is None


def test_a_step_has_no_second_number(bench):
    bench.start(SITES)
    cheat = Cheat(bench, steps=0)
    tasks, count = dict.fromkeys(SITES, cheat.task()), len(cheat.schedule.steps)
    assert cheat.sum(tasks, step=0).total
    for alias in (-count, count):
        cheat.sum(tasks, step=0, opening=partial(rewrite, step=alias))
        assert {reply.get("code") for reply in cheat.seen.values()} == {"malformed"}


def overflowing_above(cheat, limit):
    """A task whose network overflows on a row of more bytes than the limit, and is idle on any other."""
    state, setup = cheat.state, cheat.bench.setup
    inputs = setup.family.inputs(State(state))(np.zeros((1, setup.width), np.float32)).shape[1]
    center, scale = np.zeros_like(state["center"]), np.zeros_like(state["scale"])
    center[0], scale[0] = np.log1p(limit), 1
    parameters = np.zeros_like(state["parameters"])
    hidden = QUICK["network.hidden"][0]
    parameters[inputs - setup.width] = parameters[(inputs + 1) * hidden] = 1e30  # the numbers follow their ramps
    return cheat.task(center=center, scale=scale, parameters=parameters)


def test_no_reply_shows_whether_a_crafted_task_overflows_at_a_site(bench, caplog):
    table = traffic_table()
    table.with_columns(bytes=table["bytes"] + 10**7).write_csv(bench.folder / "a.csv")
    bench.start(SITES)
    cheat, outlines = Cheat(bench), []
    for step, limit in enumerate([10**9, 10**6], 1):
        assert "not_finite" not in caplog.text
        assert cheat.sum(dict.fromkeys(SITES, overflowing_above(cheat, limit)), step).total
        outlines.append(cheat.outline())
    assert outlines[0] == outlines[1]
    assert "Site a sends zeros in step 3: not_finite" in caplog.text


@pytest.mark.parametrize("fault", [None, RuntimeError("a row"), {"wrong": np.ones(1)}])
def test_no_reply_shows_that_a_site_has_nothing_to_add_or_fails_on_its_rows(bench, monkeypatch, fault):
    bench.start(SITES)
    cheat = Cheat(bench)
    cheat.sum(dict.fromkeys(SITES, cheat.task()))
    ordinary, contribute = cheat.outline(), type(cheat.schedule).contribute

    def fail_at_a(schedule, number, state, party, data):
        if party == "a" and isinstance(fault, Exception):
            raise fault
        return fault if party == "a" else contribute(schedule, number, state, party, data)

    monkeypatch.setattr(type(cheat.schedule), "contribute", fail_at_a)
    assert cheat.sum(dict.fromkeys(SITES, cheat.task()), step=2).total
    assert cheat.outline() == ordinary
    assert cheat.sum(dict.fromkeys(SITES, cheat.task())).total is None  # or the two totals would differ by a


def test_too_few_sites_with_labels_look_the_same_as_none(bench):
    outlines = []
    for run, labelled in zip("123", ["", "a", "bc"], strict=True):
        for name in SITES:
            traffic_table().drop([] if name in labelled else "label").write_csv(bench.folder / f"{name}.csv")
        bench.start(SITES)
        cheat = Cheat(bench, run=run * 32)
        cheat.state = dict(bench.setup.family.start(bench.checkpoint.state).arrays, class_rows=np.full(3, 100.0))
        assert cheat.sum(dict.fromkeys(SITES, cheat.task())).total is None
        outlines.append(cheat.outline())
    assert outlines[0] == outlines[1] == outlines[2]


def test_the_server_is_not_told_that_its_model_failed_on_a_sites_rows(bench, monkeypatch, caplog):
    def fail(*_, **__):
        raise np.linalg.LinAlgError("a row")

    monkeypatch.setattr(Detector, "calibrate", fail)
    bench.start("bc")
    bench.start("a", calibrate=bench.folder / "a.csv")
    assert bench.run_through() == list("abc")
    assert "not put to use" in caplog.text
    assert not (bench.folder / "kits/a/model.onnx").exists()


def largest_item_taken(bench, rows, **settings):
    """From a menu with an item for each number of rows, at next to no effort."""
    traffic_table(rows).write_csv(bench.folder / "a.csv")
    bench.start("a", willingness=1.0)
    terms = {"contracts.rows_per_unit": 1, "contracts.effort_cost": 1e-9}
    recipe = Recipe.load("default").with_settings(terms | settings)
    plan = Plan(f"{rows:032x}", recipe, SCHEMA, tuple((float(data), float(data)) for data in range(1, 1200)))
    return bench.call({"a": OFFER + Task(plan=plan.to_json()).pack()}, 0)["a"]


@pytest.mark.parametrize("settings", [{}, {"data.test": 0.37}, {"data.validation": 0.49}, {"data.fraction": 0.7}])
def test_a_menu_counts_a_sites_rows_only_to_a_power_of_two(bench, settings):
    taken = partial(largest_item_taken, bench, **settings)
    assert taken(512) == taken(731) == taken(1023)
    assert settings or (taken(512), taken(1024)) == (b"347", b"695")


@pytest.mark.parametrize(("planned", "summed"), [("paillier", "masked"), ("paillier", "none"), ("masked", "none")])
def test_a_sum_takes_the_mode_of_its_plan(bench, planned, summed):
    bench.start(SITES, policy=policy_of(["paillier,none"], 3))
    cheat = Cheat(bench, steps=0, privacy=planned)
    task = Task(plan=cheat.schedule.plan).pack() if planned == "paillier" else cheat.task()
    assert cheat.sum(dict.fromkeys(SITES, task), 0, summed).left_out == dict.fromkeys(SITES, "refused: mode")


def test_the_totals_of_a_paillier_run_are_not_opened_for_a_masked_one(bench):
    """A masked round on the state that they give would show the coordinator what they hold."""
    bench.start(SITES, policy=policy_of(["paillier"], 3))
    sealed = bytes(Cheat(bench, privacy="paillier").state["sealed.0"])
    cheat = Cheat(bench, steps=0, run="2" * 32)
    outcome = cheat.sum(dict.fromkeys(SITES, Task(plan=cheat.schedule.plan, sealed=[sealed]).pack()))
    assert outcome.left_out == dict.fromkeys(SITES, "refused: mode")


def test_a_paillier_run_takes_no_state_in_the_clear(bench):
    bench.start(SITES, policy=policy_of(["paillier"], 3))
    bench.plan()
    bench.advance()
    finished, cheat = bench.checkpoint.state.arrays, Cheat(bench, steps=0, run="2" * 32, privacy="paillier")
    outcome = cheat.sum(dict.fromkeys(SITES, cheat.task(**finished)), mode="paillier")
    assert outcome.left_out == dict.fromkeys(SITES, "refused: mode")
    assert bench.call({"a": FINISH + cheat.task(**finished)}, 0) == {"a": b""}


def test_a_site_can_insist_on_paillier(bench):
    bench.start(SITES, policy=policy_of([], None, "paillier"))
    with pytest.raises(FedidsError, match=r"turned down by a \(refused: mode\)"):
        bench.run_through()
    assert bench.run_through("2" * 32, privacy="paillier") == list(SITES)
    with pytest.raises(FedidsError, match="Leave --allow out"):
        policy_of(["none"], None, "paillier")


@pytest.mark.parametrize("lost_at", ["open", "share", "mask"])
def test_the_coordinator_cannot_pick_a_minority_of_the_roster(ten, lost_at):
    """It asks six of ten, and then pretends that one is gone."""
    ten.start(TEN)
    cheat, call = Cheat(ten), ten.call
    assert cheat.sum(dict.fromkeys("abc", cheat.task())).total is None

    def lose_f(requests, timeout_s):
        is_lost = parse(requests["a"][1:])["stage"] == lost_at
        return call({site: request for site, request in requests.items() if not (is_lost and site == "f")}, timeout_s)

    ten.call = lose_f
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedids.privacy.exchange.Exchange.enlist", lambda exchange, *ask: exchange.ask(*ask))
        assert cheat.sum(dict.fromkeys("abcdef", cheat.task())).total is None
    ten.call = call
    assert cheat.sum(dict.fromkeys("abcdef", cheat.task())).total


def test_three_sites_of_ten_with_labels_still_train_and_half_the_roster_does_not(ten):
    for name in TEN[3:]:
        traffic_table().drop("label").write_csv(ten.folder / f"{name}.csv")
    ten.start(TEN[:5])
    ten.plan()
    with pytest.raises(WaitedError, match=r"f \(away\)"):
        ten.advance()
    ten.start(TEN[5:])
    assert all(record.contributors for record in ten.advance() if record.step == "train")


def test_a_site_that_takes_contracts_does_not_wait_for_a_majority(ten):
    ten.start("abc", willingness=1.0)
    assert ten.run_through() == list("abc")


def test_channel_keys_last_one_run(bench):
    bench.start(SITES)
    keys = []
    for run, step in [("1", 1), ("1", 2), ("2", 1)]:
        cheat = Cheat(bench, run=run * 32)
        cheat.sum(dict.fromkeys(SITES, cheat.task()), step)
        keys.append(cheat.seen["open", "a"]["data"][:32])
    assert keys[0] == keys[1] != keys[2]
