"""One network's flows to verdicts and incidents, from files or from a feed that never ends."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Protocol

import numpy as np
import polars as pl

from fedids.data.inputs import read_records
from fedids.detection.model import Model, model_path
from fedids.errors import FedidsError
from fedids.features.sets import feature_set
from fedids.files import File
from fedids.incidents.allow import AllowRule, load_rules
from fedids.incidents.incident import Incident
from fedids.sensor.analysis import Analysis, Knowledge, Report
from fedids.sensor.health import REPORT_S, Health, Vitals
from fedids.sensor.reloading import Reloading
from fedids.sensor.sites import LEARN_HOURS, SiteChoice
from fedids.tables.schema import ATTACK
from fedids.traffic.order import Continuity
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
    """`counts` totals `flows`, `flagged`, `silenced` and `incidents`; `silenced` counts records by a rule's reason."""

    def __init__(
        self, model: File, allow: File | None = None, site: File | None = None, learn_hours: float = LEARN_HOURS
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.silenced: Counter[str] = Counter()
        self._model = Reloading(model_path(model), _load_model)
        self._allow = Reloading(Path(allow), self._load_rules) if allow else None
        self._site = SiteChoice(model_path(model), site, learn_hours)
        self._analysis, self._knowledge = Analysis(), Knowledge(self._model.value)
        self._expired: set[AllowRule] = set()

    def read(self, paths: Iterable[File]) -> Iterator[Report]:
        """A report for each batch of files or folders. At the end, even one that an error brings, all incidents close.

        An input that follows the one before in time carries on from it. Any other is taken for another network's.
        """
        continuity = Continuity()
        try:
            for path in paths:
                for number, records in enumerate(read_records(Path(path))):
                    if continuity.is_broken_by(records.flows, is_new_input=not number):
                        yield self._counted(self._analysis.flush())
                        self._analysis = Analysis()
                        self._site.begin()
                    yield self._analyse(records, is_live=False)
        except FedidsError:
            yield self._counted(self._analysis.flush())
            raise
        yield self._counted(self._analysis.flush())

    def watch(self, feed: Feed, stop: Event, metrics_port: int | None = None) -> Iterator[Report]:
        """Reports until `stop`. Between batches, changed files are loaded again and health is reported."""
        health, vitals, reported = Health(feed.name), self._vitals(feed), time.monotonic()
        before = reported
        with ExitStack() as stack:
            stack.callback(self._site.save)
            if metrics_port:
                from fedids.sensor.prometheus import serve_metrics

                stack.enter_context(serve_metrics(metrics_port, lambda: vitals))
            try:
                for number, records in enumerate(feed.batches(stop)):
                    if not number:
                        _log.info(f"Watching {feed.name} with model {vitals.model_sha256[:12]}.")
                    self._model.refresh()
                    if self._allow:
                        self._allow.refresh()
                    now = time.monotonic()
                    if records.height or not number:
                        yield self._analyse(records, is_live=True)
                    else:
                        yield self._counted(self._analysis.wait(now - before))
                    before, vitals = now, self._vitals(feed)
                    if now - reported >= REPORT_S:
                        reported = now
                        health.check(vitals)
            except FedidsError:
                yield self._counted(self._analysis.flush())
                raise
        yield self._counted(self._analysis.flush())
        health.report(self._vitals(feed))

    def _analyse(self, records: Records, *, is_live: bool) -> Report:
        rules = self._allow.value if self._allow else self._knowledge.rules
        for rule in {rule for rule in rules if rule.has_expired()} - self._expired:
            self._expired.add(rule)
            _log.warning(f"The allow rule '{rule.reason}' has expired, and silences nothing.")
        model, habits, known = self._model.value, self._site.habits_for(records, is_live=is_live), self._knowledge
        if model is not known.model or habits is not known.habits or rules is not known.rules:
            self._knowledge = Knowledge(model, habits, rules)
        report = self._analysis.add(records, self._knowledge)
        flagged = int((report.flows["verdict"] == ATTACK).sum())
        self.counts.update(flows=report.flows.height, flagged=flagged, silenced=report.flows["allowed"].count())
        self.silenced.update(dict(report.silenced.value_counts().iter_rows()))
        return self._counted(report)

    def _counted(self, report: Report) -> Report:
        self.counts["incidents"] += sum(incident.status == "open" for incident in report.incidents)
        return report

    def _load_rules(self, path: Path) -> list[AllowRule]:
        model = self._model.value
        return load_rules(path, [model.rule.novel_class, *np.array(model.schema.classes)[~model.schema.is_benign]])

    def _vitals(self, feed: Feed) -> Vitals:
        model = self._model.value
        stale = self._model.is_stale + self._site.is_stale + bool(self._allow and self._allow.is_stale)
        age_s = time.time() - self._model.modified
        return Vitals(self.counts + feed.counts(), model.rule.false_alarms, model.sha256, age_s, stale)


def find_incidents(model: File, *inputs: File, allow: File | None = None, site: File | None = None) -> list[Incident]:
    """The incidents in captures, logs or folders of them, the earliest first. `site` is a site's name or file."""
    return closed(Sensor(model, allow, site).read(inputs))


def closed(reports: Iterable[Report]) -> list[Incident]:
    """Each incident once, in its final state, the earliest first."""
    final = (incident for report in reports for incident in report.incidents if incident.status == "closed")
    return sorted(final, key=lambda incident: incident.first)


def _load_model(path: Path) -> Model:
    model = Model.load(path)
    if not feature_set(model.schema).is_traffic:
        raise FedidsError(
            f"{path} was trained on a table (schema '{model.schema.name}'), which has no hosts or times. Incidents, "
            f"EVE, --allow and live traffic need a model trained on captures or logs."
        )
    return model
