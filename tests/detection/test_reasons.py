from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from fedids.detection.decision import Rule
from fedids.detection.novelty import Baseline, measure_moments
from fedids.detection.reasons import give_reasons
from fedids.features.encoder import FeatureSettings
from fedids.features.profile import Profile
from fedids.features.rows import Rows
from fedids.tables.schema import Column, Schema

BYTES, RATE, MODE = Column(name="bytes"), Column(name="rate"), Column(name="mode", kind="category", values=("a", "b"))
BENIGN = pl.DataFrame({"bytes": [990.0, 1010.0] * 50, "rate": [0.24, 0.24, 0.26, 0.26] * 25, "mode": ["b"] * 100})
ROWS = pl.DataFrame(
    {"bytes": [1000.0, 12345678901.0, 1000.0, 1000.0], "rate": [0.25, 0.25, 2 / 3, 0.25], "mode": ["b", "b", "b", None]}
)
REASONS = {
    "bytes": "bytes 12345678901 (usual 1000)",
    "rate": "rate 0.666667 (usual 0.25)",
    "mode": "mode missing (usual b)",
}


@pytest.mark.parametrize("columns", [(BYTES, RATE, MODE), (MODE, RATE, BYTES), (RATE,), (MODE,)])
def test_a_flagged_row_names_its_odd_column_in_the_users_units(columns):
    schema = Schema(columns=columns)
    profile, benign = Profile(schema, FeatureSettings()), Rows.from_frame(BENIGN, schema)
    encoder = profile.encoder(profile.measure(benign))
    baseline = Baseline.fit(measure_moments(encoder.encode(benign), schema), schema)
    rule = Rule(encoder, np.float32([9, 0]), 0.01, baseline, distance_threshold=3)
    features = encoder.encode(Rows.from_frame(ROWS, schema))

    reasons, main = give_reasons(rule, ROWS, features, rule.decide(features, np.zeros((4, 2), np.float32)))
    names = [column.name for column in columns]
    assert reasons.to_list() == [None, *(text if name in names else None for name, text in REASONS.items())]
    assert main.to_list() == [None, *(name if name in names else None for name in REASONS)]


def test_a_usual_value_is_never_a_reason_even_where_it_counts_most():
    schema = Schema(columns=(BYTES, RATE, MODE))
    benign = pl.DataFrame({"bytes": [0.0] * 999 + [0.5], "rate": [0.0] * 999 + [0.5], "mode": ["b"] * 999 + ["a"]})
    profile, rows = Profile(schema, FeatureSettings()), Rows.from_frame(benign, schema)
    encoder = replace(profile.encoder(profile.measure(rows)), scale=np.ones(5, np.float32))
    baseline = Baseline.fit(measure_moments(encoder.encode(rows), schema), schema)
    rule = Rule(encoder, np.float32([0, 9]), 0.01, baseline)
    odd = pl.DataFrame({"bytes": [0.5, 0.0, 0.0, None], "rate": [0.0] * 4, "mode": ["b", "a", "b", "b"]})
    features = encoder.encode(Rows.from_frame(odd, schema))

    reasons, main = give_reasons(rule, odd, features, rule.decide(features, np.zeros((4, 2), np.float32)))
    assert reasons.to_list() == [
        "bytes 0.5 (usual 0)",
        "mode a (usual b)",
        "no column differs from its usual value",
        "bytes missing (usual 0)",
    ]
    assert main.to_list() == ["bytes", "mode", None, "bytes"]
