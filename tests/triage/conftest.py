import logging

import pytest
from incidents_of_plant import Site


@pytest.fixture
def site(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    return Site.make(tmp_path)
