import csv
import sys

import numpy as np
import polars as pl
import pytest
from samples import QUICK, quick_train, traffic_table
from sklearn.linear_model import LogisticRegression

import fedids
from fedids import FedidsError
from fedids.cli.main import main
from fedids.experiments.classical import Classical
from fedids.experiments.conclusions import conclusions
from fedids.experiments.jobs import BASELINES, Job
from fedids.features.encoder import FeatureSettings
from fedids.features.rows import Rows
from fedids.tables.schema import Column, Schema

TABLE = traffic_table().with_columns(
    label=pl.when(pl.row_index() % 7 > 0).then("label").otherwise(pl.col("label").reverse())
)


def compare(out, data=TABLE, settings=None, **options):
    options = {"seeds": 1, "baselines": (), "workers": 1, "privacy": "none", **options}
    if not isinstance(data, dict):
        options.setdefault("sites", 2)
    return fedids.compare(data, out, settings={**QUICK, **(settings or {})}, **options)


@pytest.fixture
def ran(monkeypatch):
    """The jobs that were run in this process."""
    jobs, run = [], Job.score
    monkeypatch.setattr(Job, "score", lambda job: jobs.append(job) or run(job))
    return jobs


def test_a_federated_run_is_what_train_gives(tmp_path):
    [_, compared] = compare(tmp_path / "compared", seeds=2, seed=4).metrics("default")
    trained = quick_train(TABLE, tmp_path / "run", sites=2, seed=5).metrics
    assert (compared["confusion"], compared["curves"]) == (trained["confusion"], trained["curves"])
    assert compared["audit"]["unseen"] == trained["audit"]["unseen"]


def test_every_baseline_stands_on_the_federated_runs_rows(tmp_path, ran):
    comparison = compare(tmp_path, baselines=BASELINES)
    federated, pooled, *alone = (result.scored.metrics for result in comparison.results[:4])
    assert [line.training for line in comparison.lines] == ["federated", *BASELINES]
    assert pooled["training"] == federated["training"]
    assert sum(site["training"]["rows"] for site in alone) == federated["training"]["rows"]
    assert [job.recipe.training.steps for job in ran[:4]] == [10, 20, 10, 10]
    for result in comparison.results:
        assert np.sum(result.scored.metrics["confusion"], axis=1).tolist() == np.sum(federated["confusion"], 1).tolist()
        assert result.scores["macro_f1"] > 0.4  # always answering "benign" gives 0.25
    assert pl.read_csv(tmp_path / "runs.csv")["accuracy"].to_list() == comparison.runs()["accuracy"].to_list()
    summary = pl.read_csv(tmp_path / "summary.csv")
    assert summary["macro_f1"][2] == pytest.approx(np.mean([site["macro_f1"] for site in alone]))
    assert summary["difference"][1] == pytest.approx(pooled["macro_f1"] - federated["macro_f1"])


def test_weighing_copies_is_the_same_as_fitting_them():
    random = np.random.default_rng(0)
    numbers = random.integers(0, 4, (500, 2)).astype(np.float32)
    rows = Rows(numbers, np.zeros((500, 0), np.int16), (numbers[:, 0] + random.normal(size=500) > 2).astype(int))
    schema = Schema(columns=[Column(name="a"), Column(name="b")])
    fitted = Classical.fit("logistic-regression", rows, schema, FeatureSettings(), 0)
    plain = LogisticRegression().fit(fitted.encoder.encode(rows), rows.labels)
    assert fitted.learner.coef_ == pytest.approx(plain.coef_, abs=0.01)


def test_it_goes_on_where_it_stopped(tmp_path, ran):
    def interrupt(*_):
        if len(ran) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(tmp_path, seeds=3, progress=interrupt)
    next((tmp_path / "runs").iterdir()).write_text("{")
    assert len(compare(tmp_path, seeds=3).metrics("default")) == 3
    assert len(ran) == 2 + 2
    compare(tmp_path, seeds=3)
    assert len(ran) == 4
    with pytest.raises(FedidsError, match="no file"):
        compare(tmp_path, "mistyped.csv", overwrite=True)
    assert len(list((tmp_path / "runs").iterdir())) == 3
    compare(tmp_path, overwrite=True)
    assert len(ran) == 5


def test_nothing_is_used_again_whose_data_or_settings_differ(tmp_path, ran):
    test = traffic_table(100, seed=1)

    def changed(table, column, value):
        return table.with_columns(pl.when(pl.row_index() == 3).then(pl.lit(value)).otherwise(column).alias(column))

    changes = [
        {},
        {"data": changed(TABLE, "jitter", 0.5)},
        {"test": changed(test, "jitter", 0.5)},
        {"test": changed(test, "label", "new")},
        {"test": changed(test, "label", "other")},
        {"settings": {"training.rate": 0.06}},
        {"benign": ["benign", "scan"]},
        {"seed": 1},
        {"contracts": {"willingness": [3], "share": [1]}},
        {"contracts": {"willingness": [3], "share": [1]}, "willingness": {"site-01": 0}},
    ]
    for count, change in enumerate(changes, 1):
        compare(tmp_path, **{"test": test, "rounds": 1, **change})
        assert len(ran) == count, change


def test_nothing_is_used_again_once_the_code_has_changed(tmp_path, ran, monkeypatch):
    for digest in ("before", "before", "after"):
        monkeypatch.setattr("fedids.experiments.jobs.source_digest", lambda digest=digest: digest)
        fedids.compare(traffic_table(), tmp_path, seeds=1, baselines=[], settings=QUICK, sites=3, workers=1)
    assert len(ran) == 2


def test_variants_share_a_classical_baseline_only_if_it_is_the_same(tmp_path, ran):
    sweep = {"features.scaling": ["log-standard", "min-max"], "rounds": [1, 2]}
    comparison = compare(tmp_path, sweep=sweep, baselines=["decision-tree"])
    assert list(comparison.variants)[1] == "default features.scaling=log-standard rounds=2"
    assert (len(comparison.results), sum(job.training == "decision-tree" for job in ran)) == (8, 2)


def test_workers_change_nothing(tmp_path):
    one, two = (compare(tmp_path / str(workers), seeds=2, workers=workers) for workers in (1, 2))
    assert one.runs().drop("cpu_s").equals(two.runs().drop("cpu_s"))


def test_a_site_that_federation_harms_is_named(tmp_path):
    contrary = traffic_table(400, 2).with_columns(pl.col("label").replace({"benign": "scan", "scan": "benign"}))
    sites = {"big": traffic_table(1500), "large": traffic_table(1500, 1), "odd": contrary}
    comparison = compare(tmp_path, sites, seeds=3, baselines=["alone"], recipes="fedavg")
    [sentence] = [text for text in conclusions(comparison) if "own rows, by more than the noise" in text]
    assert "for odd (-" in sentence
    assert "big" not in sentence
    assert pl.read_csv(tmp_path / "sites.csv").filter(own_verdict="lower")["site"].to_list() == ["odd"]


def test_a_pooled_baseline_that_wins_is_named(tmp_path):
    weak = compare(
        tmp_path, settings={"training.rate": 1e-6}, rounds=1, baselines=["logistic-regression", "linear-svm"]
    )
    best = weak.summary().sort("macro_f1", maintain_order=True).filter(pl.col("macro_f1") == pl.col("macro_f1").max())
    assert f"With all rows in one place, {best['training'][0]} does better" in " ".join(conclusions(weak))
    assert weak.runs().filter(pl.col("training") != "federated")["roc_auc"].min() > 0.85
    assert "does better" not in " ".join(conclusions(compare(tmp_path, traffic_table(), baselines=["pooled"])))


def test_without_labels_nothing_is_called_better(tmp_path):
    comparison = compare(tmp_path, TABLE.drop("label"), baselines=BASELINES)
    assert [line.training for line in comparison.lines] == ["federated", "pooled", "alone"]
    assert all(line.scores["flagged"] and not line.scores["accuracy"] for line in comparison.lines)
    assert "no run can be called better" in conclusions(comparison)[0]
    assert "want of labelled rows" in conclusions(comparison)[-1]


def test_with_labels_at_the_coordinator_it_is_the_one_that_trains_alone(tmp_path):
    comparison = compare(tmp_path, recipes="fedavg", coordinator_rows=100, baselines=["alone", "k-nn"])
    assert [line.training for line in comparison.lines] == ["federated", "coordinator-alone", "k-nn"]
    [alone] = comparison.metrics("fedavg", "coordinator-alone")
    assert alone["training"]["rows"] == sum(alone["training"]["class_rows"].values()) <= 100
    assert alone["accuracy"] > 0.7
    assert "not run alone" in conclusions(comparison)[-1]


def test_variants_with_other_classes_are_not_ranked(tmp_path):
    comparison = compare(tmp_path, sweep={"data.classes": ["all", "binary"]})
    assert [line.difference for line in comparison.lines] == [None, None]
    assert "not ranked" in conclusions(comparison)[0]


def test_a_run_without_a_model_is_left_out_and_named(tmp_path):
    sites = {"mixed": TABLE, "attacked": traffic_table(seed=1).filter(pl.col("label") != "benign")}
    comparison = compare(tmp_path, sites, baselines=["alone"])
    mixed, attacked = comparison.metrics("default", "alone")
    assert not attacked
    assert comparison.lines[1].by_seed == {0: mixed["macro_f1"]}
    assert "default, attacked, seed 0 is left out. Too few benign rows" in " ".join(conclusions(comparison))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baselines": ["forest"]}, "no baseline forest"),
        ({"sweep": {"training.rat": [1]}}, "Did you mean training.rate"),
        ({"sweep": {"seed": [1, 2]}}, "--seeds"),
        ({"sweep": {"rounds": []}}, "nothing to compare"),
        ({"seeds": 0}, "at least one seed"),
        ({"settings": {"data.test": 0}}, "no test rows"),
        ({"data": "-"}, "not a pipe"),
    ],
)
def test_mistakes_are_named_before_any_run(tmp_path, ran, options, message):
    with pytest.raises(FedidsError, match=message):
        compare(tmp_path, **options)
    assert not ran


def test_a_runs_report_is_not_replaced_unasked(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(FedidsError, match=r"already holds report\.html"):
        compare(tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("=a", "b[red]"):
        TABLE.write_csv(f"{name}.csv")
    settings = [f"--set={key}={value}" for key, value in QUICK.items()]
    options = ["--out=out", "--seeds=2", "--workers=1", "--baseline=alone", "--sweep=network.hidden=[8,8],[4]"]
    monkeypatch.setattr(
        sys, "argv", ["fedids", "compare", "=a.csv", "b[red].csv", "--test==a.csv", *settings, *options]
    )
    with pytest.raises(SystemExit) as stopped:
        main()
    out, err = capsys.readouterr()
    assert stopped.value.code == 0
    assert "default network.hidden=[8, 8]\n" in out
    assert "over 2 seeds" in out
    assert "Audit: Every test row also occurs in training" in out
    assert err.count("sites hold") == 1
    with (tmp_path / "out" / "sites.csv").open() as file:
        assert [row["site"] for row in csv.DictReader(file)] == ["'=a", "b[red]"] * 2
