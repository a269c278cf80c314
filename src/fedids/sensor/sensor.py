"""One network's flows to verdicts and incidents, from files or from a feed that never ends."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Protocol

import numpy as np
import polars as pl

from fedids.detection.detectors import detectors_view, find_all
from fedids.detection.model import Model, model_path
from fedids.detection.pipeline import Batch, featurise, read, score
from fedids.errors import FedidsError
from fedids.features.sets import feature_set
from fedids.features.windows import Windows
from fedids.files import File
from fedids.incidents.allow import AllowRule, allowed_by, load_rules
from fedids.incidents.incident import Incident
from fedids.incidents.tracker import Tracker
from fedids.sensor.health import REPORT_S, Health, Vitals
from fedids.sensor.reloading import Reloading
from fedids.tables.schema import ATTACK
from fedids.traffic.records import Records

_log = logging.getLogger(__name__)


class Feed(Protocol):
    """Flows as they happen: an `Interface` or a `Follower`."""

    name: str

    def history(self) -> pl.DataFrame:
        """Flows that an earlier run scored, to fill the context's windows again."""

    def batches(self, stop: Event) -> Iterator[Records]:
        """At least one batch a second, perhaps empty, until soon after `stop` is set."""

    def counts(self) -> Counter[str]:
        """Totals of `packets`, `drops`, `evictions` and `unreadable`."""


class Sensor:
    """`counts` totals `flows`, `flagged`, `silenced` and `incidents`; `silenced` counts flows by a rule's reason."""

    def __init__(self, model: File, allow: File | None = None) -> None:
        self.counts: Counter[str] = Counter()
        self.silenced: Counter[str] = Counter()
        self._model = Reloading(model_path(model), _load_model)
        self._allow = Reloading(Path(allow), self._load_rules) if allow else None
        self._expired: set[AllowRule] = set()

    def read(self, *paths: File) -> Iterator[pl.DataFrame]:
        """Scored flows of files or folders: flow columns, features, verdicts, and the reason they are `allowed`."""
        return map(self._score, read(map(Path, paths), self._model.value.schema))

    def watch(self, feed: Feed, stop: Event, metrics_port: int | None = None) -> Iterator[pl.DataFrame]:
        """Scored flows until `stop`. Between batches, changed files are loaded again and health is reported."""
        health, vitals, reported = Health(feed.name), self._vitals(feed), time.monotonic()
        windows = Windows()
        windows.add(feed.history())
        with ExitStack() as stack:
            if metrics_port:
                from fedids.sensor.prometheus import serve_metrics

                stack.enter_context(serve_metrics(metrics_port, lambda: vitals))
            for number, flows in enumerate(records.flows for records in feed.batches(stop)):
                if not number:
                    _log.info(f"Watching {feed.name} with model {vitals.model_sha256[:12]}.")
                self._model.refresh()
                if self._allow:
                    self._allow.refresh()
                if flows.height or not number:
                    yield self._score(featurise(flows, self._model.value.schema, windows, feed.name))
                else:
                    yield pl.DataFrame()
                vitals = self._vitals(feed)
                if time.monotonic() - reported >= REPORT_S:
                    reported = time.monotonic()
                    health.check(vitals)
        health.report(vitals)

    def incidents(self, batches: Iterable[pl.DataFrame]) -> Iterator[tuple[list[Incident], float]]:
        """For each batch of `read` or `watch`, the incidents that opened or closed, and the traffic's clock.

        At the end, even one that an error brings, all are closed and the clock is infinite.
        """
        tracker, before = Tracker(), time.monotonic()
        try:
            for scored in batches:
                model, now = self._model.value, time.monotonic()
                if scored.is_empty():
                    yield self._counted(tracker.wait(now - before)), tracker.now
                else:
                    flows = detectors_view(scored)
                    incidents = tracker.add(find_all(flows), flows, model.rule.false_alarms, model.sha256)
                    yield self._counted(incidents), tracker.now
                before = now
        except FedidsError:
            yield self._counted(tracker.flush()), math.inf
            raise
        yield self._counted(tracker.flush()), math.inf

    def _counted(self, incidents: list[Incident]) -> list[Incident]:
        self.counts["incidents"] += sum(incident.status == "open" for incident in incidents)
        return incidents

    def _score(self, batch: Batch) -> pl.DataFrame:
        rules = self._allow.value if self._allow else []
        for rule in {rule for rule in rules if rule.has_expired()} - self._expired:
            self._expired.add(rule)
            _log.warning(f"The allow rule '{rule.reason}' has expired, and silences nothing.")
        scored = score(self._model.value, batch)
        allowed = allowed_by(rules, scored)
        self.counts.update(
            flows=scored.height, flagged=int((scored["verdict"] == ATTACK).sum()), silenced=allowed.count()
        )
        self.silenced.update(dict(allowed.drop_nulls().value_counts().iter_rows()))
        return scored.with_columns(allowed)

    def _load_rules(self, path: Path) -> list[AllowRule]:
        model = self._model.value
        return load_rules(path, [model.rule.novel_class, *np.array(model.schema.classes)[~model.schema.is_benign]])

    def _vitals(self, feed: Feed) -> Vitals:
        model = self._model.value
        stale = self._model.is_stale + bool(self._allow and self._allow.is_stale)
        age_s = time.time() - self._model.modified
        return Vitals(self.counts + feed.counts(), model.rule.false_alarms, model.sha256, age_s, stale)


def find_incidents(model: File, *inputs: File, allow: File | None = None) -> list[Incident]:
    """The incidents in captures, Zeek conn logs, EVE logs or folders of them, the earliest first."""
    sensor = Sensor(model, allow)
    return closed(sensor.incidents(sensor.read(*inputs)))


def closed(reports: Iterable[tuple[list[Incident], float]]) -> list[Incident]:
    """Each incident once, in its final state, the earliest first."""
    final = (incident for incidents, _ in reports for incident in incidents if incident.status == "closed")
    return sorted(final, key=lambda incident: incident.first)


def _load_model(path: Path) -> Model:
    model = Model.load(path)
    if not feature_set(model.schema).is_traffic:
        raise FedidsError(
            f"{path} was trained on a table (schema '{model.schema.name}'), which has no hosts or times. Incidents, "
            f"EVE, --allow and live traffic need a model trained on captures or logs."
        )
    return model
