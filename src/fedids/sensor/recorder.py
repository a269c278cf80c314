"""Keeping a sensor's incidents, changes and health in its site file, without holding up the traffic."""

import logging
import time
from io import BytesIO
from pathlib import Path

import polars as pl
from pydantic import ConfigDict

from fedids.detection.findings import Finding
from fedids.errors import FedidsError, validating
from fedids.incidents.changes import keyed
from fedids.incidents.incident import Incident
from fedids.incidents.tracker import Tracker
from fedids.sensor.analysis import Report
from fedids.site.database import BRIEF_WAIT_S, BusyError, writing
from fedids.traffic.live.bookmark import SavedState
from fedids.triage import changes, recording, status
from fedids.triage.attribution import attributed, is_within, spans_of_cases, spans_of_incidents
from fedids.triage.evidence import Evidence
from fedids.triage.status import SensorStatus

SAVE_S = 2.0
_MANY_ROWS, _MOST_KEPT_ROWS, _MOST_UNSAVED = 30_000, 20_000, 20_000
_log = logging.getLogger(__name__)


class _Saved(SavedState):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    incidents: list[Incident]
    changes: list[Finding]
    evidence: list[bytes]


class Recorder:
    """Holds what has yet to be written, and the evidence of cases that are no incidents yet.

    `path` is the file that it last wrote to.
    """

    def __init__(self) -> None:
        self.path: Path | None = None
        self.status: SensorStatus | None = None
        self._incidents: dict[str, Incident] = {}
        self._changes: list[Finding] = []
        self._evidence = Evidence()
        self._has_new_evidence = self._has_failed = False
        self._tried = time.monotonic()

    def add(self, report: Report) -> None:
        self._incidents |= {incident.id: incident for incident in report.incidents}
        self._changes += report.changes
        if report.evidence:
            self._evidence, self._has_new_evidence = self._evidence + report.evidence, True

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._tried >= SAVE_S or self._evidence.patterns.height > _MANY_ROWS

    def save(self, path: Path | None, tracker: Tracker, wait_s: float = BRIEF_WAIT_S) -> None:
        """If there is no file yet, or it is busy or cannot be written, all of it waits for the next time."""
        if not (self._incidents or self._changes or self._has_new_evidence or self.status):
            return
        try:
            if path:
                self._write(path, tracker, wait_s)
        except FedidsError as error:
            if not self._has_failed and not (isinstance(error, BusyError) and wait_s == BRIEF_WAIT_S):
                _log.warning(f"{error} Detection goes on, but its incidents are not recorded there, to be marked.")
                self._has_failed = True
        self._incidents = dict(list(self._incidents.items())[-_MOST_UNSAVED:])
        self._changes = self._changes[-_MOST_UNSAVED:]
        self._evidence, self._tried = self._evidence.map(_fewer), time.monotonic()

    def to_bytes(self) -> bytes:
        evidence = [rows.write_ipc(None, compression="lz4").getvalue() for rows in self._evidence]
        saved = _Saved(incidents=list(self._incidents.values()), changes=self._changes, evidence=evidence)
        return saved.model_dump_json().encode()

    def restore(self, content: bytes) -> None:
        with validating("The incidents that wait to be recorded are damaged"):
            saved = _Saved.model_validate_json(content)
        self._incidents, self._changes = {incident.id: incident for incident in saved.incidents}, saved.changes
        try:
            self._evidence += Evidence(*(pl.read_ipc(BytesIO(rows)) for rows in saved.evidence))
        except (pl.exceptions.PolarsError, OSError, TypeError) as error:
            raise FedidsError(f"The evidence that waits to be recorded is damaged: {error}") from error
        self._has_new_evidence = True

    def _write(self, path: Path, tracker: Tracker, wait_s: float) -> None:
        hosts = self._evidence.patterns["host"].unique()
        incidents = self._incidents | {incident.id: incident for incident in tracker.standing(set(hosts))}
        spans, cases = spans_of_incidents(incidents.values()), spans_of_cases(tracker, hosts)
        if incidents or self._changes or self.status:
            own = incidents and recording.condensed(self._evidence.map(lambda rows: attributed(rows, spans)))
            with writing(path, None, wait_s) as database:
                if own:
                    recording.record(database, incidents.values(), own)
                if self._changes:
                    changes.record(database, keyed(self._changes))
                if self.status:
                    status.record(database, self.status)
            if self._has_failed:
                _log.info(f"Incidents are recorded in {path} again.")
            self.path, self._has_failed = path, False
        waiting = self._evidence.map(lambda rows: rows.filter(is_within(rows, cases)))
        self._evidence = waiting.map(lambda rows: rows.filter(~is_within(rows, spans)))
        self._incidents, self._changes, self.status, self._has_new_evidence = {}, [], None, False


def _fewer(rows: pl.DataFrame) -> pl.DataFrame:
    """Past the limit, it is the hosts with the most rows that lose some, and each keeps its first."""
    if rows.height <= _MOST_KEPT_ROWS:
        return rows
    return rows.sort(pl.int_range(pl.len()).over("host", "kind"), maintain_order=True).head(_MOST_KEPT_ROWS)
