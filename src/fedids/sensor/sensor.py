"""One network's flows to verdicts and incidents, from files or, for a `Watch`, a batch at a time."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from operator import is_not
from pathlib import Path

import numpy as np

from fedids.data.inputs import read_records
from fedids.detection.model import Model, model_path
from fedids.detection.overlapped import read_ahead
from fedids.errors import FedidsError
from fedids.features.sets import feature_set
from fedids.files import File
from fedids.incidents.allow import AllowRule, load_rules
from fedids.incidents.incident import Incident
from fedids.sensor.analysis import Analysis, Knowledge, Report
from fedids.sensor.health import Vitals
from fedids.sensor.recorder import Recorder
from fedids.sensor.reloading import Reloading
from fedids.sensor.sites import LEARN_HOURS, SiteChoice
from fedids.site.database import BRIEF_WAIT_S
from fedids.tables.schema import ATTACK
from fedids.traffic.order import Continuity
from fedids.traffic.records import Records
from fedids.triage.devices import raised

_LONG_WAIT_S = 60.0
_log = logging.getLogger(__name__)


class Sensor:
    """Judges one network's traffic, and keeps its model, site file and allow rules up to date.

    `counts` totals `flows`, `flagged`, `silenced` and `incidents`; `silenced` counts records by a rule's reason.

    Unless `record` is false, incidents and changes are kept in the site file.
    """

    def __init__(
        self,
        model: File,
        allow: File | None = None,
        site: File | None = None,
        learn_hours: float = LEARN_HOURS,
        *,
        record: bool = True,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.silenced: Counter[str] = Counter()
        self.model_path = model_path(model)
        self._model = Reloading(self.model_path, _load_model)
        self._allow = Reloading(Path(allow), self._load_rules) if allow else None
        self.site = SiteChoice(self.model_path, site, learn_hours)
        self.analysis, self._knowledge = Analysis(), Knowledge(self._model.value)
        self.recorder, self._is_recording, self._is_live = Recorder(), record, True
        self._dismissed: frozenset[str] = frozenset()
        self._expired: set[AllowRule] = set()

    def read(self, paths: Iterable[File]) -> Iterator[Report]:
        """A report for each batch of files or folders. At the end, even one that an error brings, all incidents close.

        An input that follows the one before in time carries on from it. Any other is taken for another network's.
        """
        continuity = Continuity()
        try:
            for path in paths:
                batches = read_records(Path(path))  # A thread that waits on a pipe could not be interrupted.
                for number, records in enumerate(
                    batches if Path(path).is_fifo() or str(path) == "-" else read_ahead(batches)
                ):
                    if continuity.is_broken_by(records.flows, is_new_input=not number):
                        yield self.account_for(self.analysis.flush())
                        self.analysis, self.recorder = Analysis(), Recorder()
                        self.site.begin()
                    yield self.analyse(records, is_live=False)
        except FedidsError:
            yield self.account_for(self.analysis.flush())
            raise
        yield self.account_for(self.analysis.flush())

    def restore(self, content: bytes) -> None:
        """Go on from the saved analysis of an earlier process, with the site that it went by."""
        self.analysis.restore(content)
        self.site.resume(self.analysis.site)

    def reload(self) -> Report:
        """Load the files that have changed, and close the incidents that were marked harmless meanwhile."""
        self._model.refresh()
        if self._allow:
            self._allow.refresh()
        if self.site.view:
            self.site.view.refresh()
        before, self._dismissed = self._dismissed, self.site.decisions.dismissed
        return self.account_for(self.analysis.dismiss(() if before is self._dismissed else self._dismissed))

    def analyse(self, records: Records, *, is_live: bool) -> Report:
        learning = self.site.learning
        if not (is_live and records.height and learning and learning.is_on):
            return self._judge(records, is_live=is_live)
        before, after = learning.split(records)
        report = self._judge(before, is_live=True)
        if learning.is_due:
            self.save(_LONG_WAIT_S)
            learning.go_on()
        return report.followed_by(self._judge(after, is_live=True)) if after.height else report

    def stop_learning(self) -> None:
        if self.site.learning:
            self.site.learning.stop()

    def _judge(self, records: Records, *, is_live: bool) -> Report:
        rules = self._allow.value if self._allow else self._knowledge.rules
        for rule in {rule for rule in rules if rule.has_expired()} - self._expired:
            self._expired.add(rule)
            _log.warning(f"The allow rule '{rule.reason}' has expired, and silences nothing.")
        model, habits, known = self._model.value, self.site.habits_for(records, is_live=is_live), self._knowledge
        decisions, self._is_live = self.site.decisions, is_live
        if any(
            map(is_not, (model, habits, rules, decisions), (known.model, known.habits, known.rules, known.decisions))
        ):
            self._knowledge = Knowledge(model, habits, rules, decisions)
        report = self.analysis.add(
            records, self._knowledge, with_evidence=self._is_recording and self.site.may_have_file
        )
        flagged = int((report.flows["verdict"] == ATTACK).sum())
        self.counts.update(flows=report.flows.height, flagged=flagged, silenced=report.flows["allowed"].count())
        self.silenced.update(dict(report.silenced.value_counts().iter_rows()))
        return self.account_for(report)

    def account_for(self, report: Report) -> Report:
        """Count and record a report, and give it with each severity raised by the importance of its devices."""
        self.counts["incidents"] += sum(incident.status == "open" for incident in report.incidents)
        if self._is_recording and self.site.may_have_file:
            self.recorder.add(report)
            if report.now == inf or (self.recorder.is_due and not self._is_live):
                self.save(_LONG_WAIT_S)
            elif self.recorder.is_due or (self._is_live and (report.incidents or report.changes)):
                self.save()
        levels = self.site.decisions.importances
        return replace(report, incidents=[raised(incident, levels) for incident in report.incidents])

    def save(self, wait_s: float = BRIEF_WAIT_S) -> None:
        """Write what waits to be recorded."""
        if self._is_recording:
            self.recorder.save(self.site.view.path if self.site.view else None, self.analysis.tracker, wait_s)

    def _load_rules(self, path: Path) -> list[AllowRule]:
        model = self._model.value
        return load_rules(path, [model.rule.novel_class, *np.array(model.schema.classes)[~model.schema.is_benign]])

    def vitals(self, feed_counts: Counter[str], *, is_state_kept: bool) -> Vitals:
        model = self._model.value
        stale = self._model.is_stale + self.site.is_stale + bool(self._allow and self._allow.is_stale)
        age_s = time.time() - self._model.modified
        return Vitals(self.counts + feed_counts, model.rule.false_alarms, model.sha256, age_s, stale, is_state_kept)


def find_incidents(model: File, *inputs: File, allow: File | None = None, site: File | None = None) -> list[Incident]:
    """The incidents in captures, logs or folders of them, the earliest first. `site` is a site's name or file.

    They are also recorded in the site file, where `mark` finds them.
    """
    return closed(Sensor(model, allow, site).read(inputs))


def closed(reports: Iterable[Report]) -> list[Incident]:
    """The incidents of these reports, each once and in its final state, the earliest first."""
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
