"""The site files of a run, and the behaviours that its sites share."""

import gzip
import hashlib
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from industrial import modbus, segment
from samples import model_bytes, quick_train, traffic_table
from wire import flow_table, pcap

import fedids
from fedids import FedidsError
from fedids.features.sets import FLOW_FEATURES
from fedids.site import file
from fedids.training.checkpoint import Checkpoint
from fedids.training.site_files import file_names
from fedids.training.steps.behaviours import BehavioursStep

FEDIDS = [sys.executable, "-c", "from fedids.cli.main import main; main()"]
LOG = Path(__file__).parents[1] / "stored/inputs/assembly.conn.log.gz"


def flows(*ports, start=0, count=300):
    """A client that takes the ports in turn."""
    usual = {
        "protocol": "tcp",
        "src_ip": "192.0.2.10",
        "dst_ip": "192.0.2.20",
        "src_flags": "SAF",
        "dst_flags": "SAF",
        "dst_packets": 4,
    }
    return flow_table(*(usual | {"start": start + 20.0 * n, "dst_port": ports[n % len(ports)]} for n in range(count)))


def ending_with(frame, **last):
    is_last = pl.int_range(pl.len()) == pl.len() - 1
    return frame.with_columns(
        pl.when(is_last).then(pl.lit(value)).otherwise(name).alias(name) for name, value in last.items()
    )


def habits(run, name):
    return file.load(run.path / f"sites/{name}.db")


def services(run, name):
    return set(habits(run, name)["conversations"]["service"])


def test_a_site_file_learns_the_test_rows_too_and_nothing_excluded(tmp_path):
    (tmp_path / "exclude.toml").write_text('hosts = ["192.0.2.66"]')
    data = {"a": ending_with(flows(502), dst_port=22), "b": ending_with(flows(502), dst_port=22, src_ip="192.0.2.66")}
    run = quick_train(data, tmp_path / "run", exclude=tmp_path / "exclude.toml")
    assert (services(run, "a"), services(run, "b")) == ({"tcp/502", "tcp/22"}, {"tcp/502"})


@pytest.mark.parametrize(
    ("column", "label", "options", "is_learned"),
    [
        ("label", "worm", {}, False),
        ("label", "Backup", {"benign": "backup"}, True),
        ("label", "worm", {"label": "none"}, True),
        ("verdict", "worm", {"label": "verdict"}, False),
    ],
)
def test_a_site_file_takes_for_attacks_what_the_run_does(tmp_path, column, label, options, is_learned):
    labelled = ending_with(flows(502).with_columns(pl.lit("benign").alias(column)), dst_port=22, **{column: label})
    assert ("tcp/22" in services(quick_train({"a": labelled}, tmp_path, **options), "a")) == is_learned


def test_a_capture_gives_the_site_file_that_learn_gives_commands_and_all(tmp_path):
    requests = [
        (30 * n, segment(12 * n, modbus(6 if n == 399 else 3), client=("10.0.0.1", 40000), server="10.0.0.2"))
        for n in range(400)
    ]
    (tmp_path / "line.pcap").write_bytes(pcap(requests))
    trained = habits(quick_train([tmp_path / "line.pcap"], tmp_path / "run", sites=2), "line")
    learned = fedids.learn(tmp_path / "line.db", tmp_path / "line.pcap")
    assert set(trained["commands"]["operation"]) == {"read", "write"}
    assert all(trained[table].equals(learned[table]) for table in learned.tables)


def test_standard_input_is_learned_as_its_file_is(tmp_path):
    command = [*FEDIDS, "train", "-", "--out=piped", "--rounds=1", "--sites=2", "--workers=1"]
    subprocess.run(command, input=gzip.decompress(LOG.read_bytes()), cwd=tmp_path, check=True, capture_output=True)
    piped = file.load(tmp_path / "piped/sites/site.db")
    assert piped.hours > 1
    assert piped["conversations"].equals(
        habits(quick_train(LOG, tmp_path / "run", sites=2), "assembly")["conversations"]
    )


def test_overwriting_extends_a_site_file_and_discards_none(tmp_path):
    first = habits(quick_train({"a": flows(502), "b": flows(502)}, tmp_path), "a")
    assert habits(quick_train({"a": flows(502)}, tmp_path, overwrite=True), "a").hours == first.hours
    run = quick_train({"a": flows(102, start=86_400)}, tmp_path, overwrite=True)
    assert (services(run, "a"), services(run, "b")) == ({"tcp/502", "tcp/102"}, {"tcp/502"})
    quick_train(traffic_table(), tmp_path, overwrite=True)
    assert len(file.site_files(tmp_path)) == 2


def test_data_that_a_resumed_run_refuses_is_not_learned(tmp_path):
    run = quick_train({"a": flows(502)}, tmp_path)
    with pytest.raises(FedidsError, match="other data"):
        quick_train({"a": flows(22)}, tmp_path, resume=True)
    assert services(run, "a") == {"tcp/502"}


def test_memory_starts_from_copies_and_replaces_nothing(tmp_path):
    old = quick_train({"a": flows(502), "b": flows(502), "c": flows(502)}, tmp_path / "old")
    before = {path: path.read_bytes() for path in file.site_files(old.path)}
    fedids.learn(tmp_path / "new/sites/b.db", flows(80))
    new = quick_train({name: flows(102, start=86_400) for name in "ab"}, tmp_path / "new", memory=old.path)
    assert [services(new, name) for name in "abc"] == [{"tcp/502", "tcp/102"}, {"tcp/80", "tcp/102"}, {"tcp/502"}]
    assert {path: path.read_bytes() for path in before} == before
    with pytest.raises(FedidsError, match="no site files"):
        quick_train({"a": flows(502)}, tmp_path / "third", memory=tmp_path / "mistyped")


@pytest.mark.parametrize("fault", ["damaged", "Upgrade"])
def test_a_site_file_that_cannot_be_read_stops_the_run_and_stays(tmp_path, fault):
    path = tmp_path / "sites/other.db"
    fedids.learn(path, flows(502))
    if fault == "damaged":
        path.write_bytes(path.read_bytes()[:5000])
    else:
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(FedidsError, match=fault):
        quick_train({"a": flows(502)}, tmp_path)
    assert {found: found.read_bytes() for found in tmp_path.rglob("*.*")} == {path: before}


def test_any_names_give_files_of_their_own_inside_the_folder(tmp_path):
    names = file_names(["../up", "a/b", "a-b", "Line", "line", "-", "x" * 500, "Köln"])
    assert len({name.casefold() for name in names.values()}) == len(names)
    assert (names["../up"], names["Köln"]) == ("up", "Köln")
    assert habits(quick_train({"plant/learn": flows(502)}, tmp_path), "plant-learn").name == "plant-learn"


def test_an_input_that_teaches_nothing_leaves_no_empty_site_file(tmp_path, caplog):
    quick_train({"a": flows(502), "b": flows(502).with_columns(label=pl.lit("worm"))}, tmp_path)
    assert [path.name for path in file.site_files(tmp_path)] == ["a.db"]
    assert "Site b gets no site file" in caplog.text


def test_a_comparison_writes_no_site_file(tmp_path):
    fedids.compare({"a": flows(502), "b": flows(502)}, tmp_path, seeds=1, baselines=[], workers=1)
    assert not list(tmp_path.rglob("*.db"))


FLEET = {"a": flows(502, 22), "b": flows(502, 80), "c": flows(502, 80, 102)}


def test_only_what_two_sites_share_enters_the_model_or_the_checkpoint_in_every_mode(tmp_path):
    masked, *others = (quick_train(FLEET, tmp_path / mode, privacy=mode) for mode in ("masked", "none", "paillier"))
    assert masked.detector.model.rule.common == {"local modbus connect": 3, "local http connect": 2}
    assert Checkpoint.load(masked.path / "checkpoint.safetensors").state.arrays["behaviour_sites"].sum() == 5
    assert all(model_bytes(other) == model_bytes(masked) for other in others)


def test_one_input_split_among_sites_is_one_network_and_shares_nothing(tmp_path):
    run = quick_train(flows(502), tmp_path, sites=3)
    assert len(file.site_files(tmp_path)) == 1
    assert b"common" not in model_bytes(run)


def test_the_public_list_of_a_released_feature_set_never_changes():
    listed = BehavioursStep(FLOW_FEATURES.schema.model_copy(update={"version": 1})).behaviours
    assert hashlib.sha256("\n".join(listed).encode()).hexdigest()[:16] == "b9a7e32b0e9375ad"
