"""Whole sums, with a coordinator that follows the protocol."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from privacy.rig import LAYOUT, MODES, STAGES, Rig, assert_no_total, parse, rewrite

from fedids.errors import FedidsError
from fedids.privacy import intents
from fedids.privacy.codec import Codec
from fedids.privacy.collector import Collector
from fedids.privacy.keys import issue_keys
from fedids.privacy.layout import Abstain, Field

fields = st.builds(
    Field,
    shape=array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=5),
    bound=st.sampled_from([0, 0.3, 1, 32, 2**28, 2**39]),
    fraction_bits=st.sampled_from([0, 1, 10, 20]),
    signed=st.booleans(),
)


@st.composite
def rigs(draw):
    size = draw(st.integers(1, 12))
    layout = draw(st.dictionaries(st.sampled_from("abcd"), fields))
    values = {f"s{number}": {} for number in range(size)}
    for name, field in layout.items():
        lowest = -field.bound if field.signed else 0
        elements = st.floats(lowest, field.bound) | st.sampled_from([lowest, field.bound])
        stacked = draw(arrays(np.float64, (size, *field.shape), elements=elements))
        for own, array in zip(values.values(), stacked, strict=True):
            own[name] = array
    return Rig(size, layout=layout, values=values)


def contributors(rig, lost):
    return [site for site in rig.sites if lost.get(site, "confirm") in ("confirm", "unmask")]


@given(rigs())
def test_every_mode_gives_the_exact_sum(rig):
    for mode in MODES:
        rig.assert_sum(rig.collect(mode), rig.sites)


@given(rigs(), st.data())
def test_fewer_than_a_third_may_vanish_at_any_point(rig, data):
    order = data.draw(st.permutations(rig.sites))
    starters = data.draw(st.integers(1, len(order)))
    lost = dict.fromkeys(order[starters:], "open")
    lost |= {site: data.draw(st.sampled_from(STAGES[1:])) for site in order[: (starters - 1) // 3]}
    rig.lose(lost)
    outcome = rig.collect()
    rig.assert_sum(outcome, contributors(rig, lost))
    assert outcome.left_out == dict.fromkeys(rig.without(*outcome.contributors), "silent")


def test_a_large_fleet_masks_sparsely_and_survives_almost_a_third_vanishing():
    rig, generator = Rig(120), random.Random(0)
    lost = {site: generator.choice(STAGES[1:]) for site in generator.sample(rig.sites, 39)}
    rig.lose(lost)
    rig.assert_sum(rig.collect(), contributors(rig, lost))
    assert len(parse(rig.requests["share", "s0"])["keys"]) < 80


@pytest.mark.parametrize("stage", STAGES[1:])
def test_a_third_vanishing_gives_no_total(stage):
    rig = Rig(6)
    rig.lose({"s0": stage, "s1": stage})
    assert_no_total(rig.collect())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("value", "code"),
    [(np.nan, "not_finite"), (-np.inf, "not_finite"), (32.001, "out_of_range"), (-(2.0**44), "out_of_range")],
)
def test_a_site_with_a_bad_value_abstains(mode, value, code):
    rig = Rig(4)
    rig.values["s1"]["update"][7] = value
    outcome = rig.collect(mode)
    rig.assert_sum(outcome, rig.without("s1"))
    assert outcome.left_out == {"s1": code}


@pytest.mark.parametrize("mode", MODES)
def test_abstainers_do_not_count_toward_the_minimum(mode):
    rig = Rig(4, minimum=3)
    rig.values |= {"s0": Abstain.BEHIND, "s1": Abstain.DECLINED}
    assert_no_total(rig.collect(mode))


@pytest.mark.parametrize("size", [5, 120])
def test_sites_with_nothing_to_add_send_zeros_and_count_for_nothing(size):
    rig = Rig(size, minimum=3)
    real = sorted(rig.sites, key=rig.roster.signing.get)[:: size // 3][:3]  # on a ring, no two are neighbours
    expected = sum(rig.values[site]["update"] for site in real)
    rig.values |= dict.fromkeys(rig.without(*real), Abstain.NOTHING_TO_ADD)
    outcome = rig.collect()
    assert (outcome.contributors, outcome.left_out) == (tuple(sorted(rig.sites)), {})
    assert outcome.total["update"].tolist() == expected.tolist()
    for step, stage in enumerate(("open", "share", "mask"), 1):
        rig.lose({real[0]: stage})
        assert_no_total(rig.collect(step=step))
        assert not any(parse(reply)["kind"] == "answer" for (at, _), reply in rig.replies.items() if at == "confirm")


def test_a_stricter_site_sends_zeros_if_too_few_have_anything_to_add():
    rig = Rig(6, minimum=3)
    rig.restart("s0", min_contributors=5)
    rig.values |= dict.fromkeys(["s4", "s5"], Abstain.NOTHING_TO_ADD)
    assert rig.collect().total["rows"].tolist() == sum(rig.values[site]["rows"] for site in rig.sites[1:4]).tolist()


def test_the_coordinator_cannot_pass_off_a_site_as_having_something_to_add():
    rig = Rig(4, minimum=3)
    rig.values |= dict.fromkeys(["s2", "s3"], Abstain.NOTHING_TO_ADD)

    def copy_first(request):
        starters, joined = parse(request)["starters"], parse(request)["intents"]
        return rewrite(request, intents=intents.split(starters, joined)["s0"] * 4)

    rig.change_requests("share", copy_first, to=["s0"])
    assert rig.collect().left_out["s0"] == "refused: bad_signature"


@pytest.mark.parametrize("mode", MODES)
def test_everyone_abstaining_takes_one_round_trip(mode):
    rig = Rig(3)
    rig.values = dict.fromkeys(rig.sites, Abstain.NOTHING_TO_ADD)
    outcome = rig.collect(mode)
    assert_no_total(outcome)
    assert outcome.left_out == dict.fromkeys(rig.sites, "nothing_to_add")
    assert {stage for stage, _ in rig.requests} == {"open"}


@pytest.mark.parametrize("failure", [RuntimeError("10.1.2.3"), {"10.1.2.3": np.ones(3)}])
def test_a_failure_is_logged_at_the_site_and_only_a_code_leaves(failure, caplog):
    rig = Rig(4)
    rig.values["s2"] = failure
    rig.assert_sum(rig.collect(), rig.without("s2"))
    assert parse(rig.replies["open", "s2"]) == {"kind": "abstention", "code": "failed"}
    assert "Site s2 could not answer" in caplog.text


@pytest.mark.parametrize(
    ("mode", "stage"), [*((mode, "open") for mode in MODES), ("masked", "share"), ("masked", "mask")]
)
def test_a_stricter_site_is_left_out_and_the_rest_go_on(mode, stage):
    rig = Rig(7, minimum=3)
    rig.restart("s0", min_contributors=7)
    rig.lose({"s1": stage})
    outcome = rig.collect(mode)
    rig.assert_sum(outcome, rig.without("s0", "s1"))
    assert outcome.left_out == {"s0": "refused: too_few", "s1": "silent"}


def test_under_paillier_each_site_gets_its_own_task():
    rig = Rig(2)
    Collector("paillier", rig.roster, "first", 1).collect(rig.call, 5, LAYOUT, {"s0": b"a", "s1": b"b"})
    assert rig.asked == [("s0", "first", 5, b"a"), ("s1", "first", 5, b"b")]


@pytest.mark.parametrize("mode", MODES)
def test_only_none_shows_the_coordinator_a_contribution(mode):
    rig = Rig(4)
    rig.lose({"s3": "confirm"})
    rig.assert_sum(rig.collect(mode), rig.sites)
    received = b"".join(rig.replies.values())
    for values in rig.values.values():
        vector = Codec(LAYOUT, 4).encode(values).tobytes()
        assert any(vector[start : start + 8] in received for start in range(0, len(vector), 8)) == (mode == "none")


@pytest.mark.parametrize("mode", ["masked", "paillier"])
def test_the_same_values_never_look_the_same_twice(mode):
    rig, sent = Rig(3), set()
    for _ in range(2):
        rig.collect(mode)
        sent.add(parse(rig.replies["mask" if mode == "masked" else "open", "s0"])["data"][:16])
    assert len(sent) == 2


def test_paillier_needs_a_key():
    roster, _ = issue_keys(["a"], paillier=False)
    with pytest.raises(FedidsError, match="no Paillier key"):
        Collector("paillier", roster, "run", 1)
