"""A steady device that has gone silent, told apart from a sensor that has gone deaf."""

from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from fedids.detection.detectors.observed import Observed
from fedids.detection.findings import Finding, as_frame
from fedids.site.habits import MINUTE_S
from fedids.site.learning import speakers
from fedids.site.networks import LOCAL

_MISSED_SLOTS, _SHORTEST_MINUTES = 3, 5
_TRUSTED_HOURS = 20
"""A day's history shows that a device is never switched off. An industrial one is taken to be so from the start."""


class Heard(NamedTuple):
    """A device is accounted for `until` so many minutes. It has no `time` if it was not heard since the start.

    It `is_called` if the sensor has since heard a client try in vain to connect to it.
    """

    until: float
    address: str
    time: float | None = None
    is_called: bool = False


@dataclass
class Silence:
    """Time is counted in the `minutes` in which any traffic came, so none passes while the sensor hears nothing."""

    minutes: int = 0
    minute: int = 0
    heard: dict[str, Heard] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        steady, found = observed.roles.steady, list[Finding]()
        if not steady:
            return as_frame(found)
        if not self.minutes:
            self.heard = {device: Heard(1, observed.habits.address_of.get(device, device)) for device in steady}
        minute = (pl.col("time") // MINUTE_S).cast(pl.Int64)
        calls = observed.traffic.flows.filter(src_flags="S", dst_packets=0, server_zone=LOCAL)
        spoken = (
            pl.concat([speakers(observed.traffic), calls.select("time", device="server")], how="diagonal")
            .group_by(minute.alias("minute"), pl.when(pl.col("device").is_in(steady)).then("device"))
            .agg(pl.max("ip", "duration_s"), pl.col("time").filter(pl.col("ip").is_not_null()).max())
        )
        for minute, device, ip, duration_s, time in spoken.sort("minute", "device").iter_rows():
            if minute > self.minute:
                found += self._begin(minute, observed)
            if ip is None:
                if (heard := self.heard.get(device)) and heard.until < self.minutes:
                    self.heard[device] = heard._replace(is_called=True)
            elif device in steady:
                # A log has one row for a long connection, however much more of it is to come.
                until = self.minutes + (duration_s / MINUTE_S if duration_s > MINUTE_S else 0)
                self.heard[device] = Heard(max(until, self.heard.get(device, (0,))[0]), ip, time)
        return as_frame(found)

    def _begin(self, minute: int, observed: Observed) -> list[Finding]:
        """The devices whose time has run out by this minute. If most are quiet, or all were, it is the sensor."""
        gap, steady = minute - self.minute if self.minutes else 1, observed.roles.steady
        self.minute, self.minutes = minute, self.minutes + 1

        def lateness(minutes: int) -> dict[str, float]:
            return {
                device: (minutes - heard.until) / max(_MISSED_SLOTS * steady[device], _SHORTEST_MINUTES)
                for device, heard in self.heard.items()
                if device in steady
            }

        late, now = lateness(self.minutes), float(minute * MINUTE_S)
        found = [self._silent(device, late, now, observed) for device in late if late[device] > 1]
        if gap > _SHORTEST_MINUTES and _most_are_over(1, lateness(self.minutes + gap - 1)):
            found.append(
                Finding(
                    None,
                    now,
                    "silence",
                    "",
                    "",
                    now - gap * MINUTE_S,
                    now,
                    "",
                    "",
                    is_change=True,
                    detail="outage",
                    amount=gap,
                )
            )
        return found

    def _silent(self, device: str, late: dict[str, float], now: float, observed: Observed) -> Finding:
        _, ip, time, is_called = self.heard.pop(device)
        is_deaf = len(late) > 1 and _most_are_over(0.5, late) and not is_called
        detail = "deaf" if is_deaf else "absent" if time is None else ""
        is_trusted = observed.habits.hours >= _TRUSTED_HOURS or device in observed.roles.industrial
        evidence = {
            "detail": detail,
            "usual": observed.roles.steady[device],
            "is_change": bool(detail) or not is_trusted,
        }
        return Finding(None, now, "silence", ip, ip, time or now, now, ip, ip)._replace(**evidence)  # type: ignore[arg-type]


def _most_are_over(limit: float, lateness: dict[str, float]) -> bool:
    return 2 * sum(late > limit for late in lateness.values()) > len(lateness)
