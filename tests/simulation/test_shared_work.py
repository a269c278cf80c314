from collections import Counter
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from privacy.rig import LAYOUT, MODES, Rig, rewrite
from samples import quick_train, traffic_table

from fedids.privacy import paillier, signatures
from fedids.simulation.shared_work import compute_once


@pytest.mark.parametrize("mode", MODES)
def test_sharing_work_leaves_the_total_exact(mode):
    rig = Rig(5, compute=compute_once)
    for step in range(2):
        rig.assert_sum(rig.collect(mode, step=step), rig.sites)


def test_a_shared_signature_check_still_refuses_a_changed_answer():
    rig = Rig(5, compute=compute_once)
    rig.on_reply = lambda stage, site, packed: rewrite(packed, minimum=2) if site == "s0" else packed
    outcome = rig.collect()
    assert outcome.left_out == {"s0": "bad_signature"}
    rig.assert_sum(outcome, rig.without("s0"))


@pytest.fixture
def checked(monkeypatch):
    """How often each signature is verified."""
    counts = Counter()

    class CountingKey:
        def __init__(self, public):
            self._key = Ed25519PublicKey.from_public_bytes(public)

        def verify(self, signature, data):
            counts[signature] += 1
            self._key.verify(signature, data)

    monkeypatch.setattr(signatures, "Ed25519PublicKey", SimpleNamespace(from_public_bytes=CountingKey))
    return counts


def test_by_default_the_coordinator_and_every_peer_check_a_signature(checked):
    Rig(5).collect()
    assert next(iter(checked.values())) == 5


def test_a_run_in_one_process_checks_each_signature_once(checked, tmp_path):
    quick_train(traffic_table(), tmp_path, privacy="masked", workers=1)
    assert set(checked.values()) == {1}


@pytest.mark.parametrize(("sharing", "times"), [({}, 5), ({"compute": compute_once}, 1)])
def test_each_site_decrypts_for_itself_unless_work_is_shared(monkeypatch, sharing, times):
    rig, powers, powmod = Rig(5, **sharing), Counter(), paillier.powmod
    sealed = rig.collect("paillier").sealed
    monkeypatch.setattr(paillier, "powmod", lambda *terms: powers.update([terms]) or powmod(*terms))
    for responder in rig.responders.values():
        responder.unseal(sealed, LAYOUT)
    assert set(powers.values()) == {times}
