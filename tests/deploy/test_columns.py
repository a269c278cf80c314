"""A site offers no address, time or id, whatever the coordinator's schema says."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from deploy.bench import SCHEMA, SITES, WaitedError
from samples import traffic_table

from fedids import FedidsError, Recipe
from fedids.data.known import KNOWN
from fedids.data.sources import Table
from fedids.deploy.agent import Agent
from fedids.deploy.columns import check_cells, check_schema, pinned_schemas
from fedids.deploy.kit import Kit
from fedids.deploy.settings import Settings, policy_of
from fedids.deploy.training import make_order
from fedids.detection.model import Model
from fedids.features.sets import FLOW_FEATURES
from fedids.options import RunOptions
from fedids.storage.frames import Frames
from fedids.storage.scratch import Scratch
from fedids.tables.schema import Column

LOG = Path(__file__).parents[1] / "stored/inputs/assembly.conn.log.gz"
ROWS = 300
NOON = datetime(2025, 3, 1, 12)
IDENTIFIERS = {
    "src_ip": traffic_table(ROWS)["src_ip"],
    "dst_ip": np.random.default_rng(0).integers(3_221_225_984, 3_221_226_240, ROWS),
    "peer": traffic_table(ROWS)["src_ip"],
    "target": traffic_table(ROWS)["src_ip"],
    "nic": [f"00:00:5e:00:53:{row % 7:02x}" for row in range(ROWS)],
    "seen": [1_740_000_000.5 + row for row in range(ROWS)],
    "shift": [str(NOON + timedelta(hours=row % 3)) for row in range(ROWS)],
    "n": list(range(ROWS)),
    "device_id": [row % 5 for row in range(ROWS)],
    "src_port": [40_000 + row % 50 for row in range(ROWS)],
    "token": [f"C{row * 7919:x}z" for row in range(ROWS)],
}


def changed(schema, *columns, **changes):
    return schema.model_copy(update={"columns": (*schema.columns, *columns), **changes})


def assert_turned_down(bench, schema, caplog, said):
    with pytest.raises(FedidsError, match=r"turned down by a \(declined\)"):
        bench.run_through(schema=schema)
    assert said in caplog.text
    assert not list(bench.folder.glob("kits/*/rows-*")) + list(bench.folder.glob("kits/*/site.db"))


@pytest.mark.parametrize("name", IDENTIFIERS)
@pytest.mark.parametrize("use", ["number", "category", "label"])
def test_a_column_of_identifiers_is_refused_in_any_role(bench, caplog, name, use):
    for site in SITES:
        traffic_table(ROWS).with_columns(pl.Series(name, IDENTIFIERS[name])).write_csv(bench.folder / f"{site}.csv")
    spelt = name.upper().replace("_", " ")
    binary = SCHEMA.binary()
    schema = changed(binary, label=spelt) if use == "label" else changed(binary, Column(name=spelt, kind=use))
    bench.start(SITES)
    assert_turned_down(bench, schema, caplog, f"uses the column {name!r}")


@pytest.mark.parametrize("name", ["src_ip", "dst_ip", "start", "src_port", "dst_port"])
@pytest.mark.parametrize("use", ["number", "label"])
def test_traffic_offers_only_its_features_and_its_label(bench, caplog, name, use):
    flows = FLOW_FEATURES.schema
    for site in SITES:
        kit = Kit.load(bench.folder / "kits" / site, "site")
        bench.agents[site] = Agent(kit, Settings(LOG, kit.path))
    schema = changed(flows, label=name) if use == "label" else changed(flows, Column(name=name))
    assert_turned_down(bench, schema, caplog, f"uses the column {name!r}")


@pytest.mark.parametrize("value", ["192.0.2.7", "2001:db8::7", "00:00:5e:00:53:01", "2025-03-01 12:00"])
def test_a_schema_may_not_ask_about_one_address_or_time_in_a_column_of_other_things(value):
    for schema in (
        changed(SCHEMA, Column(name="host", kind="category", values=("printer", value))),
        changed(SCHEMA, aliases={value: "benign"}),
    ):
        with pytest.raises(FedidsError, match="never offers"):
            check_schema(schema)


def test_a_measurement_is_no_label():
    with pytest.raises(FedidsError, match="too varied"):
        check_cells(changed(SCHEMA, label="bytes"), Table("a.csv", Frames.of(traffic_table())))


def test_the_admin_is_told_before_a_run_starts(bench):
    options = RunOptions(label="dst_ip", benign=["192.0.2.7"])
    with pytest.raises(FedidsError, match="'dst_ip', which is an address"):
        make_order(Kit.load(bench.folder / "kits/admin", "admin"), Recipe.load("default"), options, 3)


@pytest.mark.parametrize("name", KNOWN)
def test_known_sets_pass(real_data, name):
    frame = Table.read(
        max((real_data / name).iterdir(), key=lambda file: file.stat().st_size), FLOW_FEATURES, Scratch()
    ).sample
    for schema in pinned_schemas(name):
        check_schema(schema)
        check_cells(schema, Table(name, Frames.of(frame.sample(fraction=0.3, seed=0))))


def test_a_pinned_schema_admits_no_other(bench, caplog):
    (bench.folder / "schema.json").write_text(SCHEMA.model_dump_json(indent=2))
    bench.start(SITES, schemas=pinned_schemas(str(bench.folder / "schema.json")))
    assert_turned_down(bench, changed(SCHEMA, aliases={"scan": "benign"}), caplog, "--schema")
    assert bench.run_through("2" * 32) == bench.run_through("3" * 32, schema=SCHEMA.binary()) == list(SITES)
    assert FLOW_FEATURES.schema in pinned_schemas("flows")
    with pytest.raises(FedidsError, match="Cannot read the schema"):
        pinned_schemas(str(bench.folder / "missing.json"))


@pytest.mark.parametrize("privacy", ["masked", "paillier", "none"])
@pytest.mark.parametrize("holders", ["a", "abc"])
def test_status_lines_do_not_say_which_sites_hold_a_class(bench, privacy, holders):
    """Only the holders have benign rows, and so anything to add to the baseline."""

    def lines(holders, run):
        for site in "abcd":
            table = traffic_table(ROWS)
            table.filter((site in holders) | (table["label"] != "benign")).write_csv(bench.folder / f"{site}.csv")
        bench.start("abcd", policy=policy_of(["paillier,none"], None))
        bench.plan(run, privacy=privacy)
        try:
            return [record.attendance() for record in bench.advance()]
        except WaitedError as reason:
            return str(reason)

    assert lines(holders, "1" * 32) == lines("bcd"[-len(holders) :], "2" * 32)


def test_an_alias_is_no_way_to_an_identifier(bench, caplog):
    for site in SITES:
        traffic_table(ROWS).with_columns(src_port=40_000 + 7 * pl.col("packets")).write_csv(
            bench.folder / f"{site}.csv"
        )
    bench.start(SITES)
    assert_turned_down(bench, changed(SCHEMA, Column(name="size", aliases=("src_port",))), caplog, "a source port")


def test_only_a_sites_own_schema_names_the_columns_of_a_table_without_a_header(bench, caplog):
    for site in SITES:
        traffic_table(ROWS).drop("src_ip").write_csv(bench.folder / f"{site}.csv", include_header=False)
    bench.start(SITES)
    assert_turned_down(bench, SCHEMA, caplog, "has no header")
    bench.start(SITES, schemas=(SCHEMA,))
    assert bench.run_through("2" * 32) == list(SITES)


def test_a_site_with_a_file_for_each_class(bench, caplog):
    for site in SITES:
        (folder := bench.folder / f"{site}.csv").unlink()
        folder.mkdir()
        for (name,), rows in traffic_table(ROWS).group_by("label"):
            rows.drop("label").write_csv(folder / f"{name}.csv")
    bench.start(SITES)
    assert_turned_down(bench, SCHEMA, caplog, "Add --label-from-names")
    bench.start(SITES, label_from_names=True)
    assert bench.run_through("2" * 32) == list(SITES)
    assert Model.parse(bench.model(), "a").session is not None  # It has learned the classes.


def test_the_admin_may_drop_a_tables_columns(bench):
    def columns(**options):
        order = make_order(
            Kit.load(bench.folder / "kits/admin", "admin"), Recipe.load("default"), RunOptions(**options), 3
        )
        return {column.name for column in order.plan.schema.columns}

    assert columns(schema="nsl-kdd") - columns(schema="nsl-kdd", drop="s??_bytes") == {"src_bytes"}
    with pytest.raises(FedidsError, match="features of traffic are fixed"):
        columns(drop="duration")
