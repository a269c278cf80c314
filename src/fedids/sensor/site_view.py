"""A site file as a sensor has it in memory."""

import logging
from pathlib import Path

from fedids.errors import FedidsError
from fedids.site import file
from fedids.site.database import BRIEF_WAIT_S, WAIT_S, BusyError, reading, revisions
from fedids.triage.decisions import Decisions

_log = logging.getLogger(__name__)


class SiteView:
    """A site's habits and its user's decisions, which `refresh` loads again if they have changed.

    A file that is bad at the start is an error. One that goes bad later leaves what was last loaded in use.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.is_stale = path, False
        self._revisions = revisions(path)
        self.habits, self.decisions = file.load(path), self._read_decisions(WAIT_S)

    def refresh(self) -> None:
        """Load the habits or the user's decisions again if they have changed, which recording an incident does not."""
        try:
            now = revisions(self.path, BRIEF_WAIT_S)
            if now.verdicts != self._revisions.verdicts:
                self.decisions = self._read_decisions(BRIEF_WAIT_S)
            if now.habits != self._revisions.habits:
                self.habits = file.load(self.path, BRIEF_WAIT_S)
                _log.info(f"Reloaded {self.path}.")
        except BusyError:
            return
        except FedidsError as error:
            if not self.is_stale:
                _log.warning(f"The last good {self.path.name} stays in use. {error}")
            self.is_stale = True
        else:
            self._revisions, self.is_stale = now, False

    def _read_decisions(self, wait_s: float) -> Decisions:
        with reading(self.path, wait_s) as database:
            return Decisions.read(database)
