"""A run across the fleet, as the admin sees it: order it, follow it, and bring back its folder."""

import logging
import math
import secrets
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from fedids.data.agreement import agree_schema, choose_label, drop_columns
from fedids.data.known import KNOWN
from fedids.data.sources import Sources, Table
from fedids.deploy.admin import Admin
from fedids.deploy.columns import check_schema
from fedids.deploy.installed import drop_others
from fedids.deploy.kit import Kit
from fedids.deploy.orders import Order, Request
from fedids.deploy.rows import pack_rows
from fedids.detection.detector import Detector
from fedids.detection.metrics import Metrics
from fedids.errors import FedidsError
from fedids.features.sets import FLOW_FEATURES, feature_set, flow_features
from fedids.options import RunOptions
from fedids.progress import Progress
from fedids.report.run import report_totals
from fedids.simulation.partition import coordinator_data
from fedids.storage.frames import Frames
from fedids.storage.scratch import Scratch
from fedids.tables.cells import key
from fedids.tables.labels import describe_labels
from fedids.tables.schema import BENIGN, Schema
from fedids.training.checkpoint import Checkpoint, History
from fedids.training.export import attendance_of, metrics_of, model_of
from fedids.training.folder import RunFolder
from fedids.training.offer import make_offer
from fedids.training.plan import Plan, Setup
from fedids.training.recipe import Recipe

log = logging.getLogger(__name__)

_DEPLOYED = "the sites' own"
"""A deployed run's `inputs`, which no run on one machine can match."""


def train(
    kit: Kit,
    folder: RunFolder,
    recipe: str | None,
    options: RunOptions,
    minimum: int,
    progress: Progress,
    *,
    resume: bool,
) -> Metrics:
    """Start a run, or return to the one in `folder`, and give its metrics once it is finished."""
    wanted, stored = folder.open(recipe, options, resume=resume)
    if stored:
        if stored.history.inputs != _DEPLOYED:
            raise FedidsError(f"The run in {folder.path} was started on one machine. Resume it with `fedids train`.")
        if folder.finished:
            return folder.metrics()
        plan, order = stored.history.plan, None
    else:
        order = make_order(kit, wanted, options, minimum)
        plan = order.plan
    check_test(options.test, plan, folder.path)

    with Admin(kit) as admin:
        admin.ask(Request(verb="start" if order else "resume", run=plan.run, order=order))
        if order:
            first = Checkpoint(History(plan, _DEPLOYED))
            folder.begin(first)
            folder.save(first)
        log.info("Run %.8s is on the server, and goes on if this command ends: --resume returns to it.", plan.run)
        status = admin.follow(plan.run, progress)
        if status.state != "finished":
            if not status.step:
                folder.discard_unfinished()  # there is nothing to go on from
            raise FedidsError(status.note or f"Run {plan.run:.8} is stopped after {status.step} steps.")
        content = admin.ask(Request(verb="fetch", run=plan.run), math.inf).checkpoint
    drop_others(folder.path)
    return write_result(
        folder, Checkpoint.parse(content, "The server's checkpoint"), status.delivered, kit, options.test
    )


def check_test(test: Path | None, plan: Plan, folder: Path) -> None:
    """Name a mistake in the test rows now, and not after hours of training."""
    if test is not None:
        with Scratch(folder) as scratch:
            Table.read(test, flow_features(plan.schema), scratch, schema=plan.schema).rows(plan.schema)


def check_minimum(kit: Kit, minimum: int) -> None:
    if minimum > (sites := len(kit.roster.sites)):
        raise FedidsError(
            f"A total needs {minimum} sites, and the fleet has {sites}. Add a site, or give --min-sites {sites} "
            "here and to every site."
        )


def make_order(kit: Kit, recipe: Recipe, options: RunOptions, minimum: int) -> Order:
    """The order of a new run."""
    check_minimum(kit, minimum)
    sources = Sources.of(None, options)
    if recipe.coordinator and sources.coordinator_data is None:
        raise FedidsError("This recipe trains at the coordinator. Give its labelled rows with --coordinator-data.")
    if recipe.data.test_split.startswith("site"):
        raise FedidsError("A test split by site is for a run on one machine. Give such a site's rows as --test.")
    if sources.exclude is not None and sources.coordinator_data is None:
        raise FedidsError("--exclude applies here to --coordinator-data. A site takes its own with `fleet site`.")
    data = sources.coordinator_data
    own = None if data is None else sources.read(data)
    schema = _schema(sources, own)
    check_schema(schema)
    if schema.label and not feature_set(schema).is_traffic:
        log.info("%s", describe_labels(schema))
    schema = schema.binary() if recipe.data.classes == "binary" else schema
    plan = Plan(secrets.token_hex(16), recipe, schema, make_offer(options.contracts, recipe)[1])
    rows = coordinator_data(own, schema, recipe)
    Setup(plan, coordinator_data=rows)  # refuses what cannot go together
    return Order(plan=plan, minimum=minimum, rows=pack_rows(rows) if rows else None)


def _schema(sources: Sources, own: Table | None) -> Schema:
    """The schema given, or else that of the coordinator's rows, or else that of flows."""
    if str(sources.schema) in KNOWN:
        if sources.benign:
            raise FedidsError(f"{sources.schema} already says which classes are benign. Leave --benign out.")
        return drop_columns(KNOWN[str(sources.schema)].schema(sources.label), sources)[0]
    if sources.schema is None and own is None:
        label = sources.label or FLOW_FEATURES.schema.label
        changes = {
            "label": None if key(str(label)) == "none" else label,
            "aliases": dict.fromkeys(sources.benign, BENIGN),
        }
        return drop_columns(FLOW_FEATURES.schema.model_copy(update=changes), sources)[0]
    table = own or Table("", Frames.of(pl.DataFrame()))
    return agree_schema(table, choose_label([table], sources), sources)[0]


def write_result(
    folder: RunFolder, received: Checkpoint, takers: Collection[str], kit: Kit, test: Path | None
) -> Metrics:
    """Fill the folder of a finished run, whose model the sites in `takers` have."""
    if received.history.plan.blind and not takers:
        raise FedidsError("The run has ended, but no site has made a model of it. Each site's own log says why.")
    log.info("%d of %d sites have the model.", len(takers), len(kit.roster.sites))
    checkpoint = Checkpoint(replace(received.history, inputs=_DEPLOYED), received.state)
    folder.save(checkpoint)
    plan, model = checkpoint.history.plan, None
    metrics: Metrics = {}
    if plan.blind:
        log.info("Under Paillier only the sites see the model and its scores: each has them in its runs/%s.", plan.run)
    else:
        setup = Setup(plan)
        model, metrics = model_of(setup, checkpoint.state), metrics_of(setup, checkpoint.state)
        if test is not None:
            metrics |= Detector(model).evaluate(test)
    metrics = report_totals(folder.path, plan, metrics | attendance_of(checkpoint))
    folder.finish(checkpoint.history, model.content if model else None, metrics)
    return metrics
