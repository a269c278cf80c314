"""The model files that a site detects with, and any new model that was refused in their place."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from fedids.deploy.installed import REASONS_FILE, HeldBack, held_back, install_command
from fedids.detection.model import MODEL_FILE, Model
from fedids.errors import FedidsError
from fedids.site.file import SITES_FOLDER
from fedids.triage.status import SensorStatus


@dataclass(frozen=True)
class ModelFile:
    """A model on disk, as the sensor's page shows it. `sha256` is None if the file cannot be loaded."""

    path: Path
    sha256: str | None
    written: datetime
    held_back: HeldBack | None

    @property
    def install_command(self) -> str:
        return install_command(self.path.parent)


def models_of(site: Path, sensors: list[SensorStatus]) -> list[ModelFile]:
    """Those that its sensors use or last used, or else that of its kit or run."""
    folder = site.parent.parent if site.parent.name == SITES_FOLDER else site.parent
    used = [Path(own.model_path) for own in [sensor for sensor in sensors if not sensor.has_stopped] or sensors[:1]]
    paths = [path for path in dict.fromkeys(used) if _written(path)] or [folder / MODEL_FILE]
    return [_read(path, time, _written(path.with_name(REASONS_FILE))) for path in paths if (time := _written(path))]


@lru_cache
def _read(path: Path, written: datetime, refused: datetime | None) -> ModelFile:
    """Every page asks, so a model is loaded again only when either time has changed."""
    sha256 = None
    with suppress(FedidsError, OSError):
        sha256 = Model.load(path).sha256
    return ModelFile(path, sha256, written, held_back(path.parent) if refused and path.name == MODEL_FILE else None)


def _written(path: Path) -> datetime | None:
    """None if there is no such file, or if this user may not look at it."""
    with suppress(OSError):
        return datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return None
