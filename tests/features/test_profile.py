import numpy as np
import polars as pl
import pytest
from samples import traffic_table

from fedids.features.encoder import FeatureSettings
from fedids.features.profile import Profile
from fedids.features.rows import Rows
from fedids.tables.conform import conform
from fedids.tables.infer import infer_schema

TABLE = traffic_table().with_columns(jitter=pl.when(pl.col("jitter") < 1).then("jitter"))
SCHEMA, _ = infer_schema(TABLE, "label", (), "table")


def rows_of(table):
    return Rows.from_frame(conform(table, SCHEMA, "table"), SCHEMA)


def fitted(parts, **settings):
    profile = Profile(SCHEMA, FeatureSettings(**settings))
    sums = [profile.measure(rows_of(part)) for part in parts]
    return profile.encoder({name: sum(part[name] for part in sums) for name in profile.layout()})


@pytest.mark.parametrize("settings", [{}, {"scaling": "min-max"}, {"min_correlation": 0.2}])
def test_the_federated_profile_equals_the_pooled_one(settings):
    federated, pooled = fitted(TABLE.partition_by("label"), **settings), fitted([TABLE], **settings)
    np.testing.assert_allclose(federated.center, pooled.center, rtol=1e-6)
    np.testing.assert_allclose(federated.scale, pooled.scale, rtol=1e-6)


def test_numbers_are_standardised_logs_and_a_missing_one_is_the_mean():
    numbers = TABLE.select("bytes", "packets", "jitter").to_numpy()
    logs = np.sign(numbers) * np.log1p(np.abs(numbers))
    expected = np.nan_to_num((logs - np.nanmean(logs, axis=0)) / np.nanstd(logs, axis=0))
    np.testing.assert_allclose(fitted([TABLE]).encode(rows_of(TABLE))[:, :3], expected, atol=1e-4)


def test_min_max_is_right_to_within_a_fifth():
    features = fitted([TABLE], scaling="min-max").encode(rows_of(TABLE))[:, :3]
    np.testing.assert_allclose(features.max(axis=0), 1, atol=0.2)
    np.testing.assert_allclose(features.min(axis=0), 0, atol=0.2)


def test_the_correlation_filter_drops_what_says_nothing_of_any_class():
    assert (fitted([TABLE], min_correlation=0.2).scale > 0).tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize("scaling", ["log-standard", "min-max"])
def test_huge_numbers_and_unseen_categories_stay_in_range(scaling):
    odd = TABLE.head(1).with_columns(bytes=1e300, packets=-1e300, proto=pl.lit("sctp"))
    features = fitted([TABLE], scaling=scaling).encode(rows_of(odd))[0]
    assert features[:2].tolist() == [8, -8]
    assert features[3:].tolist() == [0, 0, 1]
