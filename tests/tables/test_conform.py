from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest

from fedids.errors import FedidsError
from fedids.tables.conform import conform
from fedids.tables.labels import is_benign_name
from fedids.tables.schema import Column, Schema

SCHEMA = Schema(
    columns=(Column(name="Flow Bytes"), Column(name="proto", kind="category", values=("tcp",))),
    label="Label",
    classes=("Normal", "DoS", "1"),
    benign=("Normal",),
    aliases={"smurf": "DoS"},
)


def conformed(name, cells, schema=SCHEMA):
    frame = pl.DataFrame({"Flow Bytes": [0] * len(cells), "proto": ["tcp"] * len(cells), name: cells})
    return conform(frame, schema, "frame")[name]


def test_columns_match_in_any_order_case_and_spacing():
    frame = pl.DataFrame({"extra": [1], " PROTO": [" TCP "], "label": ["dos"], "flow_bytes": [3]})
    assert conform(frame, SCHEMA, "").to_dicts() == [{"Flow Bytes": 3.0, "proto": "tcp", "Label": "DoS"}]
    assert conform(frame.drop("label"), SCHEMA, "").columns == ["Flow Bytes", "proto"]
    assert conform(frame.clear(), SCHEMA, "").dtypes == [pl.Float64, pl.String, pl.String]


def test_absent_columns_are_named():
    with pytest.raises(FedidsError, match="mine lacks 1 of the 2 feature columns: 'Flow Bytes'"):
        conform(pl.DataFrame({"proto": ["tcp"]}), SCHEMA, "mine")


@pytest.mark.parametrize(
    "cells",
    [
        [1, None],
        [True, None],
        [1.0, float("inf")],
        [1.0, float("nan")],
        [" 1 ", "excel"],
        ["true", "-"],
        [Decimal(1), None],
        [timedelta(seconds=1), None],
        pl.Series(["1", "?"], dtype=pl.Categorical),
    ],
)
def test_numbers_of_any_type(cells):
    numbers = conformed("Flow Bytes", cells)
    assert (numbers.dtype, numbers.to_list()) == (pl.Float64, [1.0, None])


def test_huge_numbers_are_kept():
    assert conformed("Flow Bytes", [1e308, 1e308]).to_list() == [1e308, 1e308]


@pytest.mark.parametrize("cells", [[1, None], [1.0, float("nan")], [True, None], ["1.0", "-"], ["TRUE", ""]])
def test_a_category_or_label_is_the_same_whatever_its_type(cells):
    assert conformed("proto", cells).to_list() == conformed("Label", cells).to_list() == ["1", None]


def test_columns_of_nothing():
    for name in "Flow Bytes", "proto", "Label":
        assert conformed(name, [None, None]).to_list() == [None, None]


def test_labels_become_classes():
    labels = ["NORMAL ", "Smurf.", "Worm", None, "Benign"]
    assert conformed("Label", labels).to_list() == ["Normal", "DoS", "Worm", None, "Benign"]
    assert conformed("Label", labels, SCHEMA.binary()).to_list() == ["benign", "attack", "attack", None, "benign"]
    assert conformed("Label", ["legitimate"], SCHEMA.binary()).to_list() == ["benign"]


def test_benign_names():
    assert all(map(is_benign_name, ["BENIGN", "normal.", "Benign Traffic", "non-malicious"]))
    assert not any(map(is_benign_name, ["abnormal", "not normal", "attack", "0", ""]))


@pytest.mark.parametrize(
    ("label", "flags"), [("Label", [0, 1]), ("Label", ["No", "Yes"]), ("is_normal", [True, False])]
)
def test_flags_mean_benign_and_attack_to_a_model_of_those_two(label, flags):
    unlabelled = Schema(columns=SCHEMA.columns, label=label)
    assert conformed(label, flags, unlabelled)[0] == "benign"
    assert conformed(label, flags, unlabelled.binary()).to_list() == ["benign", "attack"]


def test_0_stays_an_attack_where_training_called_another_number_benign():
    schema = Schema(columns=SCHEMA.columns, label="Label", classes=("1", "0"), benign=("1",)).binary()
    assert conformed("Label", [0, 1], schema).to_list() == ["attack", "benign"]
