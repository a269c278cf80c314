"""Which site file a sensor goes by."""

import logging
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from fedids.detection.model import MODEL_FILE
from fedids.errors import FedidsError
from fedids.files import File
from fedids.sensor.learning import FirstLearning
from fedids.sensor.site_view import SiteView
from fedids.site import file
from fedids.site.habits import Habits
from fedids.site.matching import matching_site
from fedids.text import listed
from fedids.traffic.order import time_span
from fedids.traffic.records import Records
from fedids.triage.decisions import Decisions

log = logging.getLogger(__name__)

LEARN_HOURS = 24.0
_MATCH_ROWS, _MATCH_S = 25_000, 600
"""Live traffic is given this long to show whose it is."""
_UNDECIDED = Decisions()
_MISSES = (
    "so the model judges alone. That finds scans, floods and odd flows, and misses new devices, conversations and "
    "commands, spoofing, beacons and silence."
)


class SiteChoice:
    """Chooses the site file: the one that the user named, or the kit's own, or the run's that matches the traffic."""

    def __init__(self, model: Path, site: File | None, learn_hours: float = LEARN_HOURS) -> None:
        beside = {path.stem: path for path in file.site_files(model.parent)} if model.name == MODEL_FILE else {}
        given = None if site is None else file.named(site, list(beside.values()))
        given = given or next(
            (path for path in beside.values() if path.name == file.SITE_FILE and path.parent == model.parent), None
        )
        self._candidates = {} if given else beside
        self.view = SiteView(given) if given else None
        self._seen, self._is_settled, self._said = Records(), False, ""
        self._learn_hours = learn_hours
        self.learning = FirstLearning(self.view, learn_hours) if self.view else None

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
        if not is_live and not habits.hours:
            raise FedidsError(f"The site file {path} has learned nothing yet. Give it traffic with `fedids learn`.")
        if is_live and self.learning and self.learning.until:
            until = f"{datetime.fromtimestamp(self.learning.until, UTC):%Y-%m-%d %H:%M} UTC"
            self._say(f"Site {habits.name} is learning until {until} by the traffic's clock, {_MISSES}")
        return None if is_live else habits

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
        self.learning = FirstLearning(self.view, self._learn_hours)

    def _say(self, text: str) -> None:
        if text != self._said:
            log.info("%s", text)
        self._said = text
