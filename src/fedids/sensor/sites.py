"""Which site file a sensor goes by, and its learning first where that is empty."""

import logging
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from fedids.detection.learning import Learner
from fedids.detection.model import MODEL_FILE
from fedids.errors import FedidsError
from fedids.files import File
from fedids.sensor.site_view import SiteView
from fedids.site import file
from fedids.site.database import BusyError
from fedids.site.habits import Habits
from fedids.site.matching import matching_site
from fedids.text import listed
from fedids.traffic.order import split_at, time_span
from fedids.traffic.records import Records
from fedids.triage.decisions import Decisions

log = logging.getLogger(__name__)

LEARN_HOURS = 24.0
_MATCH_ROWS, _MATCH_S = 25_000, 600
"""Live traffic is given this long to show whose it is."""
_SAVE_S = 600
_UNDECIDED = Decisions()
_MISSES = (
    "so the model judges alone. That finds scans, floods and odd flows, and misses new devices, conversations and "
    "commands, spoofing, beacons and silence."
)


class SiteChoice:
    """The site that the user named, or else the kit's own, or else that of the run's which the traffic plainly is."""

    def __init__(self, model: Path, site: File | None, learn_hours: float = LEARN_HOURS) -> None:
        beside = {path.stem: path for path in file.site_files(model.parent)} if model.name == MODEL_FILE else {}
        if site is not None and str(site) not in beside and not Path(site).exists():
            names = f" The run's sites are {listed(beside)}." if beside else ""
            raise FedidsError(f"There is no site {site}. Make its file with `fedids learn`.{names}")
        given = beside.get(str(site)) or (file.site_path(site) if site is not None else None)
        given = given or next(
            (path for path in beside.values() if path.name == file.SITE_FILE and path.parent == model.parent), None
        )
        self._candidates = {} if given else beside
        self.view = SiteView(given) if given else None
        self._seen, self._is_settled, self._said = Records(), False, ""
        self._learn_hours, self._learner, self._unsaved, self._saved = (
            learn_hours,
            Learner(),
            list[Records](),
            time.monotonic(),
        )

    @property
    def is_stale(self) -> bool:
        return bool(self.view and self.view.is_stale)

    @property
    def may_have_file(self) -> bool:
        return self.view is not None or not self._is_settled

    @property
    def decisions(self) -> Decisions:
        return self.view.decisions if self.view else _UNDECIDED

    def begin(self) -> None:
        """Forget the choice, for the traffic of another network."""
        if self._candidates:
            self.view, self._seen, self._is_settled = None, Records(), False

    def resume(self, name: str | None) -> None:
        """Go on with the site that an earlier process chose."""
        if name in self._candidates:
            self._choose(self._candidates[name])

    def habits_for(self, records: Records, *, is_live: bool) -> Habits | None:
        """None while there is no site to go by."""
        if self.view is None and not self._is_settled:
            self._match(records, is_live=is_live)
        if self.view is None:
            return None
        habits, path = self.view.habits, self.view.path
        if habits.hours and habits.learning_until is None:
            self._say(f"This is site {habits.name}, as {path} knows it from {habits.hours:,.1f} hours of traffic.")
            return habits
        if not is_live:
            if habits.hours:
                return habits
            raise FedidsError(f"The site file {path} has learned nothing yet. Give it traffic with `fedids learn`.")
        return self._learn(records, habits)

    def save(self, *, is_done: bool = False, waits: bool = True) -> None:
        """Write what a sensor has learned since the last time."""
        if self.view and (self._unsaved or is_done):
            until, unsaved = None if is_done else self.view.habits.learning_until, Records.concat(self._unsaved)
            self.view.habits = file.update(
                self.view.path,
                lambda habits: replace(self._learner.add(habits, unsaved), learning_until=until),
                waits=waits,
            )
        self._unsaved, self._saved = [], time.monotonic()

    def _learn(self, records: Records, habits: Habits) -> Habits | None:
        if self.view is None or not records.height:
            return None
        until = habits.learning_until or time_span(records)[0] + 3600 * self._learn_hours
        self.view.habits = replace(habits, learning_until=until)
        self._say(
            f"Site {habits.name} is learning until {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M} UTC by the "
            f"traffic's clock, {_MISSES}"
        )
        before, after = split_at(records, until)
        self._unsaved.append(before)
        if (
            after.height
            or habits.learning_until is None
            or time.monotonic() - self._saved > _SAVE_S
            or sum(part.height for part in self._unsaved) > _MATCH_ROWS
        ):
            try:
                self.save(is_done=bool(after.height), waits=False)
            except BusyError:  # `fedids learn` is at work on the same file.
                return None
        return self.habits_for(after, is_live=True) if after.height and self.view.habits.hours else None

    def _match(self, records: Records, *, is_live: bool) -> None:
        if self._candidates and records.height:
            self._seen = Records.concat([self._seen, records])
            if name := matching_site(self._seen, self._sites):
                return self._choose(self._candidates[name])
            first, last = time_span(self._seen)
            if is_live and self._seen.height < _MATCH_ROWS and last - first < _MATCH_S:
                return None
        elif self._candidates:
            return None
        self._is_settled, self._seen = True, Records()
        problem = (
            f"The traffic is not plainly that of {listed(self._candidates)}"
            if self._candidates
            else "There is no site file"
        )
        return self._say(f"{problem}, {_MISSES} Give one with --site.")

    @cached_property
    def _sites(self) -> dict[str, Habits]:
        return {name: file.load(path) for name, path in self._candidates.items()}

    def _choose(self, path: Path) -> None:
        self.view, self._seen = SiteView(path), Records()

    def _say(self, text: str) -> None:
        if text != self._said:
            log.info("%s", text)
        self._said = text
