import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from samples import model_bytes, quick_train, traffic_table

from fedids import Detector, FedidsError
from fedids.training.checkpoint import Checkpoint
from fedids.training.plan import Setup

FRESH = traffic_table(200, seed=9)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quick_train(traffic_table(), tmp_path_factory.mktemp("run"))


def test_the_model_file_agrees_with_the_learner(run):
    checkpoint = Checkpoint.load(run.path / "checkpoint.safetensors")
    setup = Setup(checkpoint.history.plan)
    features = np.random.default_rng(0).normal(size=(3000, setup.width)).astype(np.float32)
    expected = setup.family.logits(checkpoint.state, features)
    np.testing.assert_allclose(run.detector.model.logits(features), expected, atol=1e-4)


def test_polars_and_pandas_frames_get_the_same_verdicts_in_their_own_kind(run):
    verdicts = run.detector.predict(FRESH)
    assert (verdicts["class"] == FRESH["label"]).mean() > 0.95
    assert ((verdicts["verdict"] == "benign") == (verdicts["class"] == "benign")).all()
    assert verdicts.filter(verdict="attack")["score"].min() > verdicts.filter(verdict="benign")["score"].median()
    in_pandas = run.detector.predict(pd.DataFrame(FRESH.drop("label").to_dict(as_series=False), index=range(100, 300)))
    assert in_pandas["class"].tolist() == verdicts["class"].to_list()
    assert in_pandas.index.tolist() == list(range(100, 300))
    assert run.detector.predict(FRESH.clear()).schema == verdicts.schema


def test_copies_of_a_row_get_its_verdict(run):
    rows = pl.concat([FRESH, FRESH.with_columns(bytes=None), FRESH.with_columns(pl.col("proto").reverse())])
    picks = np.random.default_rng(0).integers(rows.height, size=3000)
    expected = run.detector.predict(rows)[picks]
    assert expected["reasons"].n_unique() > 50
    assert_frame_equal(run.detector.predict(rows[picks]), expected, abs_tol=1e-5)


def test_a_file_as_a_spreadsheet_saved_it_gets_the_same_verdicts(run, tmp_path):
    messy = FRESH.select(reversed(FRESH.columns)).with_columns(pl.col("proto").str.to_uppercase(), note=pl.lit("x"))
    header, *lines = messy.rename(lambda name: f" {name.title()} ").write_csv(separator=";").splitlines()
    (tmp_path / "messy.csv").write_text("\r\n".join(["\ufeffExport", header, *lines[:50], "", header, *lines[50:]]))
    assert pl.concat(run.detector.scan(tmp_path / "messy.csv")).equals(run.detector.predict(FRESH))
    assert run.detector.evaluate(tmp_path / "messy.csv") == run.detector.evaluate(FRESH)


def test_missing_values_are_reported_and_lose_no_row(run, tmp_path, caplog):
    cells = ["-", "?", "NaN", "Infinity", "#DIV/0!", ""]
    FRESH.head(6).with_columns(jitter=pl.Series(cells)).write_csv(tmp_path / "holes.csv")
    with caplog.at_level("INFO"):
        verdicts = pl.concat(run.detector.scan(tmp_path / "holes.csv"))
    assert verdicts["class"].to_list() == FRESH["label"].head(6).to_list()
    assert "6 missing values" in caplog.text


def test_an_unseen_label_is_a_missed_class_but_can_be_a_caught_attack(run):
    metrics = run.detector.evaluate(FRESH.with_columns(pl.col("label").replace({"flood": "worm", "benign": "Normal"})))
    assert metrics["unseen_labels"] == ["worm"]
    assert metrics["classes"]["worm"]["recall"] == 0
    assert metrics["binary"] == run.detector.evaluate(FRESH)["binary"]


def test_absent_columns_are_named(run):
    with pytest.raises(FedidsError, match="'packets'"):
        run.detector.predict(FRESH.drop("packets"))
    with pytest.raises(FedidsError, match="--label"):
        run.detector.evaluate(FRESH.drop("label"))


def test_any_damage_to_the_model_file_is_noticed(run, tmp_path):
    content = model_bytes(run)
    flipped = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in range(0, len(content), 97)]
    for damaged in (b"", b"text", content[: len(content) // 2], content[:-1], *flipped):
        (tmp_path / "model.onnx").write_bytes(damaged)
        with pytest.raises(FedidsError, match="damaged"):
            Detector.load(tmp_path)


def test_a_model_without_labels_asks_which_labels_are_normal(tmp_path):
    detector = quick_train(traffic_table(3000).filter(label="benign"), tmp_path, label="none").detector
    renamed = FRESH.with_columns(pl.col("label").replace("benign", "idle"))
    with pytest.raises(FedidsError, match="--benign"):
        detector.evaluate(renamed)
    assert detector.evaluate(renamed, benign=["idle"]) == detector.evaluate(FRESH)


@pytest.mark.parametrize("name", ["*", "^p.*$"])
def test_a_column_named_like_a_pattern_is_an_ordinary_column(name, run, tmp_path):
    for column in ("packets", "label"):
        path = tmp_path / f"{column}.csv"
        path.write_text(traffic_table().write_csv().replace(column, name, 1))
        renamed = quick_train(path, tmp_path / column, sites=3, label=name if column == "label" else "label")
        assert renamed.metrics["confusion"] == run.metrics["confusion"]


def test_pandas_columns_that_are_numbers_can_be_named_so(run, tmp_path):
    table = traffic_table()
    frame = pd.DataFrame(dict(enumerate(table.select("label", pl.exclude("label")).to_dict(as_series=False).values())))
    numbered = quick_train(frame, tmp_path, label=0)
    assert numbered.metrics["classes"].keys() == run.metrics["classes"].keys()
    assert numbered.detector.evaluate(frame, label=0)["rows"] == table.height


def test_one_benign_name_need_not_be_in_a_list(run):
    renamed = FRESH.with_columns(pl.col("label").replace("benign", "idle"))
    assert run.detector.evaluate(renamed, benign="idle") == run.detector.evaluate(FRESH)


def test_a_class_named_unknown_is_told_from_a_novel_row(tmp_path):
    table = traffic_table().with_columns(pl.col("label").replace("flood", "unknown"))
    detector = quick_train(table, tmp_path).detector
    odd = FRESH.filter(label="benign").with_columns(proto=pl.lit("sctp"))
    assert set(detector.predict(FRESH.filter(label="flood"))["class"]) == {"unknown"}
    assert "unknown (novel)" in detector.predict(odd)["class"]
