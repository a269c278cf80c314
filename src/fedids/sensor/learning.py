"""A live sensor's learning first, where its site file is empty."""

import time
from contextlib import suppress
from dataclasses import replace
from math import inf

from fedids.detection.learning import Learner
from fedids.sensor.site_view import SiteView
from fedids.site import file
from fedids.site.database import BusyError
from fedids.site.habits import Habits
from fedids.site.suspects import Suspects
from fedids.traffic.order import split_at, time_span
from fedids.traffic.records import Records

_SAVE_S, _HOLD_S = 600, 300
"""It saves this often, all but the latest traffic: an incident opens some time after its first flows."""
_MANY_ROWS = 50_000


class FirstLearning:
    """A live sensor's first hours, in which it learns the site's habits.

    Traffic is learned after it was judged, so that what the model reports in it is left out.
    """

    def __init__(self, view: SiteView, hours: float) -> None:
        self._view, self._hours, self._learner = view, hours, Learner()
        self._unsaved, self._saved, self._is_over = list[Records](), time.monotonic(), False
        self.until: float | None = None

    @property
    def is_on(self) -> bool:
        return self._view.habits.learning_until is not None or not self._view.habits.hours

    def split(self, records: Records) -> tuple[Records, Records]:
        """The records that are to be learned, and those that come after the time for it."""
        self.until = self._view.habits.learning_until or self.until or time_span(records)[0] + 3600 * self._hours
        before, after = split_at(records, self.until)
        self._unsaved.append(before)
        self._is_over = bool(after.height)
        return before, after

    @property
    def is_due(self) -> bool:
        is_first = self._view.habits.learning_until is None
        return self._is_over or is_first or time.monotonic() - self._saved > _SAVE_S or self._rows > _MANY_ROWS

    def go_on(self) -> None:
        """Save, unless `fedids learn` is at work on the same file. In a flood, nothing is held back."""
        holds_back = not self._is_over and 0 < self._rows <= _MANY_ROWS
        with suppress(BusyError):
            self._save(time_span(Records.concat(self._unsaved))[1] - _HOLD_S if holds_back else inf, waits=False)

    def stop(self) -> None:
        if self._rows:
            self._save(inf, waits=True)

    @property
    def _rows(self) -> int:
        return sum(part.height for part in self._unsaved)

    def _save(self, before: float, *, waits: bool) -> None:
        ready, held = split_at(Records.concat(self._unsaved), before)
        until = None if self._is_over or not self.is_on else self.until

        def change(habits: Habits) -> Habits:
            self._learner.suspects = Suspects.load(self._view.path)
            habits = self._learner.add(habits, ready)
            self._learner.suspects.log_left_out(f"Site {habits.name}")
            return replace(habits, learning_until=until)

        self._view.habits = file.update(self._view.path, change, waits=waits)
        self._unsaved, self._saved, self.until = [held], time.monotonic(), until
