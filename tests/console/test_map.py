import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from fedids.console.map import CHANGE, INCIDENT, MOST_BOXES, SIDES, USUAL, Focus, draw
from fedids.site.networks import subnet_of

COLUMNS = ["client", "server", "service", "use", "novelty"]


def drawn(rows, **options):
    devices = sorted({end for row in rows for end in row[:2]} - {"internet"}, key=lambda ip: [*map(int, ip.split("."))])
    places = pl.DataFrame({"device": devices, "subnet": list(map(subnet_of, devices))})
    return draw(pl.DataFrame(rows, COLUMNS, orient="row"), places, **options)


def members(map, side):
    return [[end.device for end in box.ends] for box in map.boxes[side]]


def polls(cells, plcs=49):
    return [
        (f"10.0.{cell}.1", f"10.0.{cell}.{host}", "tcp/502", "industrial", USUAL)
        for cell in range(cells)
        for host in range(2, plcs + 2)
    ]


def test_a_small_site_has_a_box_for_each_device_and_no_line_crosses_without_need():
    map = drawn(
        [("10.0.0.1", "10.0.0.9", "tcp/80", "other", USUAL), ("10.0.0.2", "10.0.0.8", "tcp/80", "other", USUAL)]
    )
    assert sorted((line.client, line.server) for line in map.lines) == [(0, 0), (1, 1)]


def test_at_500_devices_cells_are_boxes_and_what_is_new_stands_alone():
    map = drawn([*polls(10), ("10.0.3.7", "10.0.8.9", "command", "other", INCIDENT)])
    assert sorted(len(box) for box in members(map, "server")) == [1, 48, *[49] * 9]
    [new] = (line for line in map.lines if line.novelty)
    assert (members(map, "client")[new.client], members(map, "server")[new.server]) == (["10.0.3.7"], ["10.0.8.9"])
    assert map.lines[-1] == new  # and so is drawn on top


def test_the_subject_stands_alone():
    assert ["10.0.0.30"] in members(drawn(polls(1), subject="10.0.0.30", most=6), "server")


def test_opening_boxes_comes_to_any_one_device_of_5000():
    rows, focus, sizes = polls(50, 100), None, []
    while not sizes or sizes[-1] > 1:
        map = drawn(rows, focus=focus)
        [box] = (box for box in members(map, "server") if "10.0.37.77" in box)
        focus, sizes = Focus("server", box[0], box[-1]), [*sizes, len(box)]
        assert len(sizes) <= 4
    assert members(map, "client") == [["10.0.37.1"]]


def test_a_box_that_is_gone_gives_the_whole_map():
    assert drawn(polls(2), focus=Focus("server", "10.9.9.9", "10.0.0.5")) == drawn(polls(2))


ADDRESSES = st.builds("10.0.{}.{}".format, st.integers(0, 30), st.integers(1, 9)) | st.just("internet")
SERVICES = st.builds("tcp/{}".format, st.integers(1, 40))
LINKS = st.tuples(ADDRESSES, ADDRESSES, SERVICES, st.just("other"), st.sampled_from([USUAL] * 4 + [CHANGE, INCIDENT]))


@settings(max_examples=20)
@given(st.lists(LINKS, min_size=60, max_size=120, unique=True), st.sampled_from([6, MOST_BOXES]))
def test_each_link_is_in_one_line_and_the_boxes_are_few_and_open(rows, most):
    map = drawn(rows, most=most, subject=rows[0][0])
    boxes = {side: members(map, side) for side in SIDES}
    for place, side in enumerate(SIDES):
        assert len(boxes[side]) <= most
        assert sorted(device for box in boxes[side] for device in box) == sorted({row[place] for row in rows})
        largest = max(boxes[side], key=len)
        opened = members(drawn(rows, subject=rows[0][0], focus=Focus(side, largest[0], largest[-1])), side)
        assert set(largest) <= {device for box in opened for device in box}
    for line in map.lines:
        clients, servers = boxes["client"][line.client], boxes["server"][line.server]
        assert line.pairs == sum(row[0] in clients and row[1] in servers and row[4] == line.novelty for row in rows)
    assert sum(line.pairs for line in map.lines) == len(rows)
