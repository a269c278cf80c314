import hashlib

import polars as pl
import pytest
from wire import flow_table

from fedids import FedidsError
from fedids.features.sets import FLOW_FEATURES, feature_set
from fedids.features.windows import Windows


def version(number):
    return feature_set(FLOW_FEATURES.schema.model_copy(update={"version": number}))


@pytest.mark.parametrize(("number", "digest"), [(1, "d01d6f19723dfc23"), (2, "f69a7a00697917e6")])
def test_a_released_version_names_every_port_as_it_always_did(number, digest):
    every_port = flow_table({}).drop("dst_port").join(pl.select(dst_port=pl.int_range(2**16)), how="cross")
    services = version(number).add(every_port, Windows())["service"]
    assert hashlib.sha256(" ".join(services).encode()).hexdigest()[:16] == digest


@pytest.mark.parametrize(("number", "digest"), [(1, "3ec91a1a85ece109"), (2, "bfd474411d32cf79")])
def test_a_released_version_keeps_its_columns_and_their_values(number, digest):
    columns = " ".join(" ".join((column.name, *column.values)) for column in version(number).schema.columns)
    assert hashlib.sha256(columns.encode()).hexdigest()[:16] == digest


def test_features_of_a_later_fedids_are_refused():
    with pytest.raises(FedidsError, match="Upgrade"):
        version(99)
