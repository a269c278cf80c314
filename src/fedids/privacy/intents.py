"""Whether a site has anything to add to a masked sum, which it tells the other sites and hides from the coordinator.

An open abstention would answer any yes-or-no question about one site's rows. So a site with nothing to add sends
masked zeros, and the sites count among themselves whether enough of them have real numbers.
"""

import secrets
from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedids.privacy.policy import Refusal, RefusedError, require

_NONCE_SIZE, _NUMBER_SIZE, _TAG_SIZE = 12, 4, 16
SIZE = _NONCE_SIZE + _NUMBER_SIZE + _TAG_SIZE


def encrypt(key: bytes, asked: bytes, site: str, minimum: int) -> bytes:
    """An intent is the fewest contributors that the site insists on, or 0 if it has nothing to add.

    It is tied to `asked`, the digest of the request that opened the sum.
    """
    nonce = secrets.token_bytes(_NONCE_SIZE)
    return nonce + AESGCM(key).encrypt(nonce, minimum.to_bytes(_NUMBER_SIZE), asked + site.encode())


def decrypt(key: bytes, asked: bytes, sites: tuple[str, ...], joined: bytes) -> dict[str, int]:
    """The minimums of the sites that have something to add."""
    cipher, minimums = AESGCM(key), {}
    for site, intent in split(sites, joined).items():
        try:
            content = cipher.decrypt(intent[:_NONCE_SIZE], intent[_NONCE_SIZE:], asked + site.encode())
        except InvalidTag:
            raise RefusedError(Refusal.BAD_SIGNATURE) from None
        if minimum := int.from_bytes(content):
            minimums[site] = minimum
    return minimums


def split(sites: tuple[str, ...], joined: bytes) -> dict[str, bytes]:
    require(len(joined) == SIZE * len(sites), Refusal.MALFORMED)
    return {site: joined[SIZE * place : SIZE * (place + 1)] for place, site in enumerate(sites)}


def largest_group(minimums: Mapping[str, int]) -> set[str]:
    """The most sites that together meet each of their minimums."""
    group = sorted(minimums, key=minimums.__getitem__)
    while group and minimums[group[-1]] > len(group):
        group.pop()
    return set(group)
