"""Tables in the shapes and protocols that researchers have, from the call to the score."""

import errno
import json
import logging
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from samples import model_bytes, quick_train, traffic_table
from sklearn.metrics import average_precision_score, roc_auc_score

import fedids
from fedids import FedidsError
from fedids.cli.summary import print_scores
from fedids.data.sources import Sources
from fedids.simulation.fleet import LocalFleet
from fedids.simulation.partition import load_partition

TABLE = traffic_table(900).drop("src_ip")
IS_ATTACK = pl.col("label") != "benign"
FEATURES = ["bytes", "packets", "jitter", "proto"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quick_train(TABLE, tmp_path_factory.mktemp("run"))


def partition(data, settings=None, **options):
    return load_partition(Sources(data, **options), fedids.Recipe.load("default").with_settings(settings or {}))


def features(schema):
    return [column.name for column in schema.columns]


def labels(found):
    """How many training and validation rows each class has."""
    rows = np.concatenate([part.labels for site in found.sites.values() for part in (site.training, site.validation)])
    return {name: int((rows == position).sum()) for position, name in enumerate(found.schema.classes)}


def test_a_label_of_an_unusual_name_is_asked_about_and_is_never_a_feature():
    table = TABLE.with_columns(ATT_FLAG=IS_ATTACK.cast(int)).drop("label")
    with pytest.raises(FedidsError, match=r"labels in 'ATT_FLAG'.*--label"):
        partition(table)
    with pytest.raises(FedidsError, match="labels in 'zz'"):
        partition(TABLE.drop("label"), test=table.rename({"ATT_FLAG": "zz"}))
    for options in ({"label": "none"}, {"label": "ATT_FLAG"}, {"drop": "att*"}):
        assert features(partition(table, **options).schema) == FEATURES


def test_a_feature_is_no_label_to_score_against(run):
    with pytest.raises(FedidsError, match="'Proto' among its features"):
        run.detector.evaluate(TABLE, label="Proto")


@pytest.mark.parametrize(
    ("name", "flags", "benign"),
    [
        ("binary", IS_ATTACK.cast(int), ()),
        ("label", IS_ATTACK, ()),
        ("is_normal", ~IS_ATTACK, ()),
        ("x", pl.when(IS_ATTACK).then(pl.lit("Yes")).otherwise(pl.lit("No")), ()),
        ("x", pl.when(IS_ATTACK).then(pl.lit("anomaly")).otherwise(pl.lit("normal")), ()),
        ("x", IS_ATTACK.cast(int) + 2, "2"),
    ],
)
def test_flags_score_a_model_with_named_classes(run, name, flags, benign):
    expected = run.detector.evaluate(TABLE)["binary"]
    scored = run.detector.evaluate(TABLE.with_columns(flags.alias(name)), name, benign)
    assert scored["binary"] == expected
    assert scored["accuracy"] == expected["accuracy"] > 0.95


def test_codes_that_the_model_does_not_know_are_asked_about(run):
    with pytest.raises(FedidsError, match="Which of '0', '1', '2' is normal"):
        run.detector.evaluate(TABLE.with_columns(pl.col("label").rank("dense") - 1))


@pytest.mark.parametrize("classes", ["all", "binary"])
@pytest.mark.parametrize(("column", "attack", "normal"), [("Flag", "T", "R"), ("label", "Attack", "Natural")])
def test_an_unknown_word_for_benign_is_not_scored_as_an_attack(tmp_path, classes, column, attack, normal):
    detector = quick_train(TABLE, tmp_path, settings={"data.classes": classes}).detector
    table = TABLE.with_columns(pl.when(IS_ATTACK).then(pl.lit(attack)).otherwise(pl.lit(normal)).alias(column))
    with pytest.raises(FedidsError, match=f"Which of .*'{normal}'"):
        detector.evaluate(table, column)
    assert detector.evaluate(table, column, normal)["binary"] == detector.evaluate(TABLE)["binary"]
    new_attacks = TABLE.filter(IS_ATTACK).with_columns(pl.col("label").replace({"flood": "okiru", "scan": "torii"}))
    assert detector.evaluate(new_attacks)["binary"]["recall"] > 0.95


def test_test_rows_with_their_own_code_for_benign_are_asked_about():
    normal = TABLE.filter(~IS_ATTACK).with_columns(label=0)
    test = TABLE.with_columns(label=1000 * IS_ATTACK.cast(int) - 999)
    for training in (normal, normal.drop("label")):
        with pytest.raises(FedidsError, match="which of '-999', '1' is normal"):
            partition(training, test=test)
        scored = partition(training, test=test, benign="-999").test.collect()
        assert (scored["label"] == "attack").sum() == TABLE.filter(IS_ATTACK).height
    with pytest.raises(FedidsError, match="no class '-99' for --benign"):
        partition(normal, test=test, benign="-99")


def test_a_split_by_time_joins_the_date_and_the_time_of_day():
    second = pl.row_index() * 7 % 900
    clock = pl.time(9, second // 60, second % 60).cast(pl.String)
    table = TABLE.with_columns(Date=pl.lit("2024-02-01"), Time=clock, second=second)
    found = partition(table.drop("second"), {"data.test_split": "time"})
    assert sorted(found.test.collect()["jitter"]) == pytest.approx(
        sorted(table.filter(pl.col("second") >= 720)["jitter"])
    )


def test_the_column_that_names_the_test_sites_is_no_feature():
    table = TABLE.with_columns(line=pl.Series(["east", "west", "north"] * 300))
    assert features(partition(table, {"data.split": "by:line", "data.test_split": "site"}).schema) == FEATURES


@pytest.mark.parametrize("placeholder", ["No Label", "NeedManualLabel", "unlabelled", "TBD", "Unknown"])
def test_a_placeholder_is_no_class(placeholder):
    found = partition([TABLE, TABLE.with_columns(label=pl.lit(placeholder))])
    assert found.schema.classes == ("benign", "flood", "scan")
    assert (found.sites["site-02"].training.labels == -1).all()
    assert set(found.test.collect()["label"]) == {"benign", "flood", "scan", None}


def test_every_benign_name_is_benign_and_the_run_says_so(caplog):
    caplog.set_level(logging.INFO)
    names = ["normal", "Normal_Modbus", "mqtt-benign", "abnormal", "not normal", "normal_flood"]
    partition(TABLE.with_columns(label=pl.Series(names * 150)))
    assert "column is 'label'. Benign: 'mqtt-benign', 'normal', 'Normal_Modbus'. Attacks: 'abnormal', " in caplog.text


def test_benign_takes_a_pattern(run):
    table = TABLE.with_columns(pl.when(IS_ATTACK).then("label").otherwise("idle " + pl.col("proto")))
    assert partition(table, benign="IDLE*").schema.benign == ("idle tcp", "idle udp")
    assert run.detector.evaluate(table, benign="idle*") == run.detector.evaluate(TABLE)


def test_a_blank_label_is_benign_if_the_user_or_another_label_column_says_so():
    table, expected = TABLE.with_columns(pl.when(IS_ATTACK).then("label")), labels(partition(TABLE))
    flagged = table.with_columns(attack=pl.col("label").is_not_null())
    assert labels(partition(table, benign="")) == labels(partition(flagged, label="label")) == expected
    assert labels(partition(table, benign="normal"))["normal"] == 0
    with pytest.raises(FedidsError, match="--benign ''"):
        partition(table)


def test_the_printed_table_has_every_class_that_macro_f1_counts(run, capsys):
    metrics = run.detector.evaluate(TABLE.with_columns(pl.col("label").replace("flood", "scan")))
    print_scores(metrics)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:5]]
    assert rows[1][:2] == ["flood", "0"]
    assert np.mean([float(row[-1][:-1]) for row in rows]) == pytest.approx(100 * metrics["macro_f1"], abs=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("bytes") * 1e6, "'bytes' are over 50 times larger"),
        (pl.col("bytes") / 1024**2, "'bytes' are over 50 times smaller"),
        (pl.col("proto").replace({"tcp": "6", "udp": "17"}), "'proto' were never seen in training"),
        (pl.col("bytes") * 2, None),
    ],
)
def test_detection_says_when_a_column_is_unlike_trainings(run, caplog, change, message):
    run.detector.predict(TABLE.with_columns(change))
    assert message in caplog.text if message else not caplog.text


def write_classes(folder, table):
    folder.mkdir()
    for (name,), rows in table.group_by("label"):
        rows.drop("label").write_csv(folder / f"{name}.csv")
    return folder


def test_a_file_for_each_class(run, tmp_path):
    sites = [write_classes(tmp_path / name, rows) for name, rows in (("cam", TABLE[:500]), ("bell", TABLE[500:]))]
    files, expected = sorted(sites[0].iterdir()), dict(TABLE["label"].value_counts().rows())
    for data in (sites, files, tmp_path):
        with pytest.raises(FedidsError, match=r"'benign', 'flood', 'scan'. Add --label-from-names"):
            partition(data)
    with pytest.raises(FedidsError, match="--label-from-names"):
        partition(sites, schema=run.path / "schema.json")
    assert partition(sites, label="none").schema.label is None
    by_site, pooled = (partition(data, {"data.test": 0}, label_from_names=True) for data in (sites, tmp_path))
    assert (list(by_site.sites), labels(by_site), labels(pooled)) == (["cam", "bell"], expected, expected)
    by_class = partition(files, {"data.sites": 2}, label_from_names=True, test=sites[1])
    assert (len(by_class.sites), by_class.test.collect()["label"].count()) == (2, 400)
    assert run.detector.evaluate(tmp_path, label_from_names=True) == run.detector.evaluate(TABLE)
    with pytest.raises(FedidsError, match="a frame is none"):
        partition(TABLE, label_from_names=True)


@pytest.mark.parametrize("recipe", ["default", "trees"])
@pytest.mark.parametrize("shape", ["names", "flags", "no column"])
def test_benign_rows_alone_are_scored_on_a_labelled_test(tmp_path, shape, recipe):
    normal, test = traffic_table(3000, seed=1).filter(~IS_ATTACK), TABLE
    if shape == "flags":
        normal, test = (table.with_columns(IS_ATTACK.cast(int)) for table in (normal, test))
    data = normal.drop("label") if shape == "no column" else normal
    metrics = quick_train(data, tmp_path, test=test, recipe=recipe).metrics
    assert metrics["classes"]["attack"]["rows"] == TABLE.filter(IS_ATTACK).height
    assert metrics["binary"]["recall"] > 0.95 > 0.03 > metrics["binary"]["false_alarm_rate"]


def test_aliases_join_files_that_name_a_column_differently(run, tmp_path):
    schema = json.loads((run.path / "schema.json").read_text())
    schema["columns"][0]["aliases"] = ["Total Octets"]
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    renamed = TABLE.rename({"bytes": "total_octets"})
    detector = quick_train(renamed, tmp_path / "run", schema=tmp_path / "schema.json").detector
    assert detector.predict(renamed).equals(detector.predict(TABLE))
    assert detector.predict(renamed).equals(run.detector.predict(TABLE))


def test_to_drop_a_column_is_to_train_without_it(run, tmp_path):
    dropped = quick_train(TABLE.with_columns(f1=pl.col("jitter") ** 2, f2=1.5), tmp_path, drop="f?")
    assert model_bytes(dropped) == model_bytes(run)
    assert dropped.metrics["left_out_columns"] == dict.fromkeys(["f1", "f2"], "named by --drop")
    assert features(partition(TABLE, schema=run.path / "schema.json", drop=["Jitter", "proto"]).schema) == FEATURES[:2]
    for drop, message in (("jiter", "Did you mean 'jitter'"), ("*", "no column to learn from")):
        with pytest.raises(FedidsError, match=message):
            partition(TABLE, drop=drop)


def test_areas_and_probabilities(run):
    noisy = TABLE.with_columns(pl.when(pl.row_index() % 5 > 0).then("label").otherwise(pl.col("label").reverse()))
    verdicts, truth = run.detector.predict(noisy, probabilities=True), noisy["label"] != "benign"
    binary = run.detector.evaluate(noisy)["binary"]
    assert binary["roc_auc"] == pytest.approx(roc_auc_score(truth, verdicts["score"]), abs=1e-4)
    assert binary["pr_auc"] == pytest.approx(average_precision_score(truth, verdicts["score"]), abs=1e-4)
    classes = np.array(run.detector.schema.classes)
    probabilities = verdicts.select(f"probability_{name}" for name in classes).to_numpy()
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (classes[probabilities.argmax(axis=1)] == TABLE["label"].to_numpy()).mean() > 0.99


def test_the_sites_scores_add_up_to_the_fleets(tmp_path):
    wrong = TABLE[600:].with_columns(pl.col("label").reverse())
    metrics = quick_train({"right": TABLE[:600], "wrong": wrong}, tmp_path).metrics
    right, wrong = (site["scores"] for site in metrics["sites"].values())
    assert right["accuracy"] > wrong["accuracy"]
    assert sum(site["rows"] * site["accuracy"] for site in (right, wrong)) == pytest.approx(
        np.trace(metrics["confusion"])
    )


@pytest.mark.parametrize(("how", "expected"), [("time", 0), ("time:tick", 1), ("last", 2)])
def test_a_test_split_by_time(how, expected):
    random = np.random.default_rng(0)
    table = TABLE.with_columns(
        when=pl.Series(random.permutation(900) * 10**9).cast(pl.Datetime).cast(pl.String), tick=random.random(900)
    )
    latest = [table.top_k(180, by="when"), table.top_k(180, by="tick"), table.tail(180)][expected]
    found = partition(table, {"data.test_split": how}).test.collect()
    assert sorted(found["jitter"]) == sorted(latest["jitter"])


def test_a_test_split_by_site():
    sites = {name: TABLE[300 * place :][:300] for place, name in enumerate("abc")}
    joined = pl.concat(rows.with_columns(site=pl.lit(name)) for name, rows in sites.items())
    for data, settings in ((sites, {}), (joined, {"data.split": "by:site"})):
        found = partition(data, settings | {"data.test_split": "site:b"})
        assert (list(found.sites), sum(labels(found).values())) == (["a", "c"], 600)
        assert found.test.collect().equals(sites["b"])
    drawn = {frozenset(partition(sites, {"data.test_split": "site", "seed": seed}).sites) for seed in range(4)}
    assert len(drawn) > 1 and {len(names) for names in drawn} == {2}


@pytest.mark.parametrize(
    ("how", "options", "message"),
    [
        ("time", {}, "'day' does not give each row a number, or a time such as"),
        ("site", {}, "needs real sites"),
        ("last", {"test": TABLE}, "not both"),
    ],
)
def test_a_test_split_that_cannot_be_made_is_refused(how, options, message):
    with pytest.raises(FedidsError, match=message):
        partition(TABLE.with_columns(day=pl.lit("01/02/2024")), {"data.test_split": how}, **options)


def test_the_audit_names_a_column_that_gives_one_class_away(tmp_path):
    table = TABLE.select("jitter", "label", mark=pl.when(label="scan").then(pl.lit("M")).otherwise(pl.lit("e")))
    audit = quick_train(table, tmp_path).metrics["audit"]
    assert audit["telling_classes"] == {"scan": {"mark": 1.0}}
    assert audit["telling_columns"]["mark"] < 0.9


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("failing", "message"),
    [
        ("os.fsync", r"checkpoint.safetensors: No space left.*--resume"),
        ("fedids.privacy.journal.Journal.record", r"No space left.*--resume"),
    ],
)
def test_a_full_disk_stops_the_run_with_the_way_on(run, tmp_path, monkeypatch, failing, message):
    def fill_up(step, done, total):
        if done == 2:
            monkeypatch.setattr(failing, no_space)

    with pytest.raises(FedidsError, match=message):
        quick_train(TABLE, tmp_path, progress=fill_up)
    monkeypatch.undo()
    assert model_bytes(quick_train(TABLE, tmp_path, resume=True)) == model_bytes(run)


def test_a_full_disk_in_a_worker_reaches_the_run():
    def handle(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with LocalFleet({"here": bytes, "there": handle}, workers=2) as fleet, pytest.raises(OSError, match="No space"):
        fleet.call({"here": b"", "there": b""}, 60)


def test_the_api_prints_nothing_and_advises_the_smallest_extra(tmp_path):
    (tmp_path / "t.csv").write_bytes("a,b\n1,é\n".encode("cp1252"))
    script = (
        "import sys, fedids; fedids.read('t.csv'); sys.modules['cryptography'] = None; fedids.train('t.csv', 'run')"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "Windows-1252" not in done.stdout + done.stderr
    assert done.stderr.endswith("pip install '.[mlp]'.\n")
