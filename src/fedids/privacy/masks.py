"""Agreeing on keys with a peer (X25519, HKDF), and stretching a key into a mask (AES-CTR)."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedids.privacy.codec import Codec, Vector
from fedids.privacy.signatures import digest

KEY_SIZE = 32
COORDINATOR = ""
"""The name of the coordinator's end of a channel."""

# A seed makes one mask and no more, so the counter may start at zero.
_FROM_ZERO = modes.CTR(bytes(16))


class Channels:
    """One end of the channels among sites and coordinator.

    Its key pair is never shared out or revealed, so unlike a mask key it can serve for as long as the process
    lives. That halves the key exchanges, and each sum still derives keys of its own.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._key = X25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()
        self._agreed: dict[str, tuple[bytes, bytes]] = {}

    def key(self, peer: str, peer_key: bytes, context: bytes) -> bytes:
        """The key that both ends derive. An unusable public key raises ValueError."""
        if peer not in self._agreed or self._agreed[peer][0] != peer_key:
            self._agreed[peer] = peer_key, self._key.exchange(X25519PublicKey.from_public_bytes(peer_key))
        return _derive(self._agreed[peer][1], "channel", context, self.name, peer)


class Masker:
    """Adds masks to one vector, in place."""

    def __init__(self, codec: Codec, vector: Vector, sum_id: bytes) -> None:
        self._sum_id = sum_id
        self._zeros = bytes(codec.size)
        self._stream = bytearray(codec.size + 16)
        self._words = list(zip(codec.words(vector), codec.words(self._stream), strict=True))

    def add(self, seed: bytes, *, subtract: bool = False) -> None:
        Cipher(algorithms.AES(seed), _FROM_ZERO).encryptor().update_into(self._zeros, self._stream)
        for words, mask in self._words:
            (np.subtract if subtract else np.add)(words, mask, out=words)

    def add_pairwise(self, site: str, key: X25519PrivateKey, peer: str, peer_key: bytes) -> None:
        """Add `site`'s half of a pair of masks, which the peer's half cancels. An unusable key raises ValueError."""
        shared = key.exchange(X25519PublicKey.from_public_bytes(peer_key))
        self.add(_derive(shared, "mask", self._sum_id, site, peer), subtract=site > peer)


def _derive(shared: bytes, purpose: str, context: bytes, *ends: str) -> bytes:
    """The names go in, so that a site which copies another's public key gets no mask or nonce used twice."""
    return HKDF(SHA256(), KEY_SIZE, salt=context, info=digest(purpose, sorted(ends))).derive(shared)
