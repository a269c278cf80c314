"""Distinctive rows are planted at one site, and must not be found in anything that a default run gives out."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from privacy.audit import found, lone_values, record

import fedids
from fedids.federation.step import State
from fedids.training.checkpoint import Checkpoint
from fedids.training.loop import schedule_of
from fedids.training.plan import Setup

NUMBERS = [f"size_{number}" for number in range(16)]
LOGS = Path(__file__).parents[1] / "stored/inputs"


def table(rows, seed, shift=0.0, **columns):
    """Web and name traffic, of which a part is attacks. No row has a shell, and only names go by UDP."""
    random = np.random.default_rng(seed)
    label = random.choice(["benign", "scan", "flood"], rows, p=[0.8, 0.15, 0.05])
    service = random.choice(["http", "dns"], rows)
    logs = random.normal(6, 0.5, (rows, len(NUMBERS))) + shift
    logs[:, 0] += 2 * (label == "scan") - 2 * (label == "flood")
    others = {"shells": 0.0, "service": service, "proto": np.where(service == "dns", "udp", "tcp"), "label": label}
    frame = pl.DataFrame({**dict(zip(NUMBERS, np.exp(logs).round(1).T, strict=True)), **others})
    return frame.with_columns(**{name: pl.lit(value) for name, value in columns.items()})


PLANTED = {
    "rare category": table(1, 11, service="dnp3", proto="tcp", label="benign"),
    "rare combination": table(1, 12, service="http", proto="udp", label="benign"),
    "rare number": table(1, 13, shells=3.0, label="benign"),
    "outlier": table(1, 14, shift=np.resize([1.5, -1.5, -1.2], 16), label="benign"),
    "rare class": table(1, 15, label="worm"),
    "tiny site": table(1, 16, label="benign"),
}
PLANT = table(1000, 0)
TABLES = {
    # At this place, none of them is held out of training.
    "plant": pl.concat([PLANT[:75], *(row for name, row in PLANTED.items() if name != "tiny site"), PLANT[75:]]),
    "mill": table(1000, 1),
    "dock": table(1000, 2),
    "hut": PLANTED["tiny site"],
}


def flows():
    """Three sites' flows, with three more at the first, and the features that those three have."""
    sites = {name: fedids.read(LOGS / f"{name}.conn.log.gz") for name in ("assembly", "warehouse", "waterworks")}
    own = sites["assembly"].with_columns(label=pl.lit("benign"))
    model = own.filter(protocol="tcp").filter(pl.col("duration_s") < 20, pl.col("dst_packets") > 1)[100]
    kinds = {
        "rare service": (20000, 3.0, "benign", (37, 61, 4321, 98765)),
        "long connection": (2404, 1500.0, "benign", (2300, 4400, 270_000, 1_150_000)),
        "one attack": (23, 5.0, "attack", (150, 7, 60_000, 900)),
    }
    rows, planted = [], {}
    for name, (port, duration_s, label, volumes) in kinds.items():
        sizes = dict(zip(("src_packets", "dst_packets", "src_ip_bytes", "dst_ip_bytes"), volumes, strict=True))
        changes = {"dst_port": port, "duration_s": duration_s, "label": label, **sizes}
        rows.append(model.with_columns(pl.lit(value, own.schema[key]).alias(key) for key, value in changes.items()))
        minutes = max(duration_s / 60, 1)
        planted[name] = pl.DataFrame(
            {f"{key.replace('ip_', '')}_per_minute": size / minutes for key, size in sizes.items()}
        )
    return sites | {"assembly": pl.concat([own, *rows]).sort("start", maintain_order=True)}, planted


FLOWS, PLANTED_FLOWS = flows()
RUNS = {
    "labelled table": (TABLES, PLANTED, {}),
    "unlabelled table": (TABLES, PLANTED, {"label": "none"}),
    "labelled flows": (FLOWS, PLANTED_FLOWS, {}),
    "unlabelled flows": (FLOWS, PLANTED_FLOWS, {"label": "none"}),
}


@pytest.fixture(scope="module")
def default_runs(tmp_path_factory):
    return {
        name: record(sites, tmp_path_factory.mktemp("run"), **options) for name, (sites, _, options) in RUNS.items()
    }


@pytest.mark.parametrize("name", RUNS)
def test_no_planted_row_is_found(default_runs, name):
    assert found(default_runs[name], RUNS[name][1]) == set()


def test_no_count_in_a_histogram_of_values_is_under_the_floor(default_runs):
    assert "histograms" not in default_runs["labelled flows"].totals["fleet"]["profile"][0]
    for steps in default_runs["labelled table"].totals.values():
        for arrays in steps.get("profile", ()):
            assert arrays["histograms"][arrays["histograms"] > 0].min() >= 10


def test_histograms_and_knots_show_a_rare_value_only_when_there_is_no_floor(default_runs, tmp_path):
    assert lone_values(default_runs["labelled table"], PLANTED) == set()
    hits = lone_values(record(TABLES, tmp_path, settings={"min_rows": 1, "rounds": 1}), PLANTED)
    assert {(row, where) for row, _, where in hits} >= {("rare number", "histogram"), ("outlier", "knots")}


def test_no_rare_class_is_found_where_a_recipe_sums_each_class(tmp_path):
    recording = record(TABLES, tmp_path, settings={"rounds": 1, "features.min_correlation": 1e-9})
    assert found(recording, PLANTED) == set()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "labelled table",
            {
                "covariance_totals": ["rare category", "rare combination", "rare number"],
                "model_file": ["rare category"],
                "profile_means": ["tiny site", "rare class"],
            },
        ),
        ("unlabelled table", {"group_means": ["outlier"], "sent_to_sites": ["outlier"]}),
        (
            "labelled flows",
            {"covariance_totals": ["rare service", "long connection"], "profile_less_baseline": ["one attack"]},
        ),
    ],
)
def test_the_audit_finds_the_rows_when_there_is_no_floor(tmp_path, name, expected):
    sites, planted, options = RUNS[name]
    settings = {"min_rows": 1, "rounds": 2, "features.min_correlation": 1e-9 * (name == "labelled table")}
    hits = found(record(sites, tmp_path, settings=settings, **options), planted)
    assert hits >= {(row, method) for method, rows in expected.items() for row in rows}


@pytest.fixture
def labelled(default_runs):
    return default_runs["labelled table"]


def class_rows(recording, party):
    return recording.totals[party]["profile"][0]["class_rows"]


def test_a_round_without_a_site_does_not_give_its_class_counts(labelled):
    """Its share and tallies are then known. They must be the same for many counts, and not for the true ones alone."""
    checkpoint = Checkpoint.load(labelled.run.path / "checkpoint.safetensors")
    schedule, data = schedule_of(Setup(checkpoint.history.plan)), labelled.data["mill"]
    classes, answers = labelled.rule.encoder.schema.classes, set()
    for moved in range(12):
        labels = data.training.labels.copy()
        labels[np.flatnonzero(labels == classes.index("benign"))[:moved]] = classes.index("scan")
        other = replace(data, training=replace(data.training, labels=labels))
        arrays = schedule.contribute(1, State(checkpoint.state.arrays), "mill", other)
        answers.add((arrays["share"].item(), *arrays["tallies"][:, 0]))
    assert len(answers) <= 2


def test_a_baseline_without_a_site_does_not_give_its_benign_count(labelled):
    benign = labelled.rule.encoder.schema.is_benign
    others = sum(labelled.totals[name]["baseline"][0]["benign_rows"].item() for name in ("plant", "dock"))
    assert class_rows(labelled, "fleet")[benign].sum() - others > class_rows(labelled, "mill")[benign].sum() + 1


def test_neither_the_model_nor_any_task_holds_the_class_counts(labelled):
    counts = class_rows(labelled, "fleet")
    assert not np.isclose(np.exp(4 * labelled.rule.offsets.astype(float)), counts, rtol=0, atol=0.4).any()
    assert not any(np.isin(counts[counts > 1], array).any() for arrays in labelled.sent for array in arrays.values())


@pytest.mark.parametrize("name", RUNS)
def test_sites_are_sent_no_tallies_and_no_counts_of_the_fleets_rows(default_runs, name):
    sent = {name for arrays in default_runs[name].sent for name, array in arrays.items() if array.size}
    assert "center" in sent
    assert not sent & {
        "curves",
        "velocity",
        "quantiles",
        "present",
        "site_rows",
        "left_out_rows",
        "held_novel",
        "held_confusion",
    }


def test_a_tiny_site_sends_nothing_but_counts_of_verdicts(labelled):
    assert set(labelled.totals.get("hut", {})) <= {"calibrate", "score"}
