import logging

import pytest
from deploy.bench import SITES
from deploy.job.runtime import Runtime


@pytest.fixture
def runtime(bench, monkeypatch):
    log = logging.getLogger("fedids")
    for name in ("propagate", "level"):  # an executor changes them for the rest of its process
        monkeypatch.setattr(log, name, getattr(log, name))
    yield Runtime(bench.folder, SITES)
    monkeypatch.undo()
    log.setLevel(log.level)  # the loggers below it remember the level
