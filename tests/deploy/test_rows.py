import stat

import numpy as np
import pytest
import safetensors.numpy
from deploy.bench import SCHEMA, SITES
from samples import traffic_table

from fedids.data.site_data import SiteData
from fedids.deploy import agent
from fedids.deploy.rows import open_rows, pack_rows, save_rows, unpack_rows
from fedids.features.rows import Rows
from fedids.storage import arrays
from fedids.storage.scratch import Scratch
from fedids.tables.conform import conform

ROWS = Rows.from_frame(conform(traffic_table(), SCHEMA, "the table"), SCHEMA)
DATA = SiteData(ROWS.take(slice(500)), ROWS.take(slice(500, None)), ROWS.take(slice(0)), behaviours=frozenset("ab"))


def test_rows_written_in_batches_are_what_safetensors_itself_reads_and_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BATCH_ROWS", 64)
    save_rows(tmp_path / "ours", DATA)
    read = safetensors.numpy.load_file(tmp_path / "ours")
    np.testing.assert_array_equal(read["held.labels"], ROWS.labels[500:], strict=True)
    safetensors.numpy.save_file(read, tmp_path / "theirs")
    for data in (*(open_rows(tmp_path / name, Scratch()) for name in ("ours", "theirs")), unpack_rows(pack_rows(DATA))):
        assert (data.digest(), data.behaviours) == (DATA.digest(), DATA.behaviours)
    assert stat.S_IMODE((tmp_path / "ours").stat().st_mode) == 0o600


def test_a_file_that_is_cut_short_is_not_read(tmp_path):
    (tmp_path / "rows").write_bytes(pack_rows(DATA)[:-100])
    with pytest.raises(safetensors.SafetensorError):
        open_rows(tmp_path / "rows", Scratch())


def test_a_site_works_from_disk_and_leaves_nothing_there(bench, monkeypatch):
    monkeypatch.setattr(agent, "_MEMORY_BYTES", 0)
    kit = bench.folder / "kits/a"
    (kit / ".scratch-killed").mkdir()
    (kit / ".rows-killed.safetensors.0.part").touch()
    bench.start(SITES)
    assert not list(kit.glob(".*-killed*"))
    bench.plan()
    bench.advance(until=3)
    assert list(kit.glob(".scratch-*/*"))
    bench.advance()
    assert bench.loop.finish(bench.checkpoint, list(SITES)) == list(SITES)
    assert not [*kit.glob(".scratch-*"), *kit.glob("rows-*")]
