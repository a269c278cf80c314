"""A run's folder has one writer, and its model is replaced only by a finished one."""

import subprocess
import sys
from pathlib import Path

import pytest
from samples import QUICK, model_bytes, quick_train, traffic_table

import fedids
from fedids import FedidsError
from fedids.training import folder

TABLE = traffic_table()
OFFER = {"contracts": {"willingness": [8, 10], "share": [1, 1]}, "settings": {"contracts.rows_per_unit": 5}}


class StopError(Exception):
    pass


def stop(*_):
    raise StopError


def files(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return model_bytes(quick_train(TABLE, tmp_path_factory.mktemp("second"), seed=1))


@pytest.mark.parametrize("privacy", ["masked", "paillier"])
def test_an_interrupted_overwrite_changes_no_file_and_resumes_as_the_new_run(tmp_path, second, privacy):
    quick_train(TABLE, tmp_path, **OFFER)
    before = files(tmp_path)
    with pytest.raises(StopError):
        quick_train(TABLE, tmp_path, seed=1, privacy=privacy, overwrite=True, progress=stop)
    assert files(tmp_path) == before
    with pytest.raises(FedidsError, match="unfinished run"):
        quick_train(TABLE, tmp_path)
    assert model_bytes(quick_train(TABLE, tmp_path, resume=True)) == second
    assert {path.name for path in tmp_path.iterdir()} == set(before) - {"ledger.json"}
    assert model_bytes(quick_train(TABLE, tmp_path, resume=True, seed=1, progress=stop)) == second


def test_an_overwrite_that_gives_no_model_loses_nothing_and_can_be_overwritten(tmp_path, second):
    quick_train(TABLE, tmp_path)
    before, diverging = files(tmp_path), {"training.rate": 100, "training.weight_decay": 1, "training.steps": 80}
    with pytest.raises(FedidsError, match="no model"):
        quick_train(TABLE, tmp_path, diverging, overwrite=True)
    assert files(tmp_path) == before
    assert model_bytes(quick_train(TABLE, tmp_path, seed=1, overwrite=True)) == second


@pytest.mark.parametrize("name", ["schema.json", "model.onnx", "metrics.json"])
def test_an_overwrite_cut_short_as_it_ends_leaves_a_model_and_resumes(tmp_path, monkeypatch, second, name):
    first, write = model_bytes(quick_train(TABLE, tmp_path)), folder.write_atomically
    with monkeypatch.context() as patch, pytest.raises(StopError):
        patch.setattr(
            folder, "write_atomically", lambda path, content: (stop if path.name == name else write)(path, content)
        )
        quick_train(TABLE, tmp_path, seed=1, overwrite=True)
    assert (tmp_path / "model.onnx").read_bytes() in (first, second)
    assert model_bytes(quick_train(TABLE, tmp_path, resume=True)) == second


def test_a_second_run_into_a_folder_is_refused_while_the_first_goes_on(tmp_path, second):
    def intrude(*_):
        for options in ({}, {"overwrite": True}, {"resume": True}):
            with pytest.raises(FedidsError, match="Another run"):
                quick_train(TABLE, tmp_path, **options)
        with pytest.raises(FedidsError, match="Another run"):
            fedids.compare(TABLE, tmp_path, settings=QUICK, overwrite=True)

    assert model_bytes(quick_train(TABLE, tmp_path, seed=1, progress=intrude)) == second


def test_a_kill_releases_the_folder(tmp_path):
    script = (
        "import sys, pathlib, fedids.files\nwith fedids.files.sole_writer(pathlib.Path()): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(FedidsError, match="Another run"):
            quick_train(TABLE, tmp_path)
        holder.kill()
    assert quick_train(TABLE, tmp_path).metrics["accuracy"] > 0.95


def test_a_run_that_fails_on_its_input_leaves_no_folder(tmp_path):
    with pytest.raises(FedidsError, match="no file"):
        quick_train(Path("mistyped.csv"), tmp_path / "run")
    assert not list(tmp_path.iterdir())
