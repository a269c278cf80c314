"""A kit: the folder that makes a machine one party of a fleet."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from pydantic import BaseModel, Field

from fedids.errors import FedidsError, validating
from fedids.files import lock_folder
from fedids.privacy.keys import Roster

SERVER, ADMIN, SITE = "server", "admin", "site"
CONFIG, ROSTER, KEYS = "kit.json", "roster.json", "keys.json"
AUTHORITY, CERTIFICATE, TLS_KEY = "authority.pem", "certificate.pem", "tls.key"

_CHAIN = CERTIFICATE, AUTHORITY
_NOTICE = timedelta(days=30)
_SETTLING_S = 2.0


class KitConfig(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Who a party is, where the server is, and how long a connection may be silent before it counts as lost."""

    format: Literal[1] = 1
    name: str
    host: str
    port: int = Field(ge=1, le=65535)
    silence_s: float = Field(ge=3, le=3600)

    @property
    def role(self) -> str:
        return self.name if self.name in (SERVER, ADMIN) else SITE

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Kit:
    """A party's kit as it was loaded: its folder, who the party is, and who else is in the fleet."""

    path: Path
    config: KitConfig
    roster: Roster

    @classmethod
    def load(cls, path: Path, role: str) -> Self:
        wanted = f"Give the folder that `fedids fleet init` made for {'this site' if role == SITE else f'the {role}'}."
        if not (path / CONFIG).is_file():
            raise FedidsError(f"There is no kit at {path}. {wanted}")
        with validating(f"{path / CONFIG} is damaged", "Copy the kit again."):
            config = KitConfig.model_validate_json((path / CONFIG).read_text(encoding="utf-8-sig", errors="replace"))
        if config.role != role:
            raise FedidsError(f"{path} is the kit of {config.name}. {wanted}")
        return cls(path, config, Roster.load(path / ROSTER))

    @property
    def expires(self) -> datetime:
        """The end of the certificate's validity. Fails unless the kit's own authority signed it."""
        try:
            own, root = (x509.load_pem_x509_certificate((self.path / name).read_bytes()) for name in _CHAIN)
            own.verify_directly_issued_by(root)
        except (ValueError, InvalidSignature) as error:
            message = f"The certificates in {self.path} are damaged or come from different kits. Copy the kit again."
            raise FedidsError(message) from error
        return own.not_valid_after_utc

    def check_expiry(self) -> None:
        if (now := datetime.now(UTC)) > self.expires:
            raise FedidsError(self.expiry_notice(self.expires, now))

    def expiry_notice(self, expires: datetime, now: datetime) -> str:
        """Nothing until the last 30 days, and then a text that changes once a day."""
        left, advice = expires - now, "Issue new kits with `fedids fleet renew`."
        if left < timedelta(0):
            return f"The certificate in {self.path} expired on {expires:%Y-%m-%d} (today is {now:%Y-%m-%d}). {advice}"
        if left < _NOTICE:
            return f"The certificate in {self.path} expires on {expires:%Y-%m-%d} (days left: {left.days}). {advice}"
        return ""

    def lock(self) -> None:
        """Hold the kit until this process ends: two processes under one name would keep disconnecting each other."""
        try:
            lock_folder(self.path)
        except BlockingIOError:
            raise FedidsError(f"Another process is running with {self.path}. Stop it first.") from None

    def issued(self) -> list[bytes | None]:
        """The content of each file that comes from the certificate authority."""
        files = (self.path / name for name in (CONFIG, ROSTER, KEYS, AUTHORITY, CERTIFICATE, TLS_KEY))
        return [file.read_bytes() if file.exists() else None for file in files]

    def await_replacement(self, loaded: list[bytes | None]) -> None:
        """Return once a newer kit has been copied over this one, and the copying has come to rest."""
        before = loaded
        while True:
            time.sleep(_SETTLING_S)
            now = self.issued()
            if now == before != loaded:
                return
            before = now
