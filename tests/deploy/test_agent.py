"""Deployed sites and the coordinator, in one process and with no network between them."""

from pathlib import Path

import pytest
from deploy.bench import SCHEMA, SITES, WaitedError
from samples import model_bytes, quick_train, traffic_table

from fedids import Detector, FedidsError, Recipe
from fedids.deploy import agent
from fedids.deploy.agent import Agent
from fedids.deploy.installed import roll_back
from fedids.deploy.kit import Kit
from fedids.deploy.limits import Limits
from fedids.deploy.settings import Settings, policy_of
from fedids.site import file
from fedids.training.export import model_of
from fedids.training.plan import Plan, Setup
from fedids.training.recipe import BUILT_IN


def test_sites_with_traffic_keep_site_files_and_make_the_model_of_one_machine(bench, tmp_path):
    logs = dict(zip("abc", sorted(Path(__file__).parents[1].glob("stored/inputs/[aw]*.conn.log.gz")), strict=True))
    local = quick_train(logs, tmp_path / "local")

    def start():
        for name, log in logs.items():
            kit = Kit.load(bench.folder / "kits" / name, "site")
            bench.agents[name] = Agent(kit, Settings(log, tmp_path / f"out-{name}"))

    start()
    bench.plan(schema=local.detector.schema)
    bench.advance(until=2)
    start()
    bench.advance()
    bench.loop.finish(bench.checkpoint, list(logs))
    assert local.detector.model.rule.common
    assert (tmp_path / "out-a/model.onnx").read_bytes() == model_bytes(local)
    own = file.load(tmp_path / "out-a/site.db")
    assert own.name == "a"
    assert own["conversations"].equals(file.load(local.path / "sites/a.db")["conversations"])


def test_a_run_keeps_its_rows_when_the_data_grows_and_the_site_restarts(bench):
    bench.start("abc")
    bench.run_through()
    undisturbed = bench.model()

    bench.plan("2" * 32)
    bench.advance(until=2)
    traffic_table(900, 7).write_csv(bench.folder / "a.csv")
    bench.start("a")
    bench.advance()
    assert model_of(bench.setup, bench.checkpoint.state).content == undisturbed
    bench.loop.finish(bench.checkpoint, list(SITES))
    assert not list(bench.folder.glob("kits/*/rows-*"))

    bench.run_through("3" * 32)
    assert bench.model() != undisturbed


def test_a_rollback_holds_until_the_next_run(bench):
    bench.start("abc")
    with pytest.raises(FedidsError, match="no previous model"):
        roll_back(bench.folder / "kits/a")
    bench.run_through()
    first = bench.model()
    bench.run_through("2" * 32, seed=1)
    second = bench.model()
    with (bench.folder / "kits/a/model.onnx").open("rb") as reader:
        roll_back(bench.folder / "kits/a")
        assert reader.read() == second != first  # replaced, not written over
    assert bench.loop.finish(bench.checkpoint, list(SITES)) == list("abc")
    assert bench.model() == first
    roll_back(bench.folder / "kits/a")
    assert bench.model() == second


def test_a_site_calibrates_each_new_model_and_keeps_the_old_one_if_it_cannot(bench, caplog):
    normal = bench.folder / "normal.csv"
    traffic_table(600, 8).filter(label="benign").write_csv(normal)
    bench.start("bc")
    bench.start("a", calibrate=normal, flagged="attack")
    bench.run_through()
    assert bench.model("a") == Detector.load(bench.folder / "kits/b").calibrate(normal, flagged="attack").model.content

    # Sites b and c calibrate by hand. Of b's data two fifths are attacks, and nobody has said so.
    for name in "bc":
        Detector.load(bench.folder / "kits/b").calibrate(normal, flagged="attack", false_alarms=0.02).save(
            bench.folder / "kits" / name, overwrite=True
        )
    by_hand = bench.model("b")
    bench.start("c", flagged="attack")
    assert bench.run_through("2" * 32, seed=1) == list("abc")
    assert bench.model("b") == by_hand != bench.model("c")
    assert "The model in use stays" in caplog.text
    rule = Detector.load(bench.folder / "kits/c").model.rule
    assert (rule.calibrated, rule.false_alarms) == (True, 0.02)


@pytest.mark.parametrize("privacy", ["masked", "paillier"])
def test_a_site_that_missed_a_whole_run_still_gets_its_model(bench, privacy):
    policy = policy_of(["paillier"], 3)
    bench.start("abc", policy=policy)
    bench.run_through(privacy=privacy)
    bench.start("d", policy=policy)
    assert bench.loop.finish(bench.checkpoint, ["d"]) == ["d"]
    assert bench.model("d") == bench.model("a")


def test_a_site_with_the_wrong_data_is_left_out_keeps_its_model_and_joins_once_mended(bench, caplog):
    traffic_table().drop("bytes").write_csv(bench.folder / "d.csv")
    bench.start("abcd")
    assert bench.run_through() == list("abc")
    assert {record.left_out["d"] for record in bench.checkpoint.history.records} == {"declined"}
    assert caplog.text.count("d could not answer") == 1
    traffic_table().write_csv(bench.folder / "d.csv")
    assert bench.run_through("2" * 32) == list("abcd")


def test_no_exception_text_leaves_a_site(bench, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("the furnace at 192.0.2.7")

    monkeypatch.setattr(agent, "own_data", fail)
    bench.start("abc")
    with pytest.raises(WaitedError, match=r"a \(failed\)"):
        bench.run_through()
    assert "furnace" in caplog.text
    assert bench.replies
    assert b"furnace" not in b"".join(bench.replies)


@pytest.mark.parametrize(
    ("run", "settings", "code"),
    [
        ("1" * 32, {"privacy": "none"}, "refused: mode"),
        ("1" * 32, {"privacy": "paillier"}, "refused: mode"),
        ("1" * 32, {"training.steps": 10**6}, "declined"),
        ("../../elsewhere", {}, "declined"),
    ],
)
def test_sites_turn_down_a_run_without_reading_their_data(bench, monkeypatch, run, settings, code):
    monkeypatch.delattr(agent, "Table")
    bench.start(SITES)
    with pytest.raises(FedidsError, match=rf"turned down by a \({code}\)"):
        bench.run_through(run, **settings)


def test_a_site_that_insists_on_more_is_waited_for_only_while_more_may_come(bench):
    bench.start("bc")
    bench.start("a", policy=policy_of([], 4))
    bench.plan()
    with pytest.raises(WaitedError, match="too_few"):
        bench.advance()
    bench.start("d")
    assert bench.advance(until=1)[0].contributors == tuple("abcd")

    bench.start(SITES, policy=policy_of([], 6))
    with pytest.raises(FedidsError, match="turned down"):
        bench.run_through("2" * 32)


@pytest.mark.parametrize(("gone", "after"), [("a", 1), ("a", 2), ("abc", 2)])
def test_rounds_are_not_spent_while_the_sites_with_labels_are_away(bench, gone, after):
    for name in "de":
        traffic_table().drop("label").write_csv(bench.folder / f"{name}.csv")
    bench.start(SITES)
    bench.plan()
    bench.advance(until=after)
    bench.stop(gone)
    with pytest.raises(WaitedError, match=r"a \(away\)"):
        bench.advance()
    bench.start(gone)
    assert {record.contributors for record in bench.advance() if record.step == "train"} == {tuple(SITES)}


def test_a_fleet_with_labels_at_too_few_sites_says_so(bench, caplog):
    for name in "cde":
        traffic_table().drop("label").write_csv(bench.folder / f"{name}.csv")
    bench.start(SITES)
    assert bench.run_through() == []
    assert "a adds nothing to step 2: too few other sites do" in caplog.text
    with pytest.raises(FedidsError, match="--min-sites"):
        model_of(bench.setup, bench.checkpoint.state)


def test_a_step_to_which_nobody_has_anything_to_add_does_not_wait_for_the_absent(bench):
    for name in "abc":
        traffic_table().drop("label").write_csv(bench.folder / f"{name}.csv")
    (bench.folder / "d.csv").write_text("x,y\n1,2\n")
    bench.start("abcd")
    bench.plan()
    assert len(bench.advance()) == len(bench.loop.steps)


def test_a_round_that_cannot_be_reopened_is_lost_but_no_other_step_is(bench):
    """The server dies between a total and its checkpoint, and one of the contributors stays away."""
    bench.start(SITES)
    bench.plan()
    fresh = bench.checkpoint
    bench.advance(until=1)
    profiled = bench.checkpoint
    bench.advance(until=2)
    bench.stop("e")

    bench.checkpoint = fresh
    with pytest.raises(WaitedError, match=r"opened before.*Bring back e"):
        bench.advance()
    bench.checkpoint = profiled
    rounds = [record.contributors for record in bench.advance() if record.step == "train"]
    assert rounds == [(), *[tuple("abcd")] * 3]


def test_trees_need_the_operators_consent():
    plan = Plan("", Recipe.load("trees"), SCHEMA)
    with pytest.raises(FedidsError, match=f"--limit trees={plan.recipe.rounds}"):
        Limits().check(plan)
    Limits(trees=plan.recipe.rounds).check(plan)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "trees"])
def test_the_limits_admit_every_other_built_in_recipe_and_never_underrate_its_network(name):
    setup = Setup(Plan("", Recipe.load(name), SCHEMA))
    Limits().check(setup.plan)
    with pytest.raises(FedidsError, match="--limit weights="):
        Limits(weights=setup.family.weight_sizes["parameters"] - 1).check(setup.plan)


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"rounds": 5000}, "rounds"),
        ({"training.epochs": 500}, "epochs"),
        ({"network.hidden": [4096] * 8}, "weights"),
        ({"training.batch": 10**6}, "batch_values"),
        ({"training.objective": "contrastive", "training.batch": 8192}, "batch_values"),
    ],
)
def test_too_much_work_is_refused_by_name(settings, limit):
    with pytest.raises(FedidsError, match=f"--limit {limit}="):
        Limits().check(Plan("", Recipe.load("fedavg").with_settings(settings), SCHEMA))


def test_bad_site_settings_are_refused_at_the_start(bench):
    with pytest.raises(FedidsError, match="The limits are rounds"):
        Limits.of({"round": 5})
    with pytest.raises(FedidsError, match="paillier or none"):
        policy_of(["plain"], 3)
    with pytest.raises(FedidsError, match="no file or folder"):
        Agent(Kit.load(bench.folder / "kits/a", "site"), Settings(bench.folder / "missing", bench.folder))
