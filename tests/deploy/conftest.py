import shutil
from contextlib import ExitStack
from functools import partial

import pytest
from deploy.bench import SITES, Bench
from deploy.cluster import Cluster, write_tables

from fedids.deploy import authority


@pytest.fixture
def make_cluster(tmp_path):
    """Kits, a small table for each site, and their schema.json. Nothing is started yet."""
    with ExitStack() as stack:

        def make(sites="abc", **options):
            write_tables(tmp_path, sites)
            return stack.enter_context(Cluster(tmp_path, sites, **options))

        yield make


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(authority, "issue_keys", partial(authority.issue_keys, paillier_bits=512))
        authority.create(folder / "kits", "127.0.0.1", 8002, list(SITES), 30)
    write_tables(folder, SITES)
    return folder


@pytest.fixture
def bench(blank, tmp_path):
    return Bench(shutil.copytree(blank, tmp_path / "fleet"))
