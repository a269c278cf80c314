"""Who holds which rows in a run on one machine."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from fedids.data.agreement import LeftOut, agree_schema, choose_label, keep_shared, without_undecided
from fedids.data.holdout import hold_out_latest, hold_out_sites
from fedids.data.known import KNOWN
from fedids.data.site_data import SiteData, derive_seed
from fedids.data.sources import Sources, Table, Traffic, hashes_of
from fedids.data.splits import DEFAULT_SITES, split_rows
from fedids.detection.bursts import in_bursts
from fedids.errors import FedidsError
from fedids.features.lasting import rows_to_learn, with_rounded_copies
from fedids.features.rows import OUTSIDE_SCHEMA, StoredRows
from fedids.features.sets import FlowFeatures, feature_set, flow_features
from fedids.progress import Progress
from fedids.simulation.by_row import deal_by_row, own_by_row
from fedids.simulation.coordinator_rows import coordinator_parts, move_to_coordinator
from fedids.site.behaviours import behaviours_of
from fedids.site.habits import Habits
from fedids.storage.frames import Frames
from fedids.storage.scratch import Scratch
from fedids.tables.cells import as_names, labels_in
from fedids.tables.labels import describe_labels
from fedids.tables.schema import Schema
from fedids.text import listed
from fedids.training.noisy_recipes import COORDINATOR_ROWS
from fedids.training.recipe import Recipe
from fedids.training.verdicts import SiteVerdicts

log = logging.getLogger(__name__)

_FEW_FLOWS = 100


@dataclass(frozen=True)
class Partition:
    """The rows of a run, dealt out to its sites, its coordinator and its test.

    `test` holds conformed frames: the test file, or what was held out of each input.

    `traffic` is each input of traffic, whole, for a run that writes site files.
    """

    schema: Schema
    sites: Mapping[str, SiteData]
    coordinator: SiteData | None
    test: Frames
    left_out: LeftOut
    hashes: dict[str, str]
    traffic: Mapping[str, Traffic] = field(default_factory=dict)
    are_sites: bool = True

    def with_habits(self, habits: Mapping[str, Habits]) -> "Partition":
        """Each site with its behaviours. One input that was split among sites is one network, and shares with none."""
        known = {
            name: replace(self.sites[name], behaviours=behaviours_of(habits[name])) for name in habits if self.are_sites
        }
        return replace(self, sites={**self.sites, **known}, traffic={})

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for name, data in (*sorted(self.sites.items()), ("", self.coordinator)):
            digest.update(name.encode() + (data.digest() if data else b""))
        return digest.digest()


def load_partition(sources: Sources, recipe: Recipe, progress: Progress | None = None) -> Partition:
    """Read the inputs, set the test rows aside, agree the schema on the rest, and deal them out."""
    inputs, test_input = sources.locate(progress)
    are_sites = len(inputs) > 1 or isinstance(sources.data, Mapping)
    if are_sites and (recipe.data.sites not in (None, len(inputs)) or recipe.data.split != "iid"):
        raise FedidsError("Each input is a site already. Leave out --sites and --split.")
    if recipe.epsilon and sources.coordinator_data is not None:
        raise FedidsError(COORDINATOR_ROWS)
    features, scratch = sources.features, sources.scratch
    tables = {name: sources.read(data, keeps_traffic=sources.keeps_traffic) for name, data in inputs.items()}
    own = [] if sources.coordinator_data is None else [sources.read(sources.coordinator_data)]
    given_test = [] if test_input is None else [sources.read(test_input, is_test=True)]
    _check_one_kind([*tables.values(), *own, *given_test])
    hashes = hashes_of([*tables.values(), *own, *given_test])
    how, _, wanted = recipe.data.test_split.partition(":")
    if how != "random" and sources.test is not None:
        raise FedidsError("Give --test or data.test_split, and not both.")
    if how == "site":
        tables, given_test = hold_out_sites(tables, recipe.data.split, wanted, recipe.data.test, recipe.seed)
        if not are_sites and sources.schema is None:  # or every test row would be new by its site's name alone
            sources = replace(sources, drop=[*as_names(sources.drop), recipe.data.split.partition(":")[2]])
    elif how != "random":
        given_test = []  # not a known set's own
    inputs = {name: inputs[name] for name in tables}
    traffic = {name: table.traffic for name, table in tables.items() if table.traffic is not None}

    label = choose_label([*tables.values(), *own], sources, given_test)
    tables = without_undecided(tables, label)
    test_share = 0 if given_test else recipe.data.test
    given = sources.given_schema if sources.site_files else None
    verdicts = SiteVerdicts(features, label, as_names(sources.benign), given).of_inputs(inputs, sources.site_files)
    parts = {name: _part(tables.pop(name), verdicts[name], test_share, recipe) for name in inputs}
    schema, left_out = _agree([kept for kept, _ in parts.values()] + own, given_test, label, sources, recipe)

    if recipe.epsilon:
        whole, coordinator = {name: kept for name, (kept, _) in parts.items()}, None
        sites, tests = deal_by_row(whole, schema, recipe, test_share, are_sites=are_sites)
    else:
        sites, coordinator = _deal(parts, own, schema, recipe, scratch, are_sites=are_sites)
        tests = [test for _, test in parts.values()]
    test = Frames.store(scratch, (frame for table in given_test or tests for frame in table.conformed(schema)))
    partition = Partition(schema, sites, coordinator, test, left_out, hashes, traffic, are_sites)
    _announce(partition)
    return partition


def own_data(name: str, table: Table, schema: Schema, recipe: Recipe, site_file: Path | None = None) -> SiteData:
    """A deployed site's rows, parted just as a run on one machine parts a site's file."""
    verdicts = SiteVerdicts(flow_features(schema), schema.label, schema=schema)
    kept, test = _part(table, verdicts.of_site(site_file) if site_file else verdicts, recipe.data.test, recipe)
    if recipe.epsilon:
        return own_by_row(kept, schema, recipe)
    return _site_data(name, kept.rows(schema), test.rows(schema), schema, recipe, table.scratch)


def coordinator_data(table: Table | None, schema: Schema, recipe: Recipe) -> SiteData | None:
    """A deployed coordinator's own rows, if it has any."""
    rows = table.rows(schema) if table else None
    return coordinator_parts(rows, recipe, Scratch(), by_time=feature_set(schema).is_traffic)


def _agree(
    training: list[Table], tests: list[Table], label: str | None, sources: Sources, recipe: Recipe
) -> tuple[Schema, LeftOut]:
    source = training[0].source if len(training) == 1 else "The training data"
    whole = Table(source, Frames.concat(table.frames for table in training))
    schema, left_out = agree_schema(whole, label, sources, tests[0] if tests else None)
    if sources.schema is None and schema.name not in KNOWN:
        schema, unshared = keep_shared(schema, training)
        left_out |= unshared
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        log.info("Left out of the features (%s): %s.", reason, listed(names, 20))
    return schema.binary() if recipe.data.classes == "binary" else schema, left_out


def _deal(
    parts: Mapping[str, tuple[Table, Table]],
    own: list[Table],
    schema: Schema,
    recipe: Recipe,
    scratch: Scratch,
    *,
    are_sites: bool,
) -> tuple[dict[str, SiteData], SiteData | None]:
    """The rows of each site and of the coordinator. Inputs that are sites keep their own test rows."""
    rows = {name: kept.rows(schema) for name, (kept, _) in parts.items()}
    tests = {name: test.rows(schema) for name, (_, test) in parts.items() if are_sites}
    if not are_sites:
        [(name, (kept, _))] = parts.items()
        count = recipe.data.sites
        if count is None and kept.flows and recipe.data.split == "iid":
            count = min(DEFAULT_SITES, max(1, len(rows[name]) // _FEW_FLOWS))
        shares = split_rows(kept.frames, rows[name].labels, recipe.data.split, count, recipe.seed)
        rows = {site: rows[name].select(which) for site, which in shares.items()}
    coordinator = own[0].rows(schema) if own else None
    if recipe.data.coordinator_rows and not own:
        rows, coordinator = move_to_coordinator(rows, recipe)
    sites = {name: _site_data(name, rows[name], tests.get(name), schema, recipe, scratch) for name in rows}
    return sites, coordinator_parts(coordinator, recipe, scratch, by_time=bool(own) and own[0].flows)


def _check_one_kind(tables: list[Table]) -> None:
    kinds = {table.flows: table.source for table in tables}
    if len(kinds) > 1:
        raise FedidsError(f"{kinds[True]} holds traffic, but {kinds[False]} is an ordinary table. Give one kind.")


def _part(table: Table, verdicts: SiteVerdicts, test_share: float, recipe: Recipe) -> tuple[Table, Table]:
    """Training and test rows. Under differential privacy all are kept, to be parted once there is a schema."""
    table, label, features = verdicts.without_suspects(table), verdicts.label, verdicts.features
    if recipe.epsilon:
        return verdicts.with_attacks(table), table.part(Frames.of(table.frames.empty))
    if recipe.data.test_split.startswith(("time", "last")) and not table.flows:
        kept, test = hold_out_latest(table, recipe.data.test_split, test_share)
    else:
        kept, test = table.hold_out(label, test_share, recipe.seed)
    if recipe.data.fraction < 1:
        kept, _ = kept.hold_out(label, 1 - recipe.data.fraction, recipe.seed)
    if table.flows and recipe.novelty and recipe.trim:
        kept = kept.without(in_bursts(kept.frames, label, table.source), features)
    if table.flows and recipe.novelty:
        learned = (_to_learn(flows, label, features, recipe) for flows in kept.frames.in_even_batches())
        kept = kept.part(Frames.store(table.scratch, learned))
    return verdicts.with_attacks(kept), test


def _to_learn(flows: pl.DataFrame, label: str | None, features: FlowFeatures, recipe: Recipe) -> pl.DataFrame:
    rows = rows_to_learn(flows, fixed=labels_in(flows, label).is_not_null())
    return with_rounded_copies(flows, rows, features) if recipe.min_rows > 1 else flows[rows]


def _site_data(
    name: str, rows: StoredRows, test: StoredRows | None, schema: Schema, recipe: Recipe, scratch: Scratch
) -> SiteData:
    if outside := np.count_nonzero(rows.labels == OUTSIDE_SCHEMA):
        log.warning("%s: %s rows have a label that is not in the schema, and train nothing.", name, f"{outside:,}")
    if feature_set(schema).is_traffic and len(rows) < _FEW_FLOWS:
        log.warning("%s has only %d flows to learn from, so its normal traffic may be flagged.", name, len(rows))
    seed, by_time = derive_seed(recipe.seed, name), feature_set(schema).is_traffic
    data = SiteData.part(rows, recipe.data.validation, seed, scratch, by_time=by_time, test=test)
    if 0 < len(data.training) < recipe.min_rows:
        log.warning(
            "%s has under %d rows to train on (min_rows), so it teaches the model nothing.", name, recipe.min_rows
        )
    return data


def _announce(partition: Partition) -> None:
    sites = partition.sites.values()
    labelled = sum(bool((data.training.labels >= 0).any()) for data in sites)
    rows = sum(len(data.training) + len(data.validation) for data in sites)
    if not rows and not partition.coordinator:
        raise FedidsError("The inputs hold no rows to train on.")
    places = [f"at {'all' if labelled == len(sites) else labelled} of the sites"] if labelled else []
    places += ["at the coordinator" + ("" if labelled else " only")] if partition.coordinator else []
    situation = (
        f"Labels are {' and '.join(places)}" if places else "There are no labels, so the run learns what is normal"
    )
    holders = "One site holds" if len(sites) == 1 else f"{len(sites):,} sites hold"
    log.info("%s %s rows to learn from. %s.", holders, f"{rows:,}", situation)
    if partition.schema.label and (places or not feature_set(partition.schema).is_traffic):
        log.info("%s", describe_labels(partition.schema))
