"""The model files that a site detects with, and any new model that was refused in their place."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from fedids.deploy.installed import HeldBack, held_back, install_command
from fedids.detection.model import MODEL_FILE, Model
from fedids.errors import FedidsError
from fedids.site.file import SITES_FOLDER
from fedids.triage.status import SensorStatus


@dataclass(frozen=True)
class ModelFile:
    path: Path
    written: datetime
    held_back: HeldBack | None

    @property
    def install_command(self) -> str:
        return install_command(self.path.parent)

    @property
    def sha256(self) -> str | None:
        """None if the file is damaged."""
        return _sha256(self.path, self.written)


def models_of(site: Path, sensors: list[SensorStatus]) -> list[ModelFile]:
    """Those that its sensors use or last used, or else that of its kit or run."""
    folder = site.parent.parent if site.parent.name == SITES_FOLDER else site.parent
    used = [Path(own.model_path) for own in [sensor for sensor in sensors if not sensor.has_stopped] or sensors[:1]]
    paths = [path for path in dict.fromkeys(used) if path.is_file()] or [folder / MODEL_FILE]
    return [_read(path) for path in paths if path.is_file()]


def _read(path: Path) -> ModelFile:
    written = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return ModelFile(path, written, held_back(path.parent) if path.name == MODEL_FILE else None)


@lru_cache
def _sha256(path: Path, written: datetime) -> str | None:
    try:
        return Model.load(path).sha256
    except FedidsError:
        return None
