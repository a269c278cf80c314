"""A party's own settings, in the `local` folder of its FLARE workspace, where they outlive every job."""

import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import tomli_w
from nvflare.apis.signal import Signal
from nvflare.app_common.default_component_policy import DEFAULT_CLASS_ALLOW_LIST

from fedids.deploy.agent import check_files
from fedids.deploy.connectivity import LogOnChange
from fedids.deploy.kit import SERVER, SITE, Kit
from fedids.deploy.settings import KitOptions, SiteOptions
from fedids.errors import FedidsError, validating
from fedids.files import lock_folder, read_toml, write_atomically
from fedids.privacy.ledger import LEDGER_FILE, Ledger

log = logging.getLogger(__name__)

Options = TypeVar("Options", bound=KitOptions)

SETTINGS_FILE, RESOURCES_FILE = Path("local/fedids.toml"), Path("local/resources.json")
CLASSES = {
    SITE: ["fedids.deploy.job.executor.SiteExecutor"],
    SERVER: [
        "fedids.deploy.job.controller.RunController",
        "nvflare.app_opt.tracking.tb.tb_receiver.TBAnalyticsReceiver",
    ],
}
"""What a job builds at each party. These names stand in jobs and in operators' allow lists, so they never change."""
_FORMAT = 1
_STARTUP_FILES = {SITE: "startup/fed_client.json", SERVER: "startup/fed_server.json"}


class AbortedError(Exception):
    """FLARE has told the job to stop."""


def set_up(workspace: Path, options: KitOptions) -> Kit:
    """Save a party's options, and let jobs without custom code build its classes. A mistake changes nothing."""
    options, role = options.resolved(Path.cwd()), _role(type(options))
    if not (workspace / _STARTUP_FILES[role]).is_file():
        raise FedidsError(
            f"{workspace} is not the workspace of a FLARE {'server' if role == SERVER else 'client'}: it has no "
            f"{_STARTUP_FILES[role]}. Give the folder that holds its startup and local folders."
        )
    kit = _kit_of(workspace, options)
    if isinstance(options, SiteOptions):
        check_files(options.settings())
        Ledger(kit.path / LEDGER_FILE, options.epsilon).spent()  # refuses a bad bound, or a damaged ledger
    _allow(workspace / RESOURCES_FILE, CLASSES[role])
    given = options.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    write_atomically(workspace / SETTINGS_FILE, tomli_w.dumps({"format": _FORMAT, **given}).encode())
    return kit


def load(workspace: Path, kind: type[Options]) -> tuple[Options, Kit]:
    path, advice = workspace / SETTINGS_FILE, f"Run `fedids fleet {_role(kind)} KIT --flare {workspace}` there."
    if not path.is_file():
        raise FedidsError(f"This {_role(kind)} is not set up for fedids: it has no {path}. {advice}")
    given = read_toml(path)
    if given.pop("format", _FORMAT) != _FORMAT:
        raise FedidsError(f"{path} is not of format {_FORMAT}. If it comes from a newer fedids, upgrade.")
    with validating(f"{path} is not valid", advice):
        options = kind.model_validate(given).resolved(path.parent)
    return options, _kit_of(workspace, options)


def await_lock(kit: Kit, abort: Signal) -> int:
    """A handle that holds the kit. FLARE runs jobs side by side, and starts one while an aborted one is ending."""
    log_waiting = LogOnChange(log.warning)
    while not abort.triggered:
        try:
            return lock_folder(kit.path)
        except BlockingIOError:
            log_waiting(f"Waiting for another job, or `fedids fleet {kit.config.role}`, to let go of {kit.path}.")
            time.sleep(0.5)
    raise AbortedError


def _role(kind: type[KitOptions]) -> str:
    return SITE if kind is SiteOptions else SERVER


def _kit_of(workspace: Path, options: KitOptions) -> Kit:
    for folder in (options.kit, options.out if isinstance(options, SiteOptions) else None):
        if folder and folder.resolve().is_relative_to(workspace.resolve()):
            raise FedidsError(f"{folder} is in FLARE's workspace, whose files FLARE's admins can read. Move it out.")
    return Kit.load(options.kit, _role(type(options)))


def _allow(resources: Path, classes: Sequence[str]) -> None:
    """FLARE reads resources.json in place of the provisioned default, so a new one starts as a copy of that."""
    source = resources if resources.exists() else resources.with_name(f"{resources.name}.default")
    try:
        content = json.loads(source.read_bytes())
        allowed = content.get("class_allow_list", list(DEFAULT_CLASS_ALLOW_LIST))
        missing = [name for name in classes if name not in allowed and "*" not in allowed]
        content["class_allow_list"] = allowed + missing
    except (ValueError, TypeError, AttributeError) as error:
        raise FedidsError(f"{source} is not a JSON object with a class_allow_list of names ({error}).") from error
    if missing:
        mode = source.stat().st_mode
        write_atomically(resources, (json.dumps(content, indent=2) + "\n").encode(), secret=True)
        resources.chmod(mode)
