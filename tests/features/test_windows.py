import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import flow_table

from fedids import FedidsError
from fedids.features import windows
from fedids.features.windows import COUNT_COLUMNS, WINDOWS_S, Windows

HOSTS = st.sampled_from(["192.0.2.1", "192.0.2.2", "2001:db8::3"])
FLOW = st.fixed_dictionaries(
    {
        "src_ip": HOSTS,
        "dst_ip": HOSTS,
        "dst_port": st.sampled_from([1, 2, 3]),
        "protocol": st.sampled_from(["udp", "udp", "udp", "icmp"]),
        "dst_packets": st.sampled_from([0, 1]),
        "continued": st.sampled_from([False, False, False, True]),
    }
)


def timed(gaps):
    def table(steps):
        starts = pl.Series([gap for gap, _ in steps]).cum_sum()
        return flow_table(*(flow | {"start": start} for start, (_, flow) in zip(starts, steps, strict=True)))

    return st.lists(st.tuples(st.sampled_from(gaps), FLOW), min_size=1, max_size=30).map(table)


def slow_counts(flows):
    rows = flows.to_dicts()
    groups = {"src": ["src_ip"], "dst": ["dst_ip"], "service": ["src_ip", "dst_ip", "dst_port"]}
    for place, flow in enumerate(rows):
        counts = {}
        for group, keys in groups.items():
            alike = [row for row in rows[: place + 1] if all(row[key] == flow[key] for key in (*keys, "protocol"))]
            for window, seconds in WINDOWS_S.items():
                seen = [row for row in alike if row["start"] > flow["start"] - seconds]
                new = [row for row in seen if not row["continued"]]
                counts[f"{group}_flows_{window}"] = len(new)
                counts[f"{group}_failed_{window}"] = sum(not row["dst_packets"] for row in new)
                counts[f"{group}_peers_{window}"] = len({(row["src_ip"], row["dst_ip"]) for row in seen})
                counts[f"{group}_ports_{window}"] = len({row["dst_port"] for row in seen})
        yield {name: counts[name] for name in COUNT_COLUMNS}


@given(timed([0, 1, 1, 20, 30, 60, 250, 700]))
def test_counts_equal_a_slow_reference(flows):
    counted = Windows().add(flows)
    assert counted[flows.columns].equals(flows)
    assert counted[COUNT_COLUMNS].to_dicts() == list(slow_counts(flows))


@given(timed([0, 1, 30, 400, 700, -20, -250, -400, -9000, 9000]), st.integers(1, 7), st.sampled_from([5, 1000]))
def test_counts_do_not_depend_on_batches_whatever_the_clock_does(flows, batch, memory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "MEMORY", memory)
        streaming = Windows()
        parts = [streaming.add(part) for part in (flows[:0], *flows.iter_slices(batch))]
        assert pl.concat(parts).equals(Windows().add(flows))


@given(timed([0, 1, 30, 400, 700, -20, -400, -9000, 9000]), st.integers(1, 7))
def test_saved_windows_count_on_as_if_they_had_never_stopped(flows, batch):
    running, saved, parts = Windows(), Windows().to_bytes(), []
    for part in flows.iter_slices(batch):
        restored = Windows.from_bytes(saved)
        parts.append(restored.add(part))
        saved = restored.to_bytes()
    assert pl.concat(parts).equals(running.add(flows))
    assert Windows.from_bytes(saved).clock == running.clock


def test_saved_windows_outlast_a_change_in_the_hashes_of_polars(monkeypatch):
    before = Windows()
    before.add(flow_table({}, {}))
    saved, hash_of = before.to_bytes(), pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda column, seed: hash_of(column, seed + 99))
    assert Windows.from_bytes(saved).add(flow_table({}))["service_flows_1m"].item() == 3


def test_damaged_or_later_windows_are_refused(monkeypatch):
    saved = Windows().to_bytes()
    for damaged in (b"", saved[:-9], saved.replace(b"timelines", b"time\0ines")):
        with pytest.raises(FedidsError, match="damaged"):
            Windows.from_bytes(damaged)
    monkeypatch.setattr(windows, "_FORMAT", "0")
    with pytest.raises(FedidsError, match="Upgrade"):
        Windows.from_bytes(saved)


def recent_flows(starts):
    return Windows().add(flow_table(*({"start": start} for start in starts)))["src_flows_1m"].to_list()


def test_a_slightly_late_flow_counts_as_of_now():
    assert recent_flows([100, 101, 0, 102]) == [1, 2, 3, 4]


@pytest.mark.parametrize("wild", [-1e9, -7200, 7200, 1e9])
def test_one_wild_time_leaves_the_windows_alone(wild):
    assert recent_flows([0, 1, wild, 2, 3, 70]) == [1, 2, 1, 3, 4, 1]


def test_windows_keep_sliding_after_the_clock_is_set_back():
    assert recent_flows([9000, 9001, 0, 1, 2, 100]) == [1, 2, 1, 2, 3, 1]


def test_a_reflection_flood_counts_against_its_victim():
    reflected = ({"dst_ip": f"203.0.113.{host}", "src_packets": 0} for host in range(9))
    last = Windows().add(flow_table(*reflected)).row(-1, named=True)
    assert (last["dst_peers_1m"], last["src_peers_1m"]) == (9, 1)
