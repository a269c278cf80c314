from ipaddress import ip_address, ip_network

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from fedids.site.patterns import AMOUNTS, OWNED_PATTERNS, matches, merged

ADDRESSES = st.builds("10.0.{}.{}".format, st.integers(0, 30), st.integers(1, 30)) | st.builds(
    "fd00:{:x}::{:x}".format, st.integers(1, 3), st.integers(1, 30)
)
SERVICES = st.builds("{}/{}".format, st.sampled_from(["tcp", "udp"]), st.integers(1, 99)) | st.just("ping")
TALKS = st.tuples(ADDRESSES, ADDRESSES, SERVICES)
MANY_TALKS = st.integers(1, 90).flatmap(lambda count: st.lists(TALKS, min_size=count, max_size=count))


def patterns(talks):
    usual = {"incident": "one", "family": "flow", "detail": "", "zone": "local", "is_session": False, "is_new": True}
    usual |= dict.fromkeys((*AMOUNTS, "first", "last"), 1.0)
    rows = [
        usual | {"source": own, "device": own, "destination": peer, "service": service} for own, peer, service in talks
    ]
    return pl.DataFrame(rows, OWNED_PATTERNS)


def fits(value, field):
    if field.endswith("/*"):
        return value.startswith(field[:-1])
    return field in ("", value) or ("/" in field and "/" not in value and value != "ping" and is_in(value, field))


def is_in(address, network):
    return not network.startswith(("tcp", "udp")) and ip_address(address) in ip_network(network)


@given(MANY_TALKS, st.lists(TALKS, max_size=30))
def test_merged_patterns_cover_what_they_were_made_from_and_match_as_a_plain_loop_does(talks, others):
    own = merged(patterns(talks), "incident")
    rows = own["source", "destination", "service"].rows()
    expected = [place for place, talk in enumerate(talks + others) if any(all(map(fits, talk, row)) for row in rows)]
    assert expected[: len(talks)] == list(range(len(talks)))
    assert matches(patterns(talks + others), own, pl.lit(True))["place"].to_list() == expected


@given(MANY_TALKS, st.integers(0, 90))
def test_merging_in_parts_or_twice_is_merging_at_once(talks, cut):
    whole = merged(patterns(talks), "incident")
    in_parts = merged(
        pl.concat([merged(patterns(part), "incident") for part in (talks[:cut], talks[cut:])]), "incident"
    )
    twice = merged(pl.concat([whole, patterns(talks)]), "incident")
    assert set(in_parts.rows()) == set(whole.rows()) == set(twice.rows())


def test_a_few_stay_exact_and_many_are_widened_only_where_they_vary():
    few = [("10.0.0.5", f"10.0.0.{host}", "tcp/22") for host in range(10, 30)]
    assert merged(patterns(few), "incident")["source", "destination", "service"].rows() == few
    sweep = merged(patterns([*few, ("10.0.0.5", "10.0.0.99", "tcp/22")]), "incident")
    assert sweep["source", "destination", "service", "is_new"].rows() == [("10.0.0.5", "10.0.0.0/24", "tcp/22", False)]
