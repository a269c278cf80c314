"""Whole runs under differential privacy. Their noise has no seed, so the bounds leave chance no real say."""

import json

import numpy as np
import polars as pl
import pytest
from samples import model_bytes, traffic_table

import fedids
from fedids import FedidsError, Recipe
from fedids.cli.summary import print_run
from fedids.federation.step import Schedule
from fedids.privacy.ledger import Ledger
from fedids.privacy.noise import rho_of
from fedids.report.notices import guarantee
from fedids.training.checkpoint import Checkpoint

TABLE = traffic_table(6000)
TREES = {"recipe": "trees", "epsilon": 8, "rounds": 4, "sites": 3, "workers": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fedids.train(TABLE, tmp_path_factory.mktemp("run"), **TREES)


def test_trees_learn_and_the_run_reports_its_guarantee(run, capsys):
    assert run.metrics["accuracy"] > 0.9
    assert json.loads((run.path / "metrics.json").read_text())["differential_privacy"] == {"epsilon": 8, "delta": 1e-5}
    print_run(run)
    for text in (capsys.readouterr().out, (run.path / "report.html").read_text()):
        assert "ε = 8, δ = 1e-05" in " ".join(text.split())


def test_an_earlier_model_that_stays_in_use_is_not_said_to_be_covered(run):
    assert "not model.onnx" in guarantee({**run.metrics, "held_back": True})
    assert "not model.onnx" not in guarantee(run.metrics)


def test_every_site_answers_every_step_and_no_exact_tally_is_kept(run):
    checkpoint = Checkpoint.load(run.path / "checkpoint.safetensors")
    assert {len(record.contributors) for record in checkpoint.history.records} == {3}
    assert not checkpoint.state.arrays.keys() & {"curves", "trim_mean", "behaviour_sites"}


def test_the_same_seed_gives_another_model(run, tmp_path):
    assert model_bytes(fedids.train(TABLE, tmp_path, **TREES)) != model_bytes(run)


def test_a_run_without_labels_finds_outliers_within_its_budget(tmp_path):
    table = traffic_table(30_000)
    normal, floods = (table.filter(label=label).drop("label") for label in ("benign", "flood"))
    run = fedids.train(normal, tmp_path, epsilon=8, sites=3, workers=1)
    assert run.metrics["unlabelled"]["flagged"] < 0.025 * run.metrics["unlabelled"]["rows"]
    assert (run.detector.predict(floods)["verdict"] == "attack").mean() > 0.95


@pytest.mark.parametrize(("privacy", "sites", "honest"), [("masked", 10, 5), ("masked", 1, 1), ("none", 3, 1)])
def test_the_noise_is_that_of_a_deployed_fleet(tmp_path, monkeypatch, privacy, sites, honest):
    seen, contribute = set(), Schedule.contribute
    monkeypatch.setattr(Schedule, "contribute", lambda *given: seen.add(given[-1]) or contribute(*given))
    fedids.train(TABLE, tmp_path, **TREES | {"privacy": privacy, "sites": sites, "rounds": 1})
    assert seen == {honest}


def test_a_resumed_step_has_the_same_noise_and_is_charged_once(tmp_path, monkeypatch):
    totals, advance = [], Schedule.advance

    def failing_once(schedule, number, state, total, own):
        if number == 3:
            totals.append(total)
            assert [entry.rho for entry in Ledger(tmp_path / ".sites/0.ledger").runs()] == [rho_of(8)]
            if len(totals) == 1:
                raise KeyboardInterrupt
        return advance(schedule, number, state, total, own)

    monkeypatch.setattr(Schedule, "advance", failing_once)
    with pytest.raises(KeyboardInterrupt):
        fedids.train(TABLE, tmp_path, **TREES)
    with pytest.raises(FedidsError, match="was started with epsilon=8"):
        fedids.train(TABLE, tmp_path, resume=True, **TREES | {"epsilon": 9})
    fedids.train(TABLE, tmp_path, resume=True, **TREES)
    assert all(np.array_equal(totals[0][name], totals[1][name]) for name in totals[0])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"recipe": "default"}, "cannot train a network"),
        ({"recipe": "fedavg", "label": "none"}, "cannot train a network"),
        ({"recipe": "cfedssl"}, "cannot train a network"),
        ({"coordinator_rows": 100}, "coordinator's rows"),
        ({"coordinator_data": TABLE}, "coordinator's rows"),
        ({"contracts": {"willingness": [5.0], "share": [1.0]}}, "contract shows how many rows"),
        ({"settings": {"data.fraction": 0.5}}, "data.fraction"),
        ({"settings": {"features.min_correlation": 0.1}}, "min_correlation"),
        ({"settings": {"delta": 0.5}}, "delta"),
        *(({"epsilon": epsilon}, "epsilon") for epsilon in (0, -1, 1e6, float("nan"))),
    ],
)
def test_what_the_guarantee_would_not_cover_is_refused_with_the_reason(tmp_path, options, reason):
    with pytest.raises(FedidsError, match=reason):
        fedids.train(TABLE, tmp_path, **TREES | options)


def test_rows_too_few_for_the_noise_give_no_model(tmp_path):
    with pytest.raises(FedidsError, match="Add rows, or raise --epsilon"):
        fedids.train(TABLE[:40], tmp_path, **TREES | {"epsilon": 0.1})


def test_trees_are_smaller_unless_the_user_says_otherwise(tmp_path):
    (tmp_path / "own.toml").write_text('base = "trees"\nepsilon = 3\n[trees]\ndepth = 7')
    by_option = Recipe.load("trees").with_settings({"epsilon": 3, "trees.depth": 7})
    assert by_option == Recipe.load(tmp_path / "own.toml")
    assert (by_option.trees.depth, by_option.trees.cuts) == (7, 16)
    assert Recipe.load("trees").with_settings({"trees.cuts": 50}).with_settings({"epsilon": 3}).trees.cuts == 50


def test_noisy_scores_neither_invent_errors_nor_hide_them(tmp_path):
    """The labels say nothing of a third of these rows, so the errors lie thinly over many cells."""
    random = np.random.default_rng(0)
    wrong = pl.Series(random.choice([f"attack {number}" for number in range(8)], TABLE.height))
    table = TABLE.with_columns(label=pl.when(pl.int_range(pl.len()) % 3 == 0).then(wrong).otherwise("label"))
    run = fedids.train(list(table.iter_slices(2000)), tmp_path, **TREES)
    noisy = Checkpoint.load(tmp_path / "checkpoint.safetensors").state.arrays["test_confusion"]
    assert noisy.min() == 0 and not np.array_equal(noisy[:-1], run.metrics["confusion"])
    assert noisy.trace() / noisy.sum() == pytest.approx(run.metrics["accuracy"], abs=0.04)
