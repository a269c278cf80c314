"""What a run makes of its inputs, before anything is trained."""

import json
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest
from samples import traffic_table
from wire import flow_table

import fedids
from fedids import FedidsError, Recipe
from fedids.data.agreement import agree_schema
from fedids.data.known import KNOWN
from fedids.data.sources import Sources, Table
from fedids.simulation.partition import load_partition
from fedids.storage.frames import Frames
from fedids.traffic.flows import FLOW_COLUMNS

TABLE = traffic_table(300)
FEATURES = ["bytes", "packets", "jitter", "proto"]
FLAGS = TABLE.with_columns(label=pl.col("label") != "benign")


def gathered(data, settings=None, **sources):
    return load_partition(Sources(data, **sources), Recipe().with_settings(settings or {}))


def features(partition):
    return [column.name for column in partition.schema.columns]


def schema_file(folder, **changes):
    (folder / "schema.json").write_text(json.dumps(gathered(TABLE).schema.model_dump() | changes))
    return folder / "schema.json"


def test_labels_under_an_unusual_name_are_not_learned_as_normal_unasked():
    table = TABLE.rename({"label": "type"})
    with pytest.raises(FedidsError, match="seems to have labels in 'type'"):
        gathered(table)
    assert gathered(table, label="type").schema.classes == ("benign", "flood", "scan")
    assert features(gathered(table, label="none")) == FEATURES


def test_one_sites_0_is_not_taken_for_an_attack_beside_anothers_benign():
    with pytest.raises(FedidsError, match="is normal traffic"):
        gathered([TABLE, FLAGS])
    assert gathered([TABLE, FLAGS], benign=["benign", 0]).schema.benign == ("benign", "0")
    assert gathered(FLAGS, benign=1).schema.benign == ("1",)


@pytest.mark.parametrize(("labels", "attack"), [([False, True], "1"), (["Normal", "scan"], "scan")])
def test_flows_labelled_in_a_frame_know_their_benign_rows(labels, attack):
    flows = Table("", Frames.of(pl.DataFrame(dict.fromkeys(FLOW_COLUMNS, 0) | {"label": labels})))
    assert agree_schema(flows, "label", Sources(None))[0].classes == ("benign", attack)


def test_a_column_that_only_some_sites_have_is_left_out():
    partition = gathered([TABLE, TABLE.with_columns(volts=pl.col("jitter") * 2)])
    assert features(partition) == FEATURES
    assert partition.left_out["volts"] == "not at every site"
    with pytest.raises(FedidsError, match="lacks 2 of the 4"):
        gathered([TABLE, TABLE.drop("bytes", "jitter")])


def test_a_frames_columns_are_named_and_typed_as_a_files():
    frame = pd.DataFrame(TABLE.rename({"jitter": " BYTES "}).to_dict(as_series=False))
    frame["length"] = [timedelta(seconds=seconds) for seconds in TABLE["bytes"]]
    partition = gathered(frame)
    assert features(partition) == ["bytes", "packets", "BYTES.1", "proto", "length"]
    test = partition.test.collect()
    assert test["length"].to_list() == pytest.approx(test["bytes"].to_list())


@pytest.mark.parametrize("cell", ["?", "offline"])
def test_a_folder_of_tables_has_the_types_of_one_file(tmp_path, cell):
    TABLE.write_csv(tmp_path / "a.csv")
    TABLE.head(30).with_columns(bytes=pl.lit(cell), proto=None).write_csv(tmp_path / "b.csv")
    whole = fedids.read(tmp_path)
    assert whole["bytes"].to_list() == [*TABLE["bytes"], *[None] * 30]
    assert whole["proto"].to_list() == [*TABLE["proto"], *[None] * 30]


def test_files_of_one_name_each_keep_their_hash(tmp_path):
    paths = [tmp_path / site / "flows.csv" for site in "ab"]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        traffic_table(100, seed).write_csv(path)
    assert len(set(gathered(paths).hashes.values())) == 2


@pytest.mark.parametrize("benign", [(), "Normal"])
def test_a_known_set_keeps_out_verdicts_and_other_labels_whatever_its_schema(benign):
    numbers = dict.fromkeys((*KNOWN["x-iiotid"].features, "OSSEC_alert"), TABLE["jitter"])
    labels = TABLE["label"].replace_strict({"benign": "Normal"}, default="Attack")
    left_out = gathered(pl.DataFrame(numbers | {"class2": labels, "class3": labels}), benign=benign).left_out
    assert left_out == {"OSSEC_alert": "another detector's verdict", "class2": "another label column"}


@pytest.mark.parametrize(
    ("changes", "label", "message"),
    [
        ({}, "lable", "Did you mean 'label'"),
        ({}, "proto", "among its features"),
        ({"label": "Bytes"}, None, "'bytes' stands twice"),
        ({"classes": ["benign", "scan", "Scan"]}, None, "'scan' stands twice"),
        ({"aliases": {"nmap": "scans"}}, None, "'scans' is none"),
        ({"columns": []}, None, "no column to learn from"),
    ],
)
def test_a_mistake_in_or_beside_a_given_schema_is_named(tmp_path, changes, label, message):
    with pytest.raises(FedidsError, match=message):
        gathered(TABLE, schema=schema_file(tmp_path, **changes), label=label)


def test_a_schemas_category_values_match_in_any_case(tmp_path):
    columns = [{"name": "proto", "kind": "category", "values": ["TCP", "tcp", "UDP"]}]
    partition = gathered(TABLE, schema=schema_file(tmp_path, columns=columns))
    assert set(partition.sites["site-01"].training.codes.flat) == {0, 1}


def recording(flows):
    return flow_table(*({"start": 5 * turn, "dst_ip_bytes": 70 + turn % 9} for turn in range(flows)))


@pytest.mark.parametrize(("flows", "asked", "sites"), [(60, None, 1), (440, None, 3), (2000, None, 10), (440, 7, 7)])
def test_a_short_recording_is_split_among_as_many_sites_as_it_fills(flows, asked, sites):
    assert len(gathered(recording(flows), {"data.sites": asked} if asked else {}).sites) == sites


def test_a_short_recording_trains_under_the_defaults(tmp_path, caplog):
    run = fedids.train(recording(300), tmp_path, workers=1)
    assert "flows to learn from" not in caplog.text
    flows = pl.concat([recording(50), flow_table({"start": 300, "src_packets": 9000, "src_ip_bytes": 10**7})])
    assert run.detector.predict(flows)["verdict"].to_list() == ["benign"] * 50 + ["attack"]


def test_requests_that_cannot_be_met_are_refused(tmp_path):
    with pytest.raises(FedidsError, match="no data"):
        gathered({})
    with pytest.raises(FedidsError, match="a site already"):
        gathered({"north": TABLE}, {"data.sites": 4})
    with pytest.raises(FedidsError, match="Cannot read the schema"):
        gathered(TABLE, schema=tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("types", "message"),
    [({"theta": [1], "share": [1]}, "no column 'willingness'"), ({"willingness": [1], "share": [1, 2]}, "one share")],
)
def test_misshapen_types_are_named(types, message):
    with pytest.raises(FedidsError, match=message):
        fedids.design_contracts(types)
