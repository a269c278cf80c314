"""The planted-row audit, on runs under differential privacy."""

from dataclasses import replace

import numpy as np
import pytest
from privacy.audit import found, record
from privacy.test_planted_rows import RUNS

from fedids.privacy import noise
from fedids.training.checkpoint import Checkpoint
from fedids.training.steps.noisy_novelty import Centre


def audit(name, folder):
    """The audit knows sums of products about zero, so it is given each site's and the fleet's in that form."""
    sites, planted, options = RUNS[name]
    recipe = {} if options else {"recipe": "trees", "rounds": 3}
    recording = record(sites, folder, epsilon=8, **recipe, **options)
    centre = Checkpoint.load(folder / "checkpoint.safetensors").state[Centre]
    unit, upper = centre.centre_radius / 1024, np.triu_indices(len(centre.centre_mean))

    def moments(steps):
        rows, mean = steps["centre"][0]["rows"].clip(min=1), centre.centre_mean
        products = steps["baseline"][0]["products"] * unit**2 + rows * np.outer(mean, mean)[upper]
        return {"baseline": [{"benign_rows": rows, "benign_sums": rows * mean, "benign_products": products}]}

    return found(replace(recording, totals={party: moments(own) for party, own in recording.totals.items()}), planted)


@pytest.mark.parametrize("name", ["labelled table", "unlabelled table"])
def test_no_planted_row_is_found(tmp_path, name):
    assert audit(name, tmp_path) == set()


@pytest.mark.parametrize("name", ["labelled flows", "unlabelled flows"])
def test_no_planted_flow_is_found_run_after_run(tmp_path, name):
    """Only four of its numbers are compared, which one of thousands of noisy guesses now and then matches by chance."""
    hits = audit(name, tmp_path / "first")
    for turn in range(6):
        hits = hits and hits & audit(name, tmp_path / str(turn))
    assert hits == set()


def test_rows_are_found_once_the_noise_is_switched_off(tmp_path, monkeypatch):
    noise.rho_of(8.0, noise.DELTA)  # remembered, since it needs the real mechanism
    monkeypatch.setattr(noise, "gaussian", lambda scale: list)
    assert audit("unlabelled table", tmp_path)
