"""Which columns a deployed site lets a run use. The coordinator writes the schema, so the site checks it."""

from pathlib import Path

from fedids.data.known import KNOWN
from fedids.data.sources import Table
from fedids.errors import FedidsError
from fedids.features.sets import FLOW_FEATURES, FlowFeatures, feature_set
from fedids.tables.cells import key, to_names
from fedids.tables.classes import MAX_CLASSES
from fedids.tables.column_types import typed
from fedids.tables.header import tidy_names
from fedids.tables.identifiers import identifier, identifier_among
from fedids.tables.infer import free_text
from fedids.tables.schema import Schema
from fedids.tables.vocabulary import is_label_name


def pinned_schemas(source: str) -> tuple[Schema, ...]:
    """What `--schema` admits: a schema.json, "flows", or a known set with any of its labels; each also as binary."""
    if source in KNOWN:
        schemas = [KNOWN[source].schema(label) for label in KNOWN[source].classes]
    else:
        schemas = [FLOW_FEATURES.schema if source == FLOW_FEATURES.schema.name else Schema.load(Path(source))]
    return (*schemas, *(schema.binary() for schema in schemas))


def check_schema(schema: Schema) -> None:
    """Fail if the schema itself names an address or a time, or takes from traffic what is no feature or label."""
    listed = {column.name: column.values for column in schema.categories}
    if schema.label is not None:
        listed[schema.label] = (*schema.classes, *schema.aliases)
    for name, values in listed.items():
        if reason := identifier_among(values):
            raise _refusal(name, reason)
    features = feature_set(schema)
    if not isinstance(features, FlowFeatures):
        return
    offered = {(column.name, column.kind) for column in features.schema.columns}
    for column in schema.columns:
        if (column.name, column.kind) not in offered:
            raise _refusal(column.name, "no feature of a flow")
    if schema.label is not None and not is_label_name(schema.label):
        raise _refusal(schema.label, "no label of a flow")


def check_cells(schema: Schema, table: Table) -> None:
    """Fail if a column that the schema names holds addresses, times or ids at this site, whatever it is called."""
    frame, source = table.sample, table.source
    features = () if feature_set(schema).is_traffic else schema.columns
    named = {key(name): column.names for column in features for name in column.names}
    label = None if schema.label is None else key(schema.label)
    for name, column in zip(tidy_names(frame.columns, source), frame.get_columns(), strict=True):
        if key(name) not in named and key(name) != label:
            continue
        cells = typed(column.alias(name), source)
        for other in named.get(key(name), [name]) if cells.count() else ():
            if reason := identifier(cells.alias(other), table.sampled_share) or free_text(cells):
                raise _refusal(name if key(other) == key(name) else other, reason)
        if key(name) == label and to_names(cells).drop_nulls().n_unique() > MAX_CLASSES:
            raise _refusal(name, "too varied to be a label")


def _refusal(column: str, reason: str) -> FedidsError:
    return FedidsError(
        f"The run's schema uses the column {column!r}, which is {reason}. A site never offers an address, a time or "
        "an id as a feature or a label. Take the column out of the schema, or check --label."
    )
