"""A steady device that has gone silent, told apart from a sensor that has gone deaf."""

from dataclasses import dataclass, field

import polars as pl

from fedids.detection.detectors.observed import Observed
from fedids.detection.findings import Finding, as_frame
from fedids.site.habits import MINUTE_S
from fedids.site.learning import speakers

_MISSED_SLOTS, _SHORTEST_MINUTES = 3, 5
_TRUSTED_HOURS = 20
"""A day's history shows that a device is never switched off. An industrial one is taken to be so from the start."""


@dataclass
class Silence:
    """Time is counted in `minutes` in which any traffic came, so that none passes while the sensor hears nothing.

    `heard` has, for each steady device, the count up to which it is accounted for, and its address and time then.
    """

    minutes: int = 0
    minute: int = 0
    heard: dict[str, tuple[float, str, float]] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        steady, found = observed.roles.steady, list[Finding]()
        if not steady:
            return as_frame(found)
        spoken = (
            speakers(observed.traffic)
            .group_by("device", minute=(pl.col("time") // MINUTE_S).cast(pl.Int64))
            .agg(pl.max("ip", "time"), pl.max("duration_s"))
        )
        for minute, device, ip, time, duration_s in spoken.sort("minute", "device")[
            "minute", "device", "ip", "time", "duration_s"
        ].iter_rows():
            if minute > self.minute:
                found += self._overdue(minute, observed)
            if device in steady:
                # A log tells of a long connection only once, so as long again is allowed for.
                until = self.minutes + (duration_s / MINUTE_S if duration_s > MINUTE_S else 0)
                self.heard[device] = max(until, self.heard.get(device, (0,))[0]), ip, time
        return as_frame(found)

    def _overdue(self, minute: int, observed: Observed) -> list[Finding]:
        """Begin a minute, and report the devices whose time has run out. If most are quiet, it is the sensor."""
        self.minute, self.minutes, now = minute, self.minutes + 1, float(minute * MINUTE_S)
        steady = observed.roles.steady
        lateness = {
            device: (self.minutes - until) / max(_MISSED_SLOTS * steady[device], _SHORTEST_MINUTES)
            for device, (until, _, _) in self.heard.items()
            if device in steady
        }
        overdue = [device for device, late in lateness.items() if late > 1]
        if not overdue:
            return []
        is_deaf = len(lateness) > 1 and 2 * sum(late > 0.5 for late in lateness.values()) > len(lateness)
        found = []
        for device in overdue:
            _, ip, time = self.heard.pop(device)
            is_trusted = observed.habits.hours >= _TRUSTED_HOURS or device in observed.roles.industrial
            found.append(
                Finding(
                    None,
                    now,
                    "silence",
                    ip,
                    ip,
                    time,
                    now,
                    ip,
                    ip,
                    is_change=is_deaf or not is_trusted,
                    detail="deaf" * is_deaf,
                    usual=steady[device],
                )
            )
        return found
