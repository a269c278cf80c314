"""A sensor at work on a feed that never ends: its reports, its health, and the state that outlives it."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from threading import Event
from typing import Protocol

from fedids.errors import FedidsError
from fedids.sensor.analysis import Report
from fedids.sensor.health import REPORT_S, Health, Vitals
from fedids.sensor.outputs.eve import EveWriter
from fedids.sensor.sensor import Sensor
from fedids.sensor.state import State, StateFile
from fedids.text import printable
from fedids.traffic.live.follow import Place
from fedids.traffic.records import Records
from fedids.triage.status import SensorStatus

_log = logging.getLogger(__name__)


class Feed(Protocol):
    """Records as they happen: an `Interface` or a `Follower`.

    `is_idle` says that an empty batch means time passing, and not work still to do. Traffic up to `backlog_until` was
    waiting already at the start.
    """

    name: str
    is_idle: bool
    backlog_until: float

    def batches(self, stop: Event) -> Iterator[Records]:
        """At least one batch a second, perhaps empty, until soon after `stop` is set."""

    def place(self) -> Place | None:
        """Where to go on after the batches so far."""

    def flush(self) -> Records:
        """What is still held back after the last batch."""

    def counts(self) -> Counter[str]:
        """Totals of `packets` or `records`, and of `drops`, `evictions` and `unreadable`."""


class Watch:
    """Runs a sensor on a live feed.

    It goes on from the saved `state`, as `feed` must. What `writer` has yet to summarise is saved with the rest.
    """

    def __init__(self, sensor: Sensor, feed: Feed, state: StateFile, writer: EveWriter) -> None:
        self._sensor, self._feed, self._state, self._writer = sensor, feed, state, writer
        with state.restoring() as saved:
            if saved.analysis:
                sensor.restore(saved.analysis)
            if saved.output:
                writer.restore(saved.output)
            if saved.unrecorded:
                sensor.recorder.restore(saved.unrecorded)
        state.save(self._snapshot)
        self._vitals, self._started = self._take_vitals(), datetime.now(UTC)

    def reports(self, stop: Event, metrics_port: int | None = None) -> Iterator[Report]:
        """Reports until `stop`. Incidents then stay open for the next run, unless the state cannot be kept.

        A report counts as written out when the next is asked for, so a crash may repeat one and never loses one.
        """
        health, reported = Health(self._feed.name), time.monotonic()
        with ExitStack() as stack:
            self._record_status(health)
            stack.callback(self._record_status, health, has_stopped=True)
            stack.callback(self._sensor.stop_learning)
            if metrics_port:
                from fedids.sensor.prometheus import serve_metrics

                stack.enter_context(serve_metrics(metrics_port, lambda: self._vitals))
            try:
                for report in self._saving(self._judged(stop)):
                    yield report
                    self._vitals = self._take_vitals()
                    if time.monotonic() - reported >= REPORT_S:
                        reported = time.monotonic()
                        health.check(self._vitals)
                        self._record_status(health)
            except FedidsError:
                # A batch was cut short. If it can be read again, the next run does so from the state last saved.
                if not (self._state.is_kept and self._feed.place()):
                    yield from self._end()
                raise
            yield from self._end()
        health.report(self._take_vitals())

    def _judged(self, stop: Event) -> Iterator[Report]:
        sensor, before = self._sensor, time.monotonic()
        for number, records in enumerate(self._feed.batches(stop)):
            if not number:
                _log.info(f"Watching {self._feed.name} with model {self._vitals.model_sha256[:12]}.")
            if (dismissed := sensor.reload()).incidents:
                yield dismissed
            now = time.monotonic()
            if records.height or not number:
                yield sensor.analyse(records, is_live=True)
            else:
                yield sensor.account_for(sensor.analysis.wait(now - before if self._feed.is_idle else 0))
            before = now

    def _saving(self, reports: Iterator[Report]) -> Iterator[Report]:
        """Save at once when alerts were written, every few seconds while traffic comes, and else not at all."""
        heard, is_changed = self._feed.counts(), False
        for report in reports:
            owed = self._writer.to_bytes()
            yield report
            is_written = bool(report.incidents or report.changes) or owed != self._writer.to_bytes()
            before, heard = heard, self._feed.counts()
            is_changed |= bool(report.flows.height) or heard != before or not self._state.is_kept
            if is_written or (is_changed and self._state.is_due()):
                self._state.save(self._snapshot)
                is_changed = False

    def _end(self) -> Iterator[Report]:
        sensor = self._sensor
        if self._feed.is_idle and self._state.is_kept:
            yield sensor.account_for(sensor.analysis.pause())
        self._state.save(self._snapshot)
        if self._state.is_kept:
            _log.info(f"Open incidents, and traffic not yet judged, wait in {self._state.path} for the next start.")
        else:
            yield sensor.analyse(self._feed.flush(), is_live=True)
            yield sensor.account_for(sensor.analysis.flush())

    def _snapshot(self) -> State:
        analysis, unrecorded = self._sensor.analysis.to_bytes(), self._sensor.recorder.to_bytes()
        return State(place=self._feed.place(), analysis=analysis, output=self._writer.to_bytes(), unrecorded=unrecorded)

    def _record_status(self, health: Health, *, has_stopped: bool = False) -> None:
        """Say in the site file how the sensor is."""
        sensor, vitals = self._sensor, self._take_vitals()
        until = sensor.site.view.habits.learning_until if sensor.site.view else None
        sensor.recorder.status = SensorStatus(
            source=printable(self._feed.name),
            time=datetime.now(UTC),
            started=self._started,
            has_stopped=has_stopped,
            counts=dict(vitals.counts),
            minutes=[dict(minute) for minute in health.minutes],
            warnings=health.troubles(vitals),
            model_path=printable(str(sensor.model_path.absolute())),
            model_sha256=vitals.model_sha256,
            model_age_s=vitals.model_age_s,
            budget=vitals.budget,
            learning_until=None if until is None else datetime.fromtimestamp(until, UTC),
        )
        sensor.save()

    def _take_vitals(self) -> Vitals:
        return self._sensor.vitals(self._feed.counts(), is_state_kept=self._state.is_kept)
