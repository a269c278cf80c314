import polars as pl
import pytest

from fedids.tables.labels import flow_label, is_benign_class, is_benign_label, obvious_benign, to_classes
from fedids.tables.schema import Schema

SCHEMA = Schema(columns=(), label="label", classes=("idle", "DoS"), benign=("idle",))


@pytest.mark.parametrize("word", ["BENIGN", "normal.", "Legitimate", "clean", "non-attack", "None"])
def test_a_word_for_benign_is_one_in_training_in_evaluation_and_in_logs(word):
    assert obvious_benign([word, "DoS"], "label") == [word]
    assert is_benign_class(word, SCHEMA)
    assert to_classes(pl.Series("label", [word]), SCHEMA.binary()).item() == "benign"
    assert flow_label(word) == "benign"


def test_a_class_that_training_took_for_an_attack_stays_one():
    schema = SCHEMA.model_copy(update={"classes": ("idle", "none")})
    assert not is_benign_class("none", schema)
    assert to_classes(pl.Series("label", ["None"]), schema).item() == "none"


def test_a_flag_means_what_its_column_says():
    assert [is_benign_label("0", column) for column in ("label", "is_normal", None)] == [True, False, False]
    assert obvious_benign(["0", "1"], "is_normal") == ["1"]
    assert obvious_benign(["0", "benign", "DoS"], "label") == []


def test_the_labels_of_logs():
    labels = {"0.0": "benign", "No": "benign", "false": "benign", "1.0": "attack", "Yes": "attack", "C&C": "C&C"}
    labels |= dict.fromkeys(["-", "N/A", "Background", "unknown"])
    assert {label: flow_label(label) for label in labels} == labels
