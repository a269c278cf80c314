"""What a site's signature covers, and how it is checked."""

import hashlib
import hmac

import msgpack
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Proof = tuple[bytes, int, bytes]
"""What a peer needs to check a forwarded answer: the digest of its request, its `minimum` and its signature."""

TAGGED = ("share", "mask", "unmask")
"""No peer has to check these stages' answers, so an HMAC tag stands in for the far slower signature."""


def digest(*parts: object) -> bytes:
    """SHA-256 of an encoding in which no two lists of parts look alike."""
    return hashlib.sha256(msgpack.packb(parts)).digest()


def statement(sum_id: bytes, stage: str, data: bytes, boxes: dict[str, bytes]) -> bytes:
    """What a site answers, tied to the sum and the stage."""
    return digest("fedids answer 1", sum_id, stage, hashlib.sha256(data).digest(), boxes)


def to_sign(stated: bytes, asked: bytes, minimum: int) -> bytes:
    """A statement, the digest of the very request that it answers, and the site's minimum."""
    return b"%b%d:%b" % (stated, minimum, asked)


def tag(key: bytes, signed: bytes) -> bytes:
    return hmac.digest(key, signed, "sha256")


def is_signed(public_key: bytes, stated: bytes, proof: Proof) -> bool:
    asked, minimum, signature = proof
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, to_sign(stated, asked, minimum))
    except InvalidSignature:
        return False
    return True
