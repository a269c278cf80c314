"""Vectors under Paillier: as many lanes to a ciphertext as fit, and the sealed total that sites open."""

import math
import operator
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from fedids.errors import FedidsError
from fedids.privacy.codec import Codec, Lanes, Vector
from fedids.privacy.layout import Arrays, Layout
from fedids.privacy.messages import Message, unpack
from fedids.privacy.paillier import PrivateKey, PublicKey
from fedids.privacy.policy import Compute


class Sealed(Message):
    """An encrypted total, as the coordinator stores it and hands it back."""

    format: Literal[1] = 1
    key: bytes
    layout: bytes
    sites: PositiveInt
    contributors: PositiveInt
    ciphertexts: bytes


def encrypt(key: PublicKey, codec: Codec, vector: Vector) -> bytes:
    plaintexts: list[int] = []
    for group, bits, per_plaintext, count in _groups(key, codec):
        words = np.concatenate([lanes.words(vector) for lanes in group], dtype="<u8")
        words = np.pad(words, (0, count * per_plaintext - words.size))
        digits = np.unpackbits(words.view(np.uint8).reshape(-1, 8), axis=1, count=bits, bitorder="little")
        rows = np.packbits(digits.reshape(count, per_plaintext * bits), axis=1, bitorder="little")
        plaintexts += (int.from_bytes(row.tobytes(), "little") for row in rows)
    return key.encrypt(plaintexts)


def encrypted_size(key: PublicKey, codec: Codec) -> int:
    return key.ciphertext_bytes * sum(count for *_, count in _groups(key, codec))


def unseal(key: PrivateKey, sealed: bytes, layout: Layout, compute: Compute = operator.call) -> Arrays:
    """Decrypt a total. One that is damaged, or was sealed for another key or layout, raises FedidsError."""
    damaged = FedidsError("An encrypted total is damaged. Start the run again.")
    try:
        total = unpack(Sealed, sealed)
    except ValueError:
        raise damaged from None
    codec = Codec(layout, total.sites)
    if total.key != key.public.fingerprint:
        raise FedidsError("An encrypted total was made under another Paillier key. Start a new run with today's keys.")
    if total.layout != codec.fingerprint:
        raise FedidsError("An encrypted total holds other arrays than this step's. Start the run again.")
    if len(total.ciphertexts) != encrypted_size(key.public, codec) or total.contributors > total.sites:
        raise damaged
    vector = _unpack(key.public, codec, iter(compute(PrivateKey.decrypt, key, total.ciphertexts)))
    if vector is None or (arrays := codec.decode(vector, total.contributors)) is None:
        raise damaged
    return arrays


def _unpack(key: PublicKey, codec: Codec, plaintexts: Iterator[int]) -> Vector | None:
    vector = codec.zeros()
    for group, bits, per_plaintext, count in _groups(key, codec):
        used_bits = per_plaintext * bits
        size = math.ceil(used_bits / 8)
        numbers = list(islice(plaintexts, count))
        if any(number >> used_bits for number in numbers):
            return None
        rows = np.frombuffer(b"".join(number.to_bytes(size, "little") for number in numbers), np.uint8)
        digits = np.unpackbits(rows.reshape(count, size), axis=1, count=used_bits, bitorder="little")
        padded = np.pad(digits.reshape(-1, bits), ((0, 0), (0, 64 - bits)))
        words = np.packbits(padded, bitorder="little").view("<u8")
        for lanes in group:
            lanes.words(vector)[:], words = np.split(words, [lanes.count])
    return vector


def _groups(key: PublicKey, codec: Codec) -> Iterator[tuple[list[Lanes], int, int, int]]:
    """Fields of one lane width share plaintexts: (fields, bits in a lane, lanes in a plaintext, plaintexts)."""
    for bits, members in groupby(codec.lanes, lambda lanes: lanes.bits):
        group, per_plaintext = list(members), key.plaintext_bits // bits
        values = sum(lanes.count for lanes in group)
        yield group, bits, per_plaintext, math.ceil(values / per_plaintext)
