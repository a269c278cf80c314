"""Paillier's cryptosystem, with the key and the short randomiser of Damgård, Jurik and Nielsen."""

import hashlib
import math
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from gmpy2 import invert, is_prime, mpz, powmod

MODULUS_BITS = 3072


@dataclass(frozen=True)
class PublicKey:
    """The modulus n, and the n-th residue modulo n² whose powers are the randomisers."""

    n: int
    base: int

    @property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.n.to_bytes(self.ciphertext_bytes)).digest()

    @property
    def plaintext_bits(self) -> int:
        return self.n.bit_length() - 1

    @property
    def ciphertext_bytes(self) -> int:
        return math.ceil(self.n.bit_length() / 4)

    def encrypt(self, plaintexts: Iterable[int]) -> bytes:
        """(1 + mn)·base^a mod n² for each m, with a fresh a half as long as n."""
        n = mpz(self.n)
        square, table = n * n, _powers(self)
        ciphertexts = []
        for plaintext in plaintexts:
            ciphertext = 1 + plaintext * n
            for powers, digit in zip(table, secrets.token_bytes(len(table)), strict=True):
                ciphertext = ciphertext * powers[digit] % square
            ciphertexts.append(ciphertext)
        return self._join(ciphertexts)

    def add(self, first: bytes, second: bytes) -> bytes:
        """The ciphertexts of the plaintexts' sums."""
        square = mpz(self.n) ** 2
        return self._join(a * b % square for a, b in zip(self.split(first), self.split(second), strict=True))

    def split(self, ciphertexts: bytes) -> Iterator[mpz]:
        size = self.ciphertext_bytes
        return (mpz.from_bytes(ciphertexts[start : start + size]) for start in range(0, len(ciphertexts), size))

    def _join(self, ciphertexts: Iterable[mpz]) -> bytes:
        return b"".join(ciphertext.to_bytes(self.ciphertext_bytes) for ciphertext in ciphertexts)


@dataclass(frozen=True)
class PrivateKey:
    """The factors of the modulus."""

    public: PublicKey
    p: int = field(repr=False)
    q: int = field(repr=False)

    def decrypt(self, ciphertexts: bytes) -> list[int]:
        """Decrypt modulo p and modulo q, and join the halves by the Chinese remainder theorem."""
        p, q = mpz(self.p), mpz(self.q)
        p_inverse, q_inverse = invert(p, q), invert(q, p)
        plaintexts = []
        for ciphertext in self.public.split(ciphertexts):
            # c^(p-1) = 1 - mqp (mod p²), so its quotient by p is -mq.
            modulo_p = -(powmod(ciphertext, p - 1, p * p) // p) * q_inverse % p
            modulo_q = -(powmod(ciphertext, q - 1, q * q) // q) * p_inverse % q
            plaintexts.append(int(modulo_p + (modulo_q - modulo_p) * p_inverse % q * p))
        return plaintexts


def generate_key(bits: int) -> PrivateKey:
    """A modulus of exactly `bits` bits, with p = q = 3 (mod 4) and gcd(p - 1, q - 1) = 2."""
    p = q = _prime(bits // 2)
    while math.gcd(p - 1, q - 1) != 2:
        q = _prime(bits // 2)
    n = p * q
    base = powmod(-(secrets.randbelow(n) ** 2) % n, n, n * n)
    return PrivateKey(PublicKey(n, int(base)), p, q)


def _prime(bits: int) -> int:
    while True:
        candidate = secrets.randbits(bits) | 0b11 << (bits - 2) | 0b11
        if is_prime(candidate, 64):
            return candidate


@lru_cache(maxsize=1)
def _powers(key: PublicKey) -> list[list[mpz]]:
    """table[i][d] = base^(d·256^i), so that a randomiser costs one product per byte of its exponent."""
    square, power = mpz(key.n) ** 2, mpz(key.base)
    table = []
    for _ in range(math.ceil(key.n.bit_length() / 16)):
        powers = [mpz(1)]
        for _ in range(256):
            powers.append(powers[-1] * power % square)
        power = powers.pop()
        table.append(powers)
    return table
