"""The runs of a comparison: a variant's federated run, and the baselines that stand beside it."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import polars as pl
from pydantic import BaseModel

from fedids.data.site_data import Part, SiteData
from fedids.detection.evaluation import evaluate_frames, score_frames
from fedids.detection.metrics import Metrics
from fedids.errors import FedidsError
from fedids.features.rows import Rows, StoredRows
from fedids.files import source_digest
from fedids.report.audit.overlap import parties
from fedids.report.sites import own_scores
from fedids.simulation.partition import Partition
from fedids.simulation.run import Simulation
from fedids.storage.frames import Frames
from fedids.training.folder import RunFolder

FEDERATED, POOLED, ALONE, LABELS_ALONE = "federated", "pooled", "alone", "coordinator-alone"
CLASSICAL = ("boosted-trees", "decision-tree", "k-nn", "linear-svm", "logistic-regression")
BASELINES = (POOLED, ALONE, *CLASSICAL)


class Scored(BaseModel):
    """What a job leaves on disk. `own` is each site's accuracy on its own rows; `error` says why there is no model."""

    format: Literal[1] = 1
    metrics: Metrics = {}
    own: dict[str, float | None] = {}
    error: str | None = None
    warnings: list[str] = []
    cpu_s: float = 0


@dataclass(frozen=True, kw_only=True)
class Job(Simulation):
    """One model to train and score. `unseen` are the test rows that no party of the whole fleet trains on."""

    training: str
    unseen: Frames
    site: str | None = None

    def key(self) -> str:
        """A hash of all that the result depends on."""
        settings: tuple[Any, ...] = (self.recipe, self.device, self.menu, sorted(self.willingness.items()))
        if self.training in CLASSICAL:
            settings = (self.recipe.features, self.recipe.seed, version("scikit-learn"))
        tests = rows_hash(self.partition.test), rows_hash(self.unseen)
        facts = (source_digest(), self.training, settings, self.partition.schema, tests)
        return hashlib.sha256(repr(facts).encode() + self.partition.digest()).hexdigest()[:32]

    def score(self) -> Scored:
        started = time.process_time()
        with kept_logs() as records:
            scored = self._fit_classical() if self.training in CLASSICAL else self._train_federated()
        warnings = [record.getMessage() for record in records if record.levelno >= logging.WARNING]
        return scored.model_copy(update={"warnings": warnings, "cpu_s": time.process_time() - started})

    def _train_federated(self) -> Scored:
        with TemporaryDirectory() as scratch:
            finished = self.run(RunFolder(Path(scratch)), workers=1)
        try:
            model, metrics = finished.results(self.partition)
        except FedidsError as error:
            return Scored(error=str(error))
        unseen = evaluate_frames(model, self.unseen, model.schema.label)
        own = {name: (own_scores(model, data) or {}).get("accuracy") for name, data in self.partition.sites.items()}
        return Scored(metrics={**metrics, "audit": {"unseen": unseen}}, own=own)

    def _fit_classical(self) -> Scored:
        from fedids.experiments.classical import Classical  # scikit-learn takes a second to import

        schema, rows = self.partition.schema, _labelled_rows(self.partition)
        fitted = Classical.fit(self.training, rows, schema, self.recipe.features, self.recipe.seed)
        test, unseen = (
            score_frames(schema, fitted.classify, frames, schema.label) for frames in (self.partition.test, self.unseen)
        )
        return Scored(metrics={**test, "audit": {"unseen": unseen}})


def reference_jobs(federated: Job, wanted: Sequence[str]) -> tuple[list[Job], list[str]]:
    """The baselines on a federated run's own rows, and a sentence for each that does not apply."""
    partition, recipe = federated.partition, federated.recipe
    # All modes give the same model, and a baseline has nobody to pay or to be late for.
    plain = recipe.with_settings({"privacy": "none", "deadline_s": 1e9})
    base = replace(federated, recipe=plain, menu=(), willingness={})
    classes = set(_labelled_rows(partition).labels)
    jobs, notes = [], []
    if POOLED in wanted:
        # Where sites take a fixed number of steps, the one site takes them all, so that both sides do the same work.
        same_work = plain.with_settings({"training.steps": recipe.training.steps * len(partition.sites)})
        pooled = replace(partition, sites={POOLED: _pool(list(partition.sites.values()))})
        jobs.append(replace(base, training=POOLED, recipe=same_work, partition=pooled))
    if ALONE in wanted:
        able = {
            name: data
            for name, data in partition.sites.items()
            if (recipe.training.needs_labels if (data.training.labels >= 0).any() else recipe.novelty)
        }
        by_itself = replace(base, training=ALONE, recipe=plain.with_settings({"coordinator": None}))
        for name, data in able.items():
            alone = replace(partition, sites={name: data}, coordinator=None)
            jobs.append(replace(by_itself, site=name, partition=alone))
        if unable := len(partition.sites) - len(able):
            notes.append(
                f"{unable} of the {len(partition.sites)} sites are not run alone, "
                f"since {recipe.base} gives no detector without labels to train on."
            )
        if partition.coordinator:
            nothing = partition.coordinator.training.take(slice(0))
            no_sites = replace(partition, sites={"nobody": SiteData(nothing, nothing, nothing)})
            jobs.append(replace(base, training=LABELS_ALONE, partition=no_sites))
    classical = [name for name in CLASSICAL if name in wanted]
    if len(classes) > 1:
        jobs += [replace(base, training=name) for name in classical]
    elif classical:
        notes.append(f"Not run, for want of labelled rows of two classes: {', '.join(classical)}.")
    return jobs, notes


def rows_hash(frames: Iterable[pl.DataFrame]) -> str:
    digest = hashlib.sha256(pl.__version__.encode())
    for frame in frames:
        digest.update(frame.hash_rows().to_numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def kept_logs() -> Iterator[list[logging.LogRecord]]:
    """Hold back what the library logs, so that a comparison can say each thing once."""
    log, keeper = logging.getLogger("fedids"), BufferingHandler(capacity=2**62)
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [keeper], False
    try:
        yield keeper.buffer
    finally:
        log.handlers, log.propagate = before


def _pool(sites: Sequence[SiteData]) -> SiteData:
    return SiteData(*(StoredRows.concatenate([getattr(data, part) for data in sites]) for part in get_args(Part)))


def _labelled_rows(partition: Partition) -> Rows:
    rows = StoredRows.concatenate([data.training for data in parties(partition)])
    return rows.take(rows.labels >= 0)
