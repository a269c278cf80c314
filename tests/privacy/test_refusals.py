"""What sites and the coordinator do with messages that break the protocol."""

import msgpack
import pytest
from cryptography.exceptions import InvalidTag
from hypothesis import given
from hypothesis import strategies as st
from privacy.rig import LAYOUT, MODES, STAGES, Rig, assert_no_total, parse, rewrite

from fedids.privacy import unmasking
from fedids.privacy.codec import Codec
from fedids.privacy.collector import Collector
from fedids.privacy.exchange import Exchange
from fedids.privacy.keys import issue_keys
from fedids.privacy.layout import Field
from fedids.privacy.masks import Channels
from fedids.privacy.policy import Policy
from fedids.privacy.signatures import digest

EVERY_ROUND = [*(("masked", stage) for stage in STAGES), ("paillier", "open"), ("none", "open")]


def flip(data):
    return bytes([data[0] ^ 1]) + data[1:]


def refusal(reply):
    assert parse(reply)["kind"] == "refused"
    return parse(reply)["code"]


def altered(reply):
    answer = parse(reply)
    if answer["data"]:
        return rewrite(reply, data=flip(answer["data"]))
    return rewrite(reply, boxes={peer: flip(box) for peer, box in answer["boxes"].items()})


@pytest.mark.parametrize(("mode", "at"), EVERY_ROUND)
@pytest.mark.parametrize("damage", ["replayed", "altered", "truncated", "another's"])
def test_a_damaged_reply_never_reaches_the_total(mode, at, damage, monkeypatch):
    rig, codes = Rig(4), []
    rig.collect(mode, step=1)
    earlier = rig.replies
    change, code = {
        "replayed": (lambda _: earlier[at, "s3"], "bad_signature"),
        "altered": (altered, "bad_signature"),
        "truncated": (lambda reply: reply[:-1], "malformed"),
        "another's": (lambda _: rig.replies[at, "s0"], "bad_signature"),
    }[damage]
    rig.on_reply = lambda stage, site, reply: change(reply) if (stage, site) == (at, "s3") else reply
    read = Exchange._read
    monkeypatch.setattr(Exchange, "_read", lambda *arguments: codes.append(read(*arguments)) or codes[-1])

    outcome = rig.collect(mode)
    assert [seen for seen in codes if isinstance(seen, str)] == [code]
    rig.assert_sum(outcome, rig.sites if at in ("confirm", "unmask") else rig.without("s3"))


@pytest.mark.parametrize("mode", MODES)
def test_an_answer_to_an_altered_task_is_left_out(mode):
    rig = Rig(4)
    rig.change_requests("open", lambda request: rewrite(request, task=b"other"), to=["s0"])
    assert rig.collect(mode).left_out == {"s0": "bad_signature"}


@pytest.mark.parametrize("stage", STAGES)
def test_a_replayed_or_truncated_request_is_refused(stage):
    rig = Rig(3)
    rig.collect()
    request = rig.requests[stage, "s0"]
    assert refusal(rig.send("s0", request[:-1])) == "malformed"
    assert refusal(rig.send("s0", request)) == ("replayed" if stage == "open" else "out_of_order")


@given(st.sampled_from(STAGES), st.sampled_from(["on_request", "on_reply"]), st.integers(0, 999), st.binary(max_size=3))
def test_any_damage_gives_the_right_total_or_none(at, direction, place, noise):
    def damage(stage, site, packed):
        cut = place % len(packed)
        return packed[:cut] + noise + packed[cut + max(1, len(noise)) :] if (stage, site) == (at, "s0") else packed

    rig = Rig(4)
    setattr(rig, direction, damage)
    outcome = rig.collect()
    if outcome.contributors:
        rig.assert_sum(outcome, outcome.contributors)
    else:
        assert_no_total(outcome)


@pytest.mark.parametrize(
    ("stage", "field", "change", "code"),
    [
        ("share", "keys", lambda keys: keys | {"s1": [flip(keys["s1"][0]), keys["s1"][1]]}, "bad_signature"),
        ("share", "keys", lambda keys: keys | {"s1": keys["s2"]}, "bad_signature"),
        ("share", "keys", lambda keys: {"s1": keys["s1"]}, "malformed"),
        ("share", "intents", lambda joined: joined[:-1], "malformed"),
        ("share", "starters", lambda starters: [*starters, "stranger"], "unknown_site"),
        ("share", "starters", lambda _: ["s1", "s2", "s3"], "malformed"),
        ("mask", "boxes", lambda boxes: boxes | {"s1": flip(boxes["s1"])}, "bad_signature"),
        ("mask", "boxes", lambda boxes: boxes | {"s1": boxes["s2"]}, "bad_signature"),
        ("mask", "boxes", lambda _: {}, "malformed"),
        ("mask", "missing", lambda _: ["s1", "s2"], "too_few"),
        ("mask", "missing", lambda _: ["stranger"], "unknown_site"),
        ("confirm", "boxes", lambda boxes: boxes | {"s1": flip(boxes["s1"])}, "bad_signature"),
        ("confirm", "dropped", lambda _: ["s1", "s2"], "too_few"),
        ("confirm", "dropped", lambda _: ["s0"], "malformed"),
        ("unmask", "confirmations", lambda proofs: dict(list(proofs.items())[:2]), "too_few"),
        ("unmask", "confirmations", lambda proofs: dict.fromkeys(proofs, next(iter(proofs.values()))), "bad_signature"),
        ("unmask", "confirmations", lambda proofs: proofs | {"stranger": [b"", 1, b""]}, "unknown_site"),
        ("unmask", "sum_id", flip, "out_of_order"),
    ],
)
def test_an_altered_request_is_refused(stage, field, change, code):
    rig = Rig(4)
    rig.change_requests(stage, lambda request: rewrite(request, **{field: change(parse(request)[field])}), to=["s0"])
    outcome = rig.collect()
    assert refusal(rig.replies[stage, "s0"]) == code
    rig.assert_sum(outcome, rig.sites if stage in ("confirm", "unmask") else rig.without("s0"))


def pretend_absent(site, field):
    def change(request):
        boxes = {peer: box for peer, box in parse(request)["boxes"].items() if peer != site}
        return rewrite(request, boxes=boxes, **{field: [site]})

    return change


def test_a_site_gives_one_kind_of_share_for_a_peer():
    rig = Rig(4)
    rig.collect()
    assert len(parse(rig.replies["unmask", "s0"])["boxes"]["s3"]) == 32
    assert refusal(rig.send("s0", pretend_absent("s3", "dropped")(rig.requests["confirm", "s0"]))) == "out_of_order"
    assert refusal(rig.send("s0", rig.requests["unmask", "s0"])) == "out_of_order"


def test_sites_told_of_different_contributors_release_nothing():
    """Half would give shares of s6's seed, and half shares of its key."""
    rig = Rig(7)
    rig.change_requests("confirm", pretend_absent("s6", "dropped"), to=["s0", "s1", "s2"])
    proofs = {}

    def keep_proof(stage, site, reply):
        if stage == "confirm":
            sent = rig.on_request(stage, site, rig.requests[stage, site])
            proofs[site] = [digest(sent), 1, parse(reply)["signature"]]
        return reply

    rig.on_reply = keep_proof
    assert_no_total(rig.collect())
    unmask = {"stage": "unmask", "sum_id": parse(rig.requests["confirm", "s0"])["sum_id"]}
    for site, signers, code in [
        ("s0", rig.sites[:3], "too_few"),
        ("s1", rig.sites[:6], "bad_signature"),
        ("s3", rig.sites[3:], "too_few"),
        ("s4", rig.sites, "bad_signature"),
    ]:
        request = msgpack.packb(unmask | {"confirmations": {signer: proofs[signer] for signer in signers}})
        assert refusal(rig.send(site, request)) == code


def test_a_vector_under_fewer_masks_than_its_neighbours_believe_is_not_unmasked():
    def mislead(stage, site, request):
        if (stage, site) == ("mask", "s0"):
            return pretend_absent("s6", "missing")(request)
        if (stage, site) == ("confirm", "s1"):
            receipt = parse(rig.replies["mask", "s0"])["boxes"]["s1"]
            return rewrite(request, dropped=[], boxes=parse(request)["boxes"] | {"s0": receipt})
        return request

    rig = Rig(7)
    rig.on_request = mislead
    rig.collect()
    assert refusal(rig.replies["confirm", "s1"]) == "bad_signature"


def test_peers_enforce_the_minimum_of_a_site_whose_vector_has_left(monkeypatch):
    monkeypatch.setattr(Exchange, "enlist", Exchange.ask)
    rig = Rig(7, minimum=3)
    rig.restart("s0", min_contributors=7)
    rig.lose({"s6": "mask"})
    assert_no_total(rig.collect())
    assert {refusal(rig.replies["confirm", site]) for site in rig.without("s6")} == {"too_few"}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("stage", ["open", "share", "mask"])
def test_a_step_does_not_reopen_for_another_set(restart, stage, monkeypatch):
    rig = Rig(7)
    rig.collect()
    for site in rig.sites if restart else ():
        rig.restart(site)
    monkeypatch.setattr(unmasking, "_starters", lambda adverts, _: set(adverts))
    rig.lose({"s6": stage})
    outcome = rig.collect()
    assert_no_total(outcome)
    assert outcome.left_out == dict.fromkeys(rig.sites, "refused: reopened") | {"s6": "silent"}
    rig.assert_sum(rig.collect(step=1), rig.without("s6"))
    rig.assert_sum(rig.collect(run="another"), rig.without("s6"))


def test_a_step_waits_for_its_recorded_sites_and_then_takes_no_others():
    rig = Rig(6)
    rig.collect(sites=rig.sites[:4])
    rig.lose({"s0": "open"})
    assert_no_total(rig.collect())
    rig.lose({})
    outcome = rig.collect()
    rig.assert_sum(outcome, rig.sites[:4])
    assert outcome.left_out == dict.fromkeys(["s4", "s5"], "refused: reopened")


def test_a_step_that_failed_before_anyone_confirmed_is_free_to_reopen():
    rig = Rig(4)
    rig.lose({"s0": "mask", "s1": "mask"})
    assert_no_total(rig.collect())
    rig.lose({"s0": "open"})
    rig.assert_sum(rig.collect(), rig.without("s0"))


@pytest.mark.parametrize("mode", ["none", "paillier"])
def test_a_weaker_mode_is_refused_before_the_site_computes(mode):
    rig = Rig(3)
    for site in rig.sites:
        rig.restart(site, modes=Policy().modes)
    outcome = rig.collect(mode)
    assert_no_total(outcome)
    assert (outcome.left_out, rig.asked) == (dict.fromkeys(rig.sites, "refused: mode"), [])


def test_too_few_sites_are_refused_before_the_site_computes():
    rig = Rig(4)
    rig.restart("s0", min_contributors=3)
    assert rig.collect(sites=["s0", "s1"]).left_out == {"s0": "refused: too_few"}
    assert [site for site, *_ in rig.asked] == ["s1"]


def test_a_site_outside_the_roster_is_not_asked():
    rig = Rig(3)
    outcome = rig.collect(sites=[*rig.sites, "stranger"])
    rig.assert_sum(outcome, rig.sites)
    assert outcome.left_out == {"stranger": "unknown_site"}


@pytest.mark.parametrize(("mode", "code"), [("masked", "bad_signature"), ("paillier", "refused: key")])
def test_another_fleets_keys_are_refused(mode, code):
    rig = Rig(3)
    roster, _ = issue_keys(rig.sites, paillier=True, paillier_bits=256)
    outcome = Collector(mode, roster, "run", 1).collect(rig.call, 0, LAYOUT, dict.fromkeys(rig.sites, b""))
    assert outcome.left_out == dict.fromkeys(rig.sites, code)


def test_another_layout_of_the_same_size_is_refused():
    rig, layout = Rig(1), LAYOUT | {"update": Field((40,), 64, 19)}
    assert Collector("none", rig.roster, "run", 1).collect(rig.call, 0, layout, {"s0": b""}).left_out == {
        "s0": "refused: layout"
    }


def test_a_total_beyond_the_bounds_is_not_passed_on(monkeypatch):
    monkeypatch.setattr(Codec, "encode", lambda codec, _: codec.zeros() + 127)
    rig = Rig(1)
    outcome = rig.collect()
    assert_no_total(outcome)
    assert outcome.left_out == {"s0": "impossible_total"}


def test_a_box_opens_only_for_its_recipient_and_in_its_context():
    a, b = Channels("a"), Channels("b")
    assert a.connect("b", b.public) == b.connect("a", a.public) != a.connect("copy", b.public)
    first, second = (a.box({"b": b"share"}, b"view")["b"] for _ in range(2))
    answer = b.box({"a": b"share"}, b"view")["a"]
    assert len({box[8:13] for box in (first, second, answer)}) == 3  # no key stream is used twice
    assert b.unbox("a", first, b"view") == b"share"
    for end, sender, box, context in [(a, "b", first, b"view"), (b, "a", first, b"other"), (b, "a", b"", b"view")]:
        with pytest.raises(InvalidTag):
            end.unbox(sender, box, context)


def test_a_site_that_restarts_between_sums_rejoins_with_a_new_channel_key():
    rig = Rig(3)
    rig.collect()
    rig.restart("s0")
    rig.assert_sum(rig.collect(step=1), rig.sites)
