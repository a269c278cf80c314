"""Jobs on a stock FLARE deployment of five sites. Each drill runs in a network namespace that has only loopback."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from deploy.cluster import write_tables
from deploy.job.deployment import SERVER, Deployment
from isolation import isolated
from samples import QUICK
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedids
from fedids.training.checkpoint import Checkpoint

FIVE = "abcde"
SHORT = QUICK | {"rounds": 6}
COMPLETED = "FINISHED:COMPLETED"


def deployment(folder, **options):
    write_tables(Path(folder), FIVE)
    return Deployment(folder, FIVE, **options)


def start(flare, settings):
    for name in FIVE:
        flare.set_up(name)
    flare.start()
    flare.write_job("job", *(f"--set={key}={value}" for key, value in settings.items()))
    return flare.submit("job")


def on_one_machine(flare, settings):
    files, schema = [flare.folder / f"{name}.csv" for name in FIVE], flare.folder / "schema.json"
    run = fedids.train(files, flare.folder / "local", schema=schema, settings=settings, workers=1)
    return (run.path / "model.onnx").read_bytes()


def models(flare, result, sites=FIVE):
    return {(folder / "model.onnx").read_bytes() for folder in (result / "run", *map(flare.kits.joinpath, sites))}


def records(result):
    return Checkpoint.load(result / "run/checkpoint.safetensors").history.records


def hold_a_step(flare):
    """Stop site e's job, so that a fault falls inside the run on any machine. Gives the process."""
    flare.await_step("job", 2)
    _, process = flare.family("e")
    process.send_signal(signal.SIGSTOP)
    return process


def the_default_recipe_gives_the_same_model_as_one_machine(folder):
    with deployment(folder) as flare:
        job = start(flare, {})
        assert flare.end_of(job) == COMPLETED
        result = flare.result(job)
        assert models(flare, result) == {on_one_machine(flare, {})}
        metrics = json.loads((result / "run/metrics.json").read_text())
        assert (metrics["federation"]["privacy"], metrics["federation"]["sites"]) == ("masked", list(FIVE))
        assert (result / "run/report.html").exists()

        tracked = EventAccumulator(str(result / "tb_events/drill")).Reload()
        losses = [point.value for point in tracked.Scalars("validation/loss")]
        assert losses == pytest.approx(metrics["curves"]["validation"]["loss"], abs=1e-6)
        assert tracked.Scalars("run/progress")[-1].value == 1
        assert 'sent task to client "e"' in (result / "audit.log").read_text()

        # The same job with code in it shows that custom code is indeed turned off.
        (shutil.copytree(flare.folder / "job", flare.folder / "code") / "app_server/custom").mkdir()
        (flare.folder / "code/app_server/custom/nothing.py").touch()
        assert flare.end_of(refused := flare.submit("code")) == "FINISHED:FAILED_TO_RUN"
        assert "BYOC not permitted" in str(flare.admin.get_job_meta(refused))


def an_aborted_job_is_resumed_and_gives_the_same_model(folder):
    with deployment(folder) as flare:
        first = start(flare, SHORT)
        held = hold_a_step(flare)
        flare.admin.abort_job(first)
        flare.await_log(SERVER, "The job is aborted")
        held.send_signal(signal.SIGCONT)
        second = flare.submit("job")  # while the sites may still be ending the first
        assert (flare.end_of(first), flare.end_of(second)) == ("FINISHED:ABORTED", COMPLETED)

        before, after = (flare.result(job) for job in (first, second))
        done = (before / "log.txt").read_text().count(") is done.")
        assert 2 <= done < len(records(after))
        assert f": {done} of {len(records(after))} steps are done" in (after / "log.txt").read_text()
        assert not (before / "run").exists()
        assert models(flare, after) == {on_one_machine(flare, SHORT)}


def a_killed_site_costs_its_share_and_no_more(folder):
    with deployment(folder, silence_s=20) as flare:
        flare.give_clients_up_after(45)
        job = start(flare, SHORT)
        hold_a_step(flare)
        flare.kill("e")
        done = flare.checkpoint("job").step
        assert flare.end_of(job) == COMPLETED

        result = flare.result(job)
        taken = [record.contributors for record in records(result) if record.step == "train"]
        assert taken[: done - 1] == [tuple(FIVE)] * (done - 1)
        assert taken[done:] == [tuple("abcd")] * (SHORT["rounds"] - done)
        assert taken[done - 1] in (tuple("abcd"), tuple(FIVE))  # the step in which it died
        assert len(models(flare, result, "abcd")) == 1
        assert not (flare.kits / "e/model.onnx").exists()


def a_site_refuses_less_privacy_than_it_allows(folder):
    with deployment(folder) as flare:
        for name in "abc":
            flare.set_up(name, "--allow=none")
        for name in "de":
            flare.set_up(name)
        (flare.workspace("e") / "local/fedids.toml").unlink()
        flare.start()
        flare.write_job("job", "--privacy=none", "--rounds=2")
        job = flare.submit_by_command("job")
        assert flare.end_of(job) == COMPLETED

        result = flare.result(job)
        assert {record.left_out["d"] for record in records(result) if not record.skipped} == {"refused: mode"}
        assert {name for record in records(result) for name in record.contributors} == set("abc")
        assert [name for name in FIVE if (flare.kits / name / "model.onnx").exists()] == list("abc")
        assert "(see --allow)" in (flare.kits / "d/site.log").read_text()
        assert "--allow" not in flare.log("d")
        assert "This site is not set up for fedids" in flare.log("e")
        assert "without e (settings missing or wrong)" in (result / "log.txt").read_text()


@pytest.mark.drill
@pytest.mark.parametrize(
    "drill",
    [
        the_default_recipe_gives_the_same_model_as_one_machine,
        an_aborted_job_is_resumed_and_gives_the_same_model,
        a_killed_site_costs_its_share_and_no_more,
        a_site_refuses_less_privacy_than_it_allows,
    ],
)
def test_that(drill, tmp_path):
    isolated(drill, tmp_path, timeout_s=None)  # each wait has its own limit, after which the processes are ended
