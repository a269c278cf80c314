import pickle
import resource
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

from fedids import FedidsError
from fedids.storage.arrays import store
from fedids.storage.scratch import Scratch

ROWS = np.arange(1000.0).reshape(100, 10)


def files(folder):
    return list(folder.glob(".scratch-*/*"))


def test_rows_go_to_disk_only_once_memory_is_full_and_are_then_private(tmp_path):
    with Scratch(tmp_path, 2 * ROWS.nbytes) as scratch:
        for _ in range(5):
            store(scratch, [[ROWS.copy()]])
        assert not list(tmp_path.iterdir())
        [stored] = store(scratch, ([ROWS.copy()] for _ in range(3)))
        [file] = files(tmp_path)
        assert file.stat().st_size == 3 * ROWS.nbytes
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
        assert pickle.loads(pickle.dumps(stored))[200:].tolist() == ROWS.tolist()
        assert file.exists()
        del stored
        assert not file.exists()
        kept = store(scratch, [[ROWS]])
    assert kept
    assert not list(tmp_path.iterdir())


def test_what_a_killed_process_left_is_removed_but_not_what_a_live_one_holds(tmp_path):
    code = "import os, pathlib; from fedids.storage.scratch import Scratch; scratch = Scratch(pathlib.Path()); "
    code += "file = scratch.new_file(); file.path.touch(); os.kill(os.getpid(), 9)"
    with Scratch(tmp_path, 0) as scratch:
        [stored] = store(scratch, [[ROWS]])
        assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
        assert len(files(tmp_path)) == 2
        with Scratch(tmp_path):
            assert len(files(tmp_path)) == 1
        assert stored[:].tolist() == ROWS.tolist()


def test_a_disk_that_takes_no_more_is_named(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(FedidsError, match=f"Cannot keep rows on disk in {tmp_path}: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (ROWS.nbytes // 2, limits[1]))
        try:
            with Scratch(tmp_path, 0) as scratch:
                store(scratch, [[ROWS]])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
