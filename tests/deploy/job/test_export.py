import json
import shutil

import pytest
from deploy.bench import SITES

from fedids import FedidsError
from fedids.deploy.job.workspace import CLASSES
from fedids.deploy.orders import Order


def order_of(runtime):
    return Order.load(runtime.folder / "job/app_server/config/order.json")


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_job_holds_settings_and_no_code_key_or_path(runtime):
    runtime.write_job("--rounds=7", "--min-sites=4", "--test", runtime.folder / "a.csv")
    files = files_of(runtime.folder / "job")
    assert not list((runtime.folder / "job").rglob("custom"))
    assert not any(str(runtime.folder).encode() in content for content in files.values())
    assert files.pop("app_server/config/test/a.csv") == (runtime.folder / "a.csv").read_bytes()
    assert (order_of(runtime).plan.recipe.rounds, order_of(runtime).minimum) == (7, 4)

    meta, server = json.loads(files.pop("meta.json")), json.loads(files.pop("app_server/config/config_fed_server.json"))
    assert (meta["min_clients"], meta["deploy_map"]) == (4, {f"app_{name}": [name] for name in ("server", *SITES)})
    assert [built["path"] for built in server["workflows"] + server["components"]] == CLASSES["server"]
    for name in SITES:
        site = json.loads(files.pop(f"app_{name}/config/config_fed_client.json"))
        assert [entry["executor"] for entry in site["executors"]] == [{"path": CLASSES["site"][0], "args": {}}]
        assert not site["components"]
    assert list(files) == ["app_server/config/order.json"]


def test_a_job_is_replaced_only_when_asked_and_resume_keeps_its_run(runtime):
    runtime.write_job("--seed=1")
    first, files = order_of(runtime), files_of(runtime.folder / "job")
    for options, message in {
        (): "already holds a job",
        ("--resume", "--seed=2"): "started with seed=1",
        ("--resume", "--min-sites=6"): "the fleet has 5",
        ("--overwrite", "--test=missing.csv"): "missing.csv",
        ("--overwrite", "--rounds=0"): "rounds",
    }.items():
        with pytest.raises(FedidsError, match=message):
            runtime.write_job(*options)
        assert files_of(runtime.folder / "job") == files

    runtime.write_job("--resume", "--min-sites=4")
    assert (order_of(runtime).plan, order_of(runtime).minimum) == (first.plan, 4)
    runtime.write_job("--overwrite")
    assert order_of(runtime).plan.run != first.plan.run
    assert files_of(runtime.folder / "job").keys() == files.keys()


def test_a_folder_that_holds_something_else_is_never_written_to(runtime):
    files = files_of(shutil.copytree(runtime.folder / "kits/a", runtime.folder / "job"))
    with pytest.raises(FedidsError, match="holds no job"):
        runtime.write_job("--overwrite")
    assert files_of(runtime.folder / "job") == files
