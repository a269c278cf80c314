import math

import numpy as np
import phe
import pytest
from privacy.rig import LAYOUT, Rig, issued, rewrite

from fedids.errors import FedidsError
from fedids.privacy import paillier, sealing
from fedids.privacy.codec import Codec
from fedids.privacy.keys import Roster, SiteKeys, issue_keys
from fedids.privacy.layout import Field, counts


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    """A key of the real size, after a trip through its files."""
    folder = tmp_path_factory.mktemp("kit")
    roster, keys = issue_keys(["a"], paillier=True)
    roster.save(folder / "roster")
    keys["a"].save(folder / "keys")
    assert Roster.load(folder / "roster") == roster
    return SiteKeys.load(folder / "keys").paillier


def test_the_key_has_the_published_form(key):
    assert key.public.n.bit_length() == 3072
    assert (key.p * key.q, key.p % 4, key.q % 4, math.gcd(key.p - 1, key.q - 1)) == (key.public.n, 3, 3, 2)


def test_python_paillier_decrypts_ours_and_we_decrypt_its(key):
    public = phe.PaillierPublicKey(key.public.n)
    oracle = phe.PaillierPrivateKey(public, key.p, key.q)
    plaintexts = [0, 1, 3**1900, key.public.n - 1]
    ours = key.public.encrypt(plaintexts)
    theirs = b"".join(public.raw_encrypt(plaintext).to_bytes(768) for plaintext in plaintexts)
    assert [oracle.raw_decrypt(int(ciphertext)) for ciphertext in key.public.split(ours)] == plaintexts
    assert list(key.decrypt(theirs)) == plaintexts
    assert list(key.decrypt(key.public.add(ours, theirs))) == [2 * value % key.public.n for value in plaintexts]


def test_the_randomiser_is_the_base_to_a_power_half_as_long_as_the_modulus(key, monkeypatch):
    exponent = bytes(range(64, 256))
    monkeypatch.setattr(paillier.secrets, "token_bytes", {192: exponent}.get)
    expected = pow(key.public.base, int.from_bytes(exponent, "little"), key.public.n**2)
    assert int.from_bytes(key.public.encrypt([0])) == expected


def test_127_lanes_of_24_bits_share_a_ciphertext(key):
    codec = Codec({"x": Field((127,), 2**20, signed=False)}, sites=10)
    ciphertext = sealing.encrypt(key.public, codec, codec.encode({"x": np.arange(127)}))
    assert list(key.decrypt(ciphertext)) == [sum(lane << 24 * lane for lane in range(127))]


def test_a_total_that_is_damaged_or_foreign_is_refused():
    rig = Rig(3)
    sealed, site = rig.collect("paillier").sealed, rig.responders["s0"]
    size = sealing.encrypted_size(rig.roster.paillier, Codec(LAYOUT, 3))
    # A flipped bit decrypts to a random number, which under so short a key is now and then a possible total.
    public = rig.roster.paillier
    impossible = public.encrypt([2**public.plaintext_bits - 1])
    for damaged in sealed[:-1], sealed[: -len(impossible)] + impossible, rewrite(sealed, ciphertexts=bytes(size - 1)):
        with pytest.raises(FedidsError, match="damaged"):
            site.unseal(damaged, LAYOUT)
    with pytest.raises(FedidsError, match="other arrays"):
        site.unseal(sealed, {"rows": counts(2)})
    with pytest.raises(FedidsError, match="another Paillier key"):
        sealing.unseal(issued(2)[1]["s0"].paillier, sealed, LAYOUT)
