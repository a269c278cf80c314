"""The model that a site detects with, the one before it, and one that was held back. Each change is one rename."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from fedids.detection.model import MODEL_FILE, Model
from fedids.errors import FedidsError
from fedids.files import write_atomically

log = logging.getLogger(__name__)

PREVIOUS_FILE, HELD_FILE, REASONS_FILE = "previous.onnx", "held.onnx", "held.json"


@dataclass(frozen=True)
class HeldBack:
    """Why the model with this `sha256` did not take the place of the one `in_use`."""

    time: datetime
    sha256: str
    in_use: str
    reasons: tuple[str, ...]
    format: Literal[1] = 1


_JSON = TypeAdapter(HeldBack)


def in_use(folder: Path) -> Model | None:
    """None if there is no model that a detector could load."""
    try:
        return Model.load(folder / MODEL_FILE)
    except FedidsError:
        return None


def install(folder: Path, model: bytes) -> None:
    _replace(folder, model)
    drop_held(folder)


def roll_back(folder: Path) -> Model:
    """Exchange the two, so that a second rollback undoes the first. Gives the model that is now in use."""
    if not (folder / PREVIOUS_FILE).is_file():
        raise FedidsError(f"{folder} holds no previous model. Give a site's kit, or the folder of its --out.")
    previous = Model.load(folder / PREVIOUS_FILE)
    _replace(folder, previous.content)
    return previous


def hold_back(folder: Path, model: Model, current: Model, reasons: Sequence[str]) -> None:
    """Keep a new model beside the one in use, in place of any that was held back before."""
    drop_held(folder)
    write_atomically(folder / HELD_FILE, model.content)
    note = HeldBack(datetime.now(UTC), model.sha256, current.sha256, tuple(reasons))
    write_atomically(folder / REASONS_FILE, _JSON.dump_json(note, indent=2))
    log.warning("%s", explain(folder, note))


def held_back(folder: Path) -> HeldBack | None:
    """None if no model is held back, or if the one that it lost to has been replaced by hand since."""
    try:
        note = _JSON.validate_json((folder / REASONS_FILE).read_bytes())
    except (OSError, ValidationError):
        return None
    current = in_use(folder)
    return note if current and current.sha256 == note.in_use else None


def install_held(folder: Path) -> Model:
    if not (folder / HELD_FILE).is_file():
        raise FedidsError(f"No model is held back in {folder}. Give a site's kit, the folder of its --out, or a run's.")
    model = Model.load(folder / HELD_FILE)
    install(folder, model.content)
    return model


def drop_held(folder: Path) -> None:
    for name in (REASONS_FILE, HELD_FILE):
        (folder / name).unlink(missing_ok=True)


def drop_others(folder: Path) -> None:
    """For a run that replaces a folder's model: `install` and `rollback` must not bring back one of an older run."""
    drop_held(folder)
    (folder / PREVIOUS_FILE).unlink(missing_ok=True)


def explain(folder: Path, note: HeldBack) -> str:
    return f"The model in use stays. {' '.join(note.reasons)} To install the new one anyway: {install_command(folder)}"


def install_command(folder: Path) -> str:
    return f"fedids fleet install {shlex.quote(str(folder))}"


def _replace(folder: Path, model: bytes) -> None:
    current = folder / MODEL_FILE
    if current.exists() and (replaced := current.read_bytes()) != model:
        write_atomically(folder / PREVIOUS_FILE, replaced)
    write_atomically(current, model)
