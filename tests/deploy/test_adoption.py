import plant
import polars as pl
import pytest
from incidents_of_plant import day, guessing
from plant import LOCK, PC
from samples import model_bytes, quick_train, traffic_table

import fedids
from fedids.cli.fleet import install
from fedids.cli.summary import print_run
from fedids.deploy.adoption import adopt
from fedids.deploy.installed import held_back, in_use, roll_back

NORMAL = plant.ordered(plant.routine()).flows
NOISY = {"false_alarms": 0.4}


def test_a_site_keeps_its_model_when_the_others_poison_the_next_until_it_is_told_otherwise(bench, caplog):
    kit = bench.folder / "kits/a"
    bench.start("abcde")
    bench.run_through()
    first = bench.model()
    for seed, name in enumerate("bcde"):
        poisoned = traffic_table(900, seed).with_columns(pl.col("label").replace({"scan": "benign", "benign": "scan"}))
        poisoned.write_csv(bench.folder / f"{name}.csv")
    assert bench.run_through("2" * 32) == list("abcde")

    assert bench.model() == first
    assert held_back(kit).reasons[0] in caplog.text
    assert f"fedids fleet install {kit}" in caplog.text
    install(kit)
    assert bench.model() == (kit / "runs" / ("2" * 32) / "model.onnx").read_bytes() != first
    assert held_back(kit) is None
    with pytest.raises(fedids.FedidsError, match="No model is held back"):
        install(kit)
    assert roll_back(kit).content == first


def test_a_later_model_that_passes_ends_the_matter(bench):
    kit = bench.folder / "kits/a"
    bench.start("abc")
    bench.run_through()
    first = bench.model()
    bench.run_through("2" * 32, **NOISY)
    assert held_back(kit).in_use == in_use(kit).sha256
    bench.run_through("3" * 32, seed=1)
    assert bench.model() != first
    assert not list(kit.glob("held.*"))


def test_a_model_that_cannot_be_tried_is_held_back_unless_it_is_the_first(tmp_path):
    for seed in range(2):
        model = quick_train(traffic_table(), tmp_path / str(seed), seed=seed).detector.model
        adopt(tmp_path, model, tmp_path / "gone.csv", None)
    assert in_use(tmp_path).content == (tmp_path / "0/model.onnx").read_bytes()
    assert "could not be tried" in held_back(tmp_path).reasons[0]
    fedids.Detector(model).save(tmp_path, overwrite=True)
    assert held_back(tmp_path) is None


@pytest.mark.parametrize("is_reviewed", [True, False])
def test_overwriting_a_run_tries_the_new_model_only_at_sites_that_have_verdicts(tmp_path, capsys, is_reviewed):
    log, out = plant.saved(tmp_path / "plant.csv", plant.routine()), tmp_path / "run"
    first = model_bytes(quick_train({"plant": log}, out))
    bad = plant.saved(tmp_path / "bad.csv", day(1, guessing(PC, LOCK, 5683, protocol="udp")))
    [found] = fedids.find_incidents(out, bad)
    if is_reviewed:
        fedids.mark(out, found.id, "attack")
    blind = quick_train({"plant": log}, out, overwrite=True, label="none", false_alarms=1e-12)
    assert (model_bytes(blind) == first) == blind.metrics["held_back"] == is_reviewed
    print_run(blind)
    assert ("held back" in capsys.readouterr().out) == is_reviewed
    assert ("was held back" in (out / "report.html").read_text()) == is_reviewed
    assert not is_reviewed or held_back(out).reasons[0].startswith(
        f"At plant: The new model misses incident {found.id}"
    )

    assert model_bytes(quick_train({"renamed": NORMAL}, out, overwrite=True)) != first or not is_reviewed
    assert not list(out.glob("held.*"))


def test_overwriting_a_run_leaves_no_older_model_to_roll_back_to(tmp_path):
    quick_train(traffic_table(), tmp_path)
    (tmp_path / "held.onnx").write_bytes(model_bytes(quick_train(traffic_table(), tmp_path / "other", seed=1)))
    install(tmp_path)
    assert (tmp_path / "previous.onnx").exists()
    quick_train(traffic_table(), tmp_path, seed=2, overwrite=True)
    with pytest.raises(fedids.FedidsError, match="no previous model"):
        roll_back(tmp_path)
