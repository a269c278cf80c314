import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedids.errors import FedidsError
from fedids.privacy.codec import Codec, check_layout
from fedids.privacy.layout import Abstain, Field, counts, row_sums


def test_a_case_worked_by_hand():
    codec = Codec({"x": Field((3,), bound=2, fraction_bits=2)}, sites=2)
    first, second = codec.encode({"x": np.array([-2, 0.3, 2])}), codec.encode({"x": np.array([-2, 0.4, 1])})
    assert first.view("<u4").tolist() == [0, 9, 16]
    assert codec.lanes[0].bits == 6
    assert codec.decode(codec.sum([first.tobytes(), second.tobytes()], codec), 2)["x"].tolist() == [-4, 0.75, 3]


@given(st.floats(), st.booleans())
def test_a_value_comes_back_rounded_or_is_refused(value, signed):
    codec = Codec({"x": Field((), 32, 20, signed)}, sites=10)
    vector = codec.encode({"x": np.array(value)})
    if not np.isfinite(value):
        assert vector is Abstain.NOT_FINITE
    elif not -32 * signed <= value <= 32:
        assert vector is Abstain.OUT_OF_RANGE
    else:
        assert abs(codec.decode(vector, 1)["x"] - value) <= 2**-21


@pytest.mark.parametrize(
    ("field", "sites"),
    [(Field((2,), 32, 20), 63), (Field((2,), 32, 20), 64), (counts(2), 16), (row_sums(2, each=64**2), 8191)],
)
def test_every_site_at_its_bound_does_not_wrap(field, sites):
    codec, values = Codec({"x": field}, sites), np.array([field.bound, -field.bound * field.signed])
    for source in (codec, Codec({"x": field}, 1)):
        total = codec.sum([source.encode({"x": values}).tobytes()] * sites, source)
        assert codec.decode(total, sites)["x"].tolist() == (values * sites).tolist()


def test_one_site_too_many_is_refused():
    with pytest.raises(FedidsError, match=r"'squares' could overflow with 8,192 sites.*at most 8,191"):
        check_layout({"squares": row_sums(2, each=64**2)}, 8192)


def test_a_vector_that_no_sites_could_add_up_to_is_refused():
    codec = Codec({"x": Field((1,), 1)}, sites=3)
    assert codec.decode(np.array([7], "<u4").view(np.uint8), 3) is None


def test_the_order_of_fields_does_not_matter():
    assert (
        Codec({"a": counts(1), "b": counts(2)}, 3).fingerprint == Codec({"b": counts(2), "a": counts(1)}, 3).fingerprint
    )
