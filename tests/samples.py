"""Small tables for tests."""

import json

import numpy as np
import polars as pl
import pytest

import fedids

QUICK = {"rounds": 4, "training.steps": 10, "training.batch": 32, "network.hidden": [16]}


def traffic_table(rows=600, seed=0):
    """Three classes that are easy to tell apart, with an address that is no feature."""
    random = np.random.default_rng(seed)
    kind = random.choice(3, rows, p=[0.6, 0.25, 0.15])
    return pl.DataFrame(
        {
            "src_ip": [f"192.0.2.{host}" for host in random.integers(1, 200, rows)],
            "bytes": np.round(random.lognormal(np.array([6, 2, 10])[kind], 0.4), 2),
            "packets": random.poisson(np.array([10, 2, 300])[kind]).astype(float),
            "jitter": np.round(random.normal(0, 1, rows), 3),
            "proto": np.where(random.random(rows) < 0.3, "udp", "tcp"),
            "label": np.array(["benign", "scan", "flood"])[kind],
        }
    )


def quick_train(data, out, settings=None, **options):
    """A run of a few small rounds, in this process."""
    options = {"workers": 1, **options}
    if isinstance(data, pl.DataFrame) and "split" not in options:
        options.setdefault("sites", 3)
    return fedids.train(data, out, settings=QUICK | (settings or {}), **options)


def model_bytes(run):
    return (run.path / "model.onnx").read_bytes()


def assert_ends_alike(run):
    """A stored run ends as it did when it was made, but for 2% of verdicts: its steps have been mended since."""
    then = json.loads((run.path / "finished.json").read_text())
    confusion, unlabelled = np.array(then["confusion"]), then["unlabelled"]
    assert np.sum(run.metrics["confusion"], axis=1).tolist() == confusion.sum(axis=1).tolist()
    assert np.abs(run.metrics["confusion"] - confusion).sum() / 2 <= 0.02 * confusion.sum()
    assert run.metrics["unlabelled"] == pytest.approx(unlabelled, abs=0.02 * unlabelled["rows"])
