from functools import partial

import numpy as np
import pytest
from samples import model_bytes, quick_train, traffic_table

from fedids import FedidsError
from fedids.federation.messages import Failure
from fedids.federation.site import Site
from fedids.privacy.codec import Codec
from fedids.privacy.layout import Abstain
from fedids.simulation import run as simulation
from fedids.simulation.fleet import LocalFleet
from fedids.training.checkpoint import Checkpoint

TABLE = traffic_table()


@pytest.fixture(autouse=True)
def short_paillier_key(monkeypatch):
    monkeypatch.setattr(simulation, "issue_keys", partial(simulation.issue_keys, paillier_bits=512))


def test_the_three_modes_give_the_same_model(tmp_path):
    runs = [quick_train(TABLE, tmp_path / mode, privacy=mode) for mode in ("masked", "paillier", "none")]
    assert len({model_bytes(run) for run in runs}) == 1


@pytest.mark.parametrize(("privacy", "visible"), [("masked", False), ("paillier", False), ("none", True)])
def test_no_contribution_is_in_the_bytes_that_the_coordinator_receives(tmp_path, monkeypatch, privacy, visible):
    received, contributions = [], []
    call, contribute = LocalFleet.call, Site._contribute

    def recording_call(self, requests, timeout_s):
        replies = call(self, requests, timeout_s)
        received.extend(replies.values())
        return replies

    def recording_contribute(self, *task):
        contributions.append(contribute(self, *task))
        return contributions[-1]

    monkeypatch.setattr(LocalFleet, "call", recording_call)
    monkeypatch.setattr(Site, "_contribute", recording_contribute)
    quick_train(TABLE, tmp_path, privacy=privacy)

    everything = b"".join(received)
    pieces = set()
    for layout, arrays in (made for made in contributions if not isinstance(made[1], Abstain)):
        encoded = Codec(layout, 3).encode(arrays).tobytes()
        forms = [encoded, *(np.asarray(array, kind).tobytes() for array in arrays.values() for kind in "fd")]
        pieces |= {form[at : at + 16] for form in forms for at in range(0, len(form) - 15, 16)}
    pieces = [piece for piece in pieces if len(set(piece)) > 3]
    assert len(pieces) > 500
    assert any(piece in everything for piece in pieces) == visible


def test_a_blind_coordinator_keeps_only_ciphertexts_and_resumes(tmp_path):
    def stop(what, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick_train(TABLE, tmp_path / "blind", privacy="paillier", progress=stop)
    keys = list((tmp_path / "blind" / ".sites").glob("*.keys"))
    assert [file.stat().st_mode & 0o777 for file in keys] == [0o600] * 3
    blind = quick_train(TABLE, tmp_path / "blind", privacy="paillier", resume=True)
    checkpoint = Checkpoint.load(blind.path / "checkpoint.safetensors")
    assert set(checkpoint.state.arrays) == {f"sealed.{step}" for step in range(checkpoint.step)}
    assert model_bytes(blind) == model_bytes(quick_train(TABLE, tmp_path / "open"))


def test_a_blind_site_catches_up_after_an_absence_and_after_losing_its_memory(tmp_path, monkeypatch):
    call, handle = LocalFleet.call, Site.handle
    sites, steps_done = {}, [0]

    def remembering_handle(self, request):
        sites[self.keys.name] = self
        return handle(self, request)

    def patchy_call(self, requests, timeout_s):
        away = {"site-02"} if steps_done[0] in (1, 2) else set()
        if steps_done[0] == 3:
            sites["site-03"]._part = None
        present = {name: request for name, request in requests.items() if name not in away}
        return call(self, present, timeout_s) | dict.fromkeys(away & set(requests), Failure("unreachable"))

    monkeypatch.setattr(Site, "handle", remembering_handle)
    monkeypatch.setattr(LocalFleet, "call", patchy_call)
    run = quick_train(TABLE, tmp_path, privacy="paillier", progress=lambda _, done, __: steps_done.__setitem__(0, done))
    assert run.metrics["federation"]["left_out"] == {"site-02": {"silent": 2}, "site-03": {"behind": 1}}
    assert len({site._part.state.arrays["parameters"].tobytes() for site in sites.values()}) == 1
    assert {site._part.steps_done for site in sites.values()} == {steps_done[0]}


def test_coordinator_rows_are_refused_under_paillier_before_the_run_starts(tmp_path):
    with pytest.raises(FedidsError, match="never sees the model"):
        quick_train(TABLE, tmp_path / "run", privacy="paillier", coordinator_rows=100)
    assert not (tmp_path / "run").exists()
