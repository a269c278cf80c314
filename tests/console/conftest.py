import shutil

import pytest
import watched

from fedids.console.access import Access
from fedids.console.app import create_app
from fedids.console.sites import open_sites


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    return watched.make(tmp_path_factory.mktemp("kit")).parent


@pytest.fixture
def site(original, tmp_path):
    return shutil.copytree(original, tmp_path / "kit") / "site.db"


@pytest.fixture
def client_of():
    """A test client that is signed in, with the pages under /home/."""

    def client_of(*sites):
        access = Access(home="/home/")
        client = create_app(open_sites(sites), access).test_client()
        client.environ_base["HTTP_ORIGIN"] = "http://localhost"
        assert client.get(f"/?token={access.token}").status_code == 303
        return client

    return client_of
