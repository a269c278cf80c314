from contextlib import ExitStack

import pytest
from deploy.cluster import Cluster
from samples import traffic_table

from fedids.tables.infer import infer_schema


@pytest.fixture
def make_cluster(tmp_path):
    """Kits, a small table for each site, and their schema.json. Nothing is started yet."""
    with ExitStack() as stack:

        def make(sites="abc", **options):
            for seed, name in enumerate(sites):
                traffic_table(300, seed).write_csv(tmp_path / f"{name}.csv")
            schema, _ = infer_schema(traffic_table(), "label", [], "the sample")
            (tmp_path / "schema.json").write_text(schema.model_dump_json())
            return stack.enter_context(Cluster(tmp_path, sites, **options))

        yield make
