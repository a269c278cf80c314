"""The model that a site detects with, and the one before it. Each change is one atomic rename."""

from pathlib import Path

from fedids.detection.model import MODEL_FILE, Model
from fedids.errors import FedidsError
from fedids.files import write_atomically

PREVIOUS_FILE = "previous.onnx"


def in_use(folder: Path) -> Model | None:
    """None if there is no model that a detector could load."""
    try:
        return Model.load(folder / MODEL_FILE)
    except FedidsError:
        return None


def install(folder: Path, model: bytes) -> None:
    current = folder / MODEL_FILE
    if current.exists() and (replaced := current.read_bytes()) != model:
        write_atomically(folder / PREVIOUS_FILE, replaced)
    write_atomically(current, model)


def roll_back(folder: Path) -> Model:
    """Exchange the two, so that a second rollback undoes the first. Gives the model that is now in use."""
    if not (folder / PREVIOUS_FILE).is_file():
        raise FedidsError(f"{folder} holds no previous model. Give a site's kit, or the folder of its --out.")
    previous = Model.load(folder / PREVIOUS_FILE)
    install(folder, previous.content)
    return previous
