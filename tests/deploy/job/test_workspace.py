import json
import os
import shutil
from pathlib import Path

import pytest
from deploy.job.deployment import fleet
from nvflare.apis.signal import Signal
from nvflare.app_common.default_component_policy import DEFAULT_CLASS_ALLOW_LIST

from fedids import FedidsError
from fedids.deploy.job import workspace
from fedids.deploy.settings import SiteOptions


def test_a_sites_options_are_saved_whole_and_hold_in_any_working_folder(runtime, monkeypatch):
    monkeypatch.chdir(folder := runtime.folder)
    options = "--allow=none --min-sites=4 --schema=schema.json --epsilon=2 --limit=rounds=9 --calibrate=b.csv"
    fleet("site", "kits/a", "--data=a.csv", "--out=models", "--flare=a", *options.split())
    monkeypatch.chdir(folder / "b")
    saved, kit = workspace.load(folder / "a", SiteOptions)
    settings = saved.settings()
    paths = kit.path, settings.data, settings.out, settings.calibrate
    assert paths == tuple(folder / name for name in ("kits/a", "a.csv", "models", "b.csv"))
    assert (settings.policy.modes, settings.policy.min_contributors) == (("masked", "none"), 4)
    assert (settings.epsilon, settings.limits.rounds, len(settings.schemas)) == (2, 9, 2)


@pytest.mark.parametrize(
    ("before", "allowed"),
    [({}, DEFAULT_CLASS_ALLOW_LIST), ({"class_allow_list": ["their.Class"]}, ["their.Class"])],
)
def test_the_allow_list_gains_one_class_once_and_nothing_else_changes(runtime, before, allowed):
    (resources := runtime.folder / "a/local/resources.json").write_text(json.dumps(before | {"theirs": 1}))
    resources.chmod(0o640)
    runtime.set_up("a")
    runtime.set_up("a")
    assert json.loads(resources.read_text()) == {
        "theirs": 1,
        "class_allow_list": [*allowed, *workspace.CLASSES["site"]],
    }
    assert resources.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("site kits/a --data=a.csv --flare=server", "not the workspace of a FLARE client"),
        ("server kits/server --flare=a", "not the workspace of a FLARE server"),
        ("server kits/server --flare=server --listen=127.0.0.1", "Leave --listen out"),
        ("site kits/admin --data=a.csv --flare=a", "is the kit of admin"),
        ("site a/kit --data=a.csv --flare=a", "admins can read"),
        ("site kits/a --data=a.csv --flare=a --out=b/../a/models", "admins can read"),
        ("site kits/a --data=missing --flare=a", "no file or folder"),
        ("site kits/a --data=a.csv --flare=a --allow=all", "--allow takes"),
        ("site kits/a --data=a.csv --flare=a --epsilon=-1", "--epsilon is -1"),
        ("site kits/b --data=a.csv --flare=b", "not a JSON object"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(runtime, monkeypatch, arguments, message):
    monkeypatch.chdir(runtime.folder)
    shutil.copytree("kits/a", "a/kit")
    Path("b/local/resources.json").write_text("[]")
    before = {path: path.read_bytes() for path in Path().glob("*/local/*")}
    with pytest.raises(FedidsError, match=message):
        fleet(*arguments.split())
    assert {path: path.read_bytes() for path in Path().glob("*/local/*")} == before


@pytest.mark.parametrize(
    ("content", "message"),
    [("format = 2", "newer fedids"), ("kit = ", "not valid TOML"), ('kit = "k"\ndata = "d"\nalow = []', "alow")],
)
def test_a_damaged_settings_file_is_named(runtime, content, message):
    (runtime.folder / "a" / workspace.SETTINGS_FILE).write_text(content)
    with pytest.raises(FedidsError, match=f"fedids.toml .*{message}"):
        workspace.load(runtime.folder / "a", SiteOptions)


def test_a_second_job_waits_for_the_kit_until_it_is_free_or_the_job_is_aborted(runtime, monkeypatch):
    kit, abort = workspace.load(runtime.folder / "a", SiteOptions)[1], Signal()
    first = workspace.await_lock(kit, abort)
    monkeypatch.setattr(workspace.time, "sleep", lambda _: os.close(first))
    second = workspace.await_lock(kit, abort)
    monkeypatch.setattr(workspace.time, "sleep", abort.trigger)
    with pytest.raises(workspace.AbortedError):
        workspace.await_lock(kit, abort)
    os.close(second)
