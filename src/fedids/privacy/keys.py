"""What the certificate authority issues for sums: a public roster for everyone, and secret keys for each site."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ConfigDict, Field

from fedids.errors import FedidsError, validating
from fedids.files import write_atomically
from fedids.privacy.paillier import MODULUS_BITS, PrivateKey, PublicKey, generate_key
from fedids.privacy.signatures import digest

Key = Annotated[bytes, Field(min_length=32, max_length=32)]


class _KeyFile(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="hex", val_json_bytes="hex", hide_input_in_errors=True
    )
    secret: ClassVar[bool]

    format: Literal[1] = 1

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2).encode(), secret=self.secret)

    @classmethod
    def load(cls, path: Path) -> Self:
        kind = "a site's key file" if cls.secret else "a roster"
        with validating(f"{path} is not {kind}", "Copy it again from the kit."):
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))


class Roster(_KeyFile):
    """Who is in the fleet. It holds no secret, and is all that the coordinator gets."""

    secret = False

    signing: dict[str, Key]
    paillier: PublicKey | None = None

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(self.signing)


class SiteKeys(_KeyFile):
    """One site's secrets. Every site holds the same Paillier key."""

    secret = True

    name: str
    signing: Key = Field(repr=False)
    paillier: PrivateKey | None = Field(default=None, repr=False)

    @property
    def public(self) -> bytes:
        """The key that the roster lists for this site."""
        return Ed25519PrivateKey.from_private_bytes(self.signing).public_key().public_bytes_raw()

    @cached_property
    def group_key(self) -> bytes:
        """A key that all sites have and the coordinator lacks, derived from the Paillier key that every kit holds.

        A run on one machine may have no Paillier key, and this one is then no secret.
        """
        return digest("fedids group key", hex(self.paillier.p) if self.paillier else None)


Issued = tuple[Roster, dict[str, SiteKeys]]


def issue_keys(sites: Iterable[str], *, paillier: bool, paillier_bits: int = MODULUS_BITS) -> Issued:
    """Keys for a new fleet. A shorter Paillier key than the default is for tests alone."""
    names = Counter(sites)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise FedidsError(f"Two sites are named '{repeated[0]}'. Give each its own name.")
    shared = generate_key(paillier_bits) if paillier else None
    return _issued({name: secrets.token_bytes(32) for name in names}, shared)


def add_site(keys: Mapping[str, SiteKeys], name: str) -> Issued:
    """Admit a site. The others keep their keys, and need the new roster."""
    if name in keys:
        raise FedidsError(f"The fleet already has a site named '{name}'. Choose another name.")
    signing = {site: own.signing for site, own in keys.items()} | {name: secrets.token_bytes(32)}
    return _issued(signing, next((own.paillier for own in keys.values()), None))


def remove_site(keys: Mapping[str, SiteKeys], name: str) -> Issued:
    """Expel a site. It knows the Paillier key, so the others get a new one."""
    if name not in keys:
        raise FedidsError(f"The fleet has no site named '{name}'. Its sites are {', '.join(keys)}.")
    old = keys[name].paillier
    shared = generate_key(old.public.n.bit_length()) if old else None
    return _issued({site: own.signing for site, own in keys.items() if site != name}, shared)


def _issued(signing: Mapping[str, bytes], shared: PrivateKey | None) -> Issued:
    keys = {name: SiteKeys(name=name, signing=key, paillier=shared) for name, key in signing.items()}
    public = {name: own.public for name, own in keys.items()}
    return Roster(signing=public, paillier=shared.public if shared else None), keys
