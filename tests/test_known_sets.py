import pytest

import fedids

BRIEF = {"rounds": 6, "privacy": "none", "workers": 1}


def test_nsl_kdd_is_scored_on_its_own_test_file(real_data, tmp_path):
    metrics = fedids.train("nsl-kdd", tmp_path, **BRIEF).metrics
    assert [scores["rows"] for scores in metrics["classes"].values()] == [9711, 7458, 2421, 2754, 200]
    assert metrics["accuracy"] > 0.72


def test_rt_iot2022_trains_by_name_and_evaluates_by_file(real_data, tmp_path):
    run = fedids.train("rt-iot2022", tmp_path, **BRIEF)
    metrics = run.detector.evaluate(real_data / "rt-iot2022/RT_IOT2022.csv.gz")
    assert (metrics["rows"], len(metrics["classes"])) == (123_117, 12)
    assert metrics["accuracy"] > 0.95  # calling every row a SYN flood gives 0.77
    assert metrics["binary"]["false_alarm_rate"] < 0.015


@pytest.mark.parametrize(
    ("file", "label", "left_out"),
    [
        ("x-iiotid/X-IIoTID-sample.csv.gz", None, {"class1", "class2", "Date", "Scr_IP", "Scr_port"}),
        ("x-iiotid/X-IIoTID-sample.csv.gz", "class1", {"class2", "class3"}),
        ("tables/ros-turtlebot-mitm.csv.gz", None, {"Flow ID", "Src IP", "Src Port", "Timestamp"}),
        ("tables/nf-bot-iot-v2-sample.csv.gz", "Attack", {"Label", "IPV4_SRC_ADDR", "L4_SRC_PORT"}),
    ],
)
def test_public_tables_train_without_their_leaking_columns(real_data, tmp_path, file, label, left_out):
    metrics = fedids.train(real_data / file, tmp_path, label=label, sites=2, **BRIEF).metrics
    assert left_out <= set(metrics["left_out_columns"])
    assert metrics["curves"]["training"]["loss"][-1] < metrics["curves"]["training"]["loss"][0]


def test_a_table_of_one_class_is_refused(real_data, tmp_path):
    with pytest.raises(fedids.FedidsError, match="single class, 'BENIGN'"):
        fedids.train(real_data / "tables/cicids2017-head.csv.gz", tmp_path)
