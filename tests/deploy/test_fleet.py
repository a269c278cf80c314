import psutil
import pytest
from samples import QUICK, model_bytes, quick_train

from fedids import FedidsError

SETTINGS = [f"--set={key}={value}" for key, value in QUICK.items()]


def test_a_fleet_of_real_processes_gives_the_same_model_as_one_machine(make_cluster, tmp_path):
    cluster = make_cluster()
    cluster.start_all()
    cluster.start_training("--schema=schema.json", *SETTINGS)
    local = quick_train(
        [tmp_path / f"{name}.csv" for name in "abc"], tmp_path / "local", schema=tmp_path / "schema.json"
    )
    assert cluster.end_of("train") == 0

    for folder in ("run", "kits/a", "kits/b", "kits/c"):
        assert (tmp_path / folder / "model.onnx").read_bytes() == model_bytes(local)
    assert f"Step {len(cluster.records())} of {len(cluster.records())}" in cluster.log("train")
    assert f"accuracy {local.metrics['accuracy']:.2%}" in cluster.log("train")

    # The server listens on one port of loopback, and a site has one socket, which goes there.
    sockets = {name: psutil.Process(process.pid).net_connections() for name, process in cluster.processes.items()}
    assert {tuple(socket.laddr) for socket in sockets.pop("server")} == {("127.0.0.1", cluster.port)}
    assert [[tuple(socket.raddr) for socket in own] for own in sockets.values()] == [[("127.0.0.1", cluster.port)]] * 3


def test_a_fleets_run_is_replaced_only_by_a_finished_one_and_by_one_writer(make_cluster, tmp_path):
    cluster, tables = make_cluster(), [tmp_path / f"{name}.csv" for name in "abc"]
    old, new = (
        model_bytes(quick_train(tables, tmp_path / out, schema=tmp_path / "schema.json", seed=seed))
        for seed, out in enumerate(("run", "local"))
    )
    cluster.start_server()
    cluster.start_training("--schema=schema.json", "--overwrite", "--seed=1", *SETTINGS)
    cluster.await_log("train", "is on the server")
    with pytest.raises(FedidsError, match="Another run"):
        quick_train(tables, tmp_path / "run", overwrite=True)
    cluster.kill("train")
    assert (tmp_path / "run/model.onnx").read_bytes() == old

    for name in "abc":
        cluster.start_site(name)
    (tmp_path / "run/previous.onnx").write_bytes(old)
    assert cluster.train("--resume")[0] == 0
    assert (tmp_path / "run/model.onnx").read_bytes() == new != old
    assert not (tmp_path / "run/previous.onnx").exists()
