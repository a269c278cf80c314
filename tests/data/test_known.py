import polars as pl
import pytest

from fedids import Recipe
from fedids.data.fetch import locate
from fedids.data.known import KNOWN, named, recognise
from fedids.data.sources import Sources
from fedids.errors import FedidsError
from fedids.simulation.partition import load_partition
from fedids.tables.conform import conform
from fedids.tables.header import KDD_FEATURES
from fedids.tables.leaks import find_leaks
from fedids.tables.reading import read_table


@pytest.mark.parametrize("known", KNOWN.values(), ids=list(KNOWN))
def test_a_set_is_recognised_in_any_order_and_case(known):
    frame = pl.DataFrame(schema=[name.upper() for name in reversed(known.features)])
    assert recognise(frame) is known
    assert recognise(frame.drop(frame.columns[0])) is None
    assert not set(known.features) & {*known.left_out, *known.classes}


def test_headerless_files_get_the_names_of_nsl_kdd():
    assert named("NSL-KDD").features == KDD_FEATURES


def test_x_iiotid_has_three_labels():
    known = KNOWN["x-iiotid"]
    assert [len(known.schema(label).classes) for label in ("CLASS1", "class2", None)] == [19, 10, 2]
    assert known.schema("none").label is None
    with pytest.raises(FedidsError, match="no label column 'class4'"):
        known.schema("class4")


def test_nsl_kdd_has_the_published_class_counts(real_data):
    schema = KNOWN["nsl-kdd"].schema()
    labels = [conform(read_table(path), schema, "")["label"] for path in locate(KNOWN["nsl-kdd"])]
    counts = [[(column == name).sum() for name in schema.classes] for column in labels]
    assert counts == [[67343, 45927, 11656, 995, 52], [9711, 7458, 2421, 2754, 200]]


@pytest.mark.parametrize("known", KNOWN.values(), ids=list(KNOWN))
def test_schemas_account_for_every_column_value_and_label(real_data, known):
    table = read_table(locate(known)[0])
    assert set(table.columns) == {*known.features, *known.left_out, *known.classes}
    for label in known.classes:
        schema = known.schema(label)
        rows = conform(table, schema, "")
        assert set(rows[label]) <= set(schema.classes)
        assert all(set(rows[column.name].drop_nulls()) == set(column.values) for column in schema.categories)


@pytest.mark.parametrize("known", KNOWN.values(), ids=list(KNOWN))
def test_the_search_for_leaks_takes_no_feature_of_a_known_set(real_data, known):
    table, schema = read_table(locate(known)[0]), known.schema()
    features = table.select(name for name in known.features if table[name].count())
    assert find_leaks(features, conform(table, schema, "")[schema.label], schema.benign) == {}
    assert load_partition(Sources(known.name), Recipe.load("default")).schema == schema
