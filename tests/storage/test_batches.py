"""Stored arrays and frames give what those in memory would."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from fedids.storage import arrays
from fedids.storage.arrays import Selection, batches, spans, store
from fedids.storage.frames import Frames, ranks_of
from fedids.storage.scratch import Scratch

CUTS = list(pairwise([0, 0, 7, 8, 8, 60, 100]))


@pytest.fixture(params=[0, 300, 10**6], ids=["on disk", "moved to disk", "in memory"])
def scratch(request, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BATCH_ROWS", 16)
    with Scratch(tmp_path, request.param) as scratch:
        yield scratch


@pytest.mark.parametrize("width", [0, 3])
def test_any_rows_of_an_array_can_be_read(scratch, width):
    random = np.random.default_rng(0)
    whole = np.asfortranarray(random.normal(size=(100, width)))
    [stored] = store(scratch, ([whole[first:end]] for first, end in CUTS))
    drawn, mask = random.integers(0, 100, 150), random.random(100) < 0.5
    for which in (slice(None), slice(0), slice(5, 61), slice(8, 60), slice(90, 200), drawn, drawn[:0]):
        np.testing.assert_array_equal(stored[which], whole[which], strict=True)
    np.testing.assert_array_equal(Selection(stored, drawn)[3:40], whole[drawn][3:40])
    np.testing.assert_array_equal(np.concatenate(list(batches(stored, mask))), whole[mask])


def test_frames_are_filtered_and_cut_as_one_would_be(scratch):
    whole = pl.DataFrame({"number": range(100), "text": [f"row {row % 7}" if row % 5 else None for row in range(100)]})
    frames, keep = Frames.store(scratch, (whole[first:end] for first, end in CUTS)), np.arange(100) % 3 > 0
    even = frames.filter(keep).in_even_batches()
    assert even.collect().equals(whole.filter(keep))
    assert {frame.height for frame in even} == {13, 14}
    assert frames.head(9).equals(whole.head(9))
    assert frames.tail(45).equals(whole.tail(45))
    assert frames.tail(450).equals(whole)
    assert frames.filter(keep & False).collect().equals(whole.clear())
    ranks, texts = ranks_of(frame["text"] for frame in frames)
    assert [texts[rank] if rank >= 0 else None for rank in ranks.tolist()] == whole["text"].to_list()
    assert texts.is_sorted()


@pytest.mark.parametrize(
    ("rows", "width", "sizes"), [(0, 5, [0]), (131_073, 1, [65_536, 65_537]), (20_000, 1024, [10_000] * 2)]
)
def test_no_batch_is_left_with_a_few_rows(rows, width, sizes):
    assert [span.stop - span.start for span in spans(rows, width)] == sizes
