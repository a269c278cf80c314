"""An address that another MAC claims or sends from. It is the forger that is named."""

from dataclasses import dataclass, field

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row
from fedids.detection.findings import Finding, as_frame

_IN_USE_S = 600
"""An address that was not assigned for good may pass to another MAC once its holder has been quiet for this long."""
_MOST_ADDRESSES = 50_000


@dataclass
class Spoofing:
    """`holders` has the MAC that last rightly claimed each address, and when; `leased` are addresses from DHCP."""

    holders: dict[str, tuple[str, float]] = field(default_factory=dict)
    leased: dict[str, str] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        habits, claims = observed.habits, observed.traffic.claims
        learned = habits["macs"]
        # Frames from beyond a router bear its MAC, so only an address that is claimed on the link has an owner.
        on_link = learned.filter(pl.col("via") != "frame")
        owners = dict(learned.filter(~pl.col("mac").is_in(habits.routers))["ip", "mac"].iter_rows())
        fixed = set(on_link["ip"]) - set(on_link.filter(via="dhcp")["ip"])
        claims = claims.with_columns(is_learned=has_row(claims, learned, "mac", "ip")).filter(
            (pl.col("via") != "frame")
            | pl.col("ip").is_in({*on_link["ip"], *self.holders, *claims.filter(pl.col("via") != "frame")["ip"]})
        )
        grouped = claims.group_by("mac", "ip", "via", "peer", minute=pl.col("time") // 60, maintain_order=True).agg(
            pl.first("time", "is_learned"), end=pl.max("time"), records=pl.len()
        )
        found = []
        for mac, ip, via, peer, _, time, is_learned, end, records in grouped.iter_rows():
            holder, heard = self.holders.get(ip, (owners.get(ip), None))
            if via == "dhcp" and len(self.leased) < _MOST_ADDRESSES:
                self.leased[ip] = mac
            is_rightful = self.leased.get(ip) == mac or (is_learned and ip not in self.leased) or holder in (None, mac)
            is_in_use = heard is not None and time - heard < _IN_USE_S
            own = self._own_address(mac, ip, observed) if not is_rightful else None
            if is_rightful or not (ip in fixed or is_in_use or own):
                if via != "frame" and (ip in self.holders or len(self.holders) < _MOST_ADDRESSES):
                    self.holders[ip] = mac, time
            elif mac not in habits.routers and (via != "frame" or own):
                found.append(
                    Finding(
                        None,
                        time,
                        "spoofing",
                        own or mac,
                        ip,
                        time,
                        end,
                        ip,
                        peer or ip,
                        records=records,
                        detail=via,
                        mac=mac,
                    )
                )
        return as_frame(found)

    def _own_address(self, mac: str, forged: str, observed: Observed) -> str | None:
        """The address that a forger rightly has."""
        recent = (ip for ip, (holder, _) in self.holders.items() if holder == mac)
        learned = observed.habits["macs"].filter(mac=mac)["ip"].reverse()
        return next((ip for ip in (*recent, *learned) if ip != forged and (":" in ip) == (":" in forged)), None)
