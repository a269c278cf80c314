"""The controller with real executors."""

import itertools
import json

import pytest
from deploy.bench import SITES
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import make_reply
from samples import model_bytes, quick_train

from fedids.deploy import agent, authority
from fedids.deploy.job import controller
from fedids.deploy.job.executor import SiteExecutor


def on_one_machine(folder):
    tables = [folder / f"{name}.csv" for name in SITES]
    return model_bytes(quick_train(tables, folder / "local", schema=folder / "schema.json"))


def metrics_of(job):
    assert not job.failure
    return json.loads((job.path / "metrics.json").read_text())


def abort_at(task):
    tasks = itertools.count()
    return lambda site, abort: abort.trigger(True) if next(tasks) == task else None


def test_a_job_gives_the_same_model_as_one_machine_and_tracks_its_curves(runtime, bench):
    runtime.write_job()
    job = runtime.run()
    assert {model_bytes(job), *map(bench.model, SITES)} == {on_one_machine(runtime.folder)}
    metrics = metrics_of(job)
    steps = metrics["federation"]["steps"]
    assert job.tracked["training/loss"] == list(enumerate(metrics["curves"]["training"]["loss"], 1))
    assert job.tracked["run/progress"] == [(step, step / steps) for step in range(1, steps + 1)]
    assert job.tracked["test/accuracy"] == [(steps, metrics["accuracy"])]


@pytest.mark.parametrize("task", [57, 67, 78])  # in the first, the third and the last exchange of a sum
def test_an_aborted_job_leaves_no_result_and_the_next_goes_on_to_the_same_model(runtime, task):
    runtime.write_job()
    aborted, resumed = runtime.run(intercept=abort_at(task)), runtime.run()
    assert (aborted.failure, aborted.path.exists(), len(aborted.tracked["run/progress"])) == ("", False, 2)
    assert model_bytes(resumed) == on_one_machine(runtime.folder)
    assert [number for number, _ in resumed.tracked["training/loss"]] == [1, 2, 3, 4]


def test_a_finished_job_submitted_again_brings_the_model_to_a_site_that_was_away(runtime, bench):
    runtime.write_job()
    first = runtime.run("abcd")
    assert model_bytes(runtime.run("e")) == model_bytes(first) == bench.model("e")


def test_test_rows_are_scored_at_the_server_whatever_flare_puts_beside_them(runtime):
    (rows := runtime.folder / "rows").mkdir()
    (rows / "a.csv").write_bytes((runtime.folder / "a.csv").read_bytes())
    runtime.write_job("--test", rows)
    for folder in ("test", "test/rows"):
        (runtime.folder / "job/app_server/config" / folder / ".__nvfl_sig.json").write_text("{}")
    assert metrics_of(runtime.run())["rows"] == 300


def test_under_paillier_the_sites_have_the_model_and_the_server_has_no_curves(runtime, bench):
    for name in SITES:
        runtime.set_up(name, "--allow=paillier")
    runtime.write_job("--privacy=paillier")
    job = runtime.run()
    assert set(map(bench.model, SITES)) == {on_one_machine(runtime.folder)}
    assert (job.failure, (job.path / "model.onnx").exists(), [*job.tracked]) == (
        "",
        False,
        ["run/progress", "run/sites"],
    )

    authority.renew(runtime.folder / "kits")
    assert "Paillier key" in runtime.run().failure


def test_an_edited_job_cannot_go_on_from_its_runs_checkpoint(runtime):
    runtime.write_job()
    runtime.run(intercept=abort_at(57))
    order = runtime.folder / "job/app_server/config/order.json"
    order.write_text(order.read_text().replace('"seed":0', '"seed":1'))
    assert "other settings" in runtime.run().failure


def test_a_job_cannot_name_a_folder_at_the_server(runtime):
    runtime.write_job()
    order = json.loads((path := runtime.folder / "job/app_server/config/order.json").read_text())
    path.write_text(json.dumps(order | {"plan": order["plan"] | {"run": "../../a"}}))
    assert "order.json is damaged" in runtime.run().failure
    assert not list(runtime.folder.rglob("checkpoint.safetensors"))


def test_a_job_can_give_a_site_no_settings():
    with pytest.raises(TypeError):
        SiteExecutor(data="other.csv", allow=["none"])


def test_sites_refuse_less_privacy_than_they_allow(runtime):
    runtime.write_job("--privacy=none")
    job = runtime.run()
    assert "turned down by a (refused: mode), b (refused: mode)" in job.failure
    assert not list(runtime.folder.glob("kits/*/rows-*"))


def test_sites_without_usable_settings_are_named_and_the_others_go_on(runtime, caplog):
    (runtime.folder / "a/local/fedids.toml").unlink()
    runtime.set_up("b", kit="c")
    runtime.write_job()
    assert metrics_of(runtime.run())["federation"]["sites"] == list("cde")
    assert "This site is not set up for fedids" in caplog.text
    assert "is the kit of c, and FLARE knows this site as b" in caplog.text
    runtime.write_job("--overwrite")
    assert "without e (not in the job), a (settings missing or wrong), b (" in runtime.run("abcd").failure


def test_a_server_without_settings_says_what_to_run(runtime):
    (runtime.folder / "server/local/fedids.toml").unlink()
    runtime.write_job()
    assert "Run `fedids fleet server KIT --flare" in runtime.run().failure


def test_what_goes_wrong_at_a_site_stays_in_its_own_log(runtime, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("a secret row")

    monkeypatch.setattr(agent.Agent, "answer", fail)
    monkeypatch.setattr(controller, "_PATIENCE", 0)
    runtime.write_job()
    job = runtime.run()
    assert "a secret row" in (runtime.folder / "kits/a/site.log").read_text()
    assert "secret" not in caplog.text + job.failure
    assert "Submit the job again" in job.failure


def test_a_site_whose_filter_blocks_its_answers_is_left_out(runtime):
    tasks = itertools.count()

    def block(site, abort):
        return make_reply(ReturnCode.TASK_RESULT_FILTER_ERROR) if next(tasks) >= len(SITES) and site == "e" else None

    runtime.write_job()
    assert metrics_of(runtime.run(intercept=block))["federation"]["sites"] == list("abcd")
