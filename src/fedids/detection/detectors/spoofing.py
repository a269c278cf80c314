"""An address that another MAC claims or sends from. It is the forger that is named."""

import math
from dataclasses import dataclass, field

import polars as pl

from fedids.detection.detectors.observed import Observed, has_row, remember
from fedids.detection.findings import findings

_IN_USE_S = 600
"""An address from a pool may pass to another MAC once its holder has been quiet for this long."""
_IS_ON_LINK = pl.col("via") != "frame"


@dataclass
class Spoofing:
    """Finds forged addresses, and remembers who has claimed what since the habits were learned.

    `holders` gives each address's MAC and when that was last heard. `leased` gives the MAC to which DHCP gave an
    address, and `own` gives each MAC's own address.
    """

    holders: dict[str, tuple[str, float]] = field(default_factory=dict)
    leased: dict[str, str] = field(default_factory=dict)
    own: dict[str, str] = field(default_factory=dict)

    def find(self, observed: Observed) -> pl.DataFrame:
        claims = observed.traffic.claims
        if claims.is_empty():
            return findings(claims, "spoofing")
        owned = {*observed.roles.owners, *self.holders, *claims.filter(_IS_ON_LINK)["ip"].unique()}
        claims = claims.filter(pl.col("ip").is_in(owned))
        claims = claims.with_columns(is_learned=has_row(claims, observed.habits["macs"], "mac", "ip"))
        forgers = [
            self._forger(observed, *claim) for claim in claims["time", "mac", "ip", "via", "is_learned"].iter_rows()
        ]
        forged = claims.with_columns(forger=pl.Series(forgers, dtype=pl.String), src_ip="ip", dst_ip="peer")
        return findings(forged.drop_nulls("forger"), "spoofing", subject="forger", peer="ip", detail="via", mac="mac")

    def _forger(self, observed: Observed, time: float, mac: str, ip: str, via: str, is_learned: bool) -> str | None:
        """The claimant's own address, or else its MAC, if the claim is a forgery. Any other claim is noted."""
        habits, roles, is_on_link = observed.habits, observed.roles, via != "frame"
        holder, heard = self.holders.get(ip, (roles.owners.get(ip), -math.inf))
        is_in_use = time - heard < _IN_USE_S
        # No honest server leases a fixed address that is in use.
        if via == "dhcp" and not (is_in_use and ip in roles.fixed_addresses and holder not in habits.dhcp_clients):
            remember(self.leased, ip, mac)
        may_speak_for_others = habits.gateways if is_on_link and ip in roles.on_link else habits.routers
        if mac in may_speak_for_others and not (is_learned and is_on_link):
            return None
        if holder not in (None, mac) and (self.leased[ip] != mac if ip in self.leased else not is_learned):
            own = self.own.get(mac) or roles.addresses.get(mac)
            own = own if own != ip and (":" in (own or "")) == (":" in ip) else None
            if not is_on_link:
                # A frame from beyond a router bears the router's MAC, and that router may be new.
                return own if ip in roles.on_link or ip in self.holders else None
            if own or ip in roles.fixed_addresses or is_in_use:
                return own or mac
        if is_on_link or ip in self.holders or ip in roles.on_link:
            remember(self.holders, ip, (mac, time))
        if via == "dhcp" or (is_on_link and ":" not in ip and mac not in self.own):
            remember(self.own, mac, ip)
        return None
