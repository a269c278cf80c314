"""Agreeing on keys with a peer (X25519, HKDF), and stretching a key into a mask (AES-CTR)."""

from collections.abc import Mapping
from itertools import count

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedids.privacy.codec import Codec, Vector
from fedids.privacy.signatures import digest

KEY_SIZE = 32
COORDINATOR = ""
"""The name of the coordinator's end of a channel."""

_COUNT_SIZE = 8
# A seed makes one mask and no more, so the counter may start at zero.
_FROM_ZERO = modes.CTR(bytes(16))


class Channels:
    """One end of the channels among sites and coordinator.

    Its key pair is never shared out or revealed, so unlike a mask key it can serve a whole run. That halves the key
    exchanges.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._key = X25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()
        self._agreed: dict[str, tuple[bytes, bytes, AESGCM]] = {}
        self._sent = count()

    def connect(self, peer: str, peer_key: bytes) -> bytes:
        """The key that both ends derive, for boxes between sites and for tags. An unusable one raises ValueError."""
        if peer not in self._agreed or self._agreed[peer][0] != peer_key:
            key = _agree(self._key, peer_key, "channel", b"", self.name, peer)
            self._agreed[peer] = peer_key, key, AESGCM(key)
        return self._agreed[peer][1]

    def box(self, contents: Mapping[str, bytes], context: bytes) -> dict[str, bytes]:
        """Encrypt something for each of some connected peers. A nonce is a direction and a count, and never repeats."""
        number = next(self._sent).to_bytes(_COUNT_SIZE)
        return {
            peer: number + self._agreed[peer][2].encrypt(_direction(self.name, peer) + number, content, context)
            for peer, content in contents.items()
        }

    def unbox(self, peer: str, box: bytes, context: bytes) -> bytes:
        """Raises InvalidTag unless the peer made the box for this end, in this context."""
        nonce = _direction(peer, self.name) + box[:_COUNT_SIZE].ljust(_COUNT_SIZE)
        return self._agreed[peer][2].decrypt(nonce, box[_COUNT_SIZE:], context)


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
        self.add(_agree(key, peer_key, "mask", self._sum_id, site, peer), subtract=site > peer)


def _direction(sender: str, recipient: str) -> bytes:
    return b"down" if sender > recipient else b"  up"


def _agree(key: X25519PrivateKey, peer_key: bytes, purpose: str, context: bytes, *ends: str) -> bytes:
    """The names go in, so that a site which copies another's public key gets no mask or nonce used twice."""
    shared = key.exchange(X25519PublicKey.from_public_bytes(peer_key))
    return HKDF(SHA256(), KEY_SIZE, salt=context, info=digest(purpose, sorted(ends))).derive(shared)
