"""A run's folder: what is in it, and when it may be written to."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedids.detection.metrics import Metrics
from fedids.detection.model import MODEL_FILE
from fedids.errors import FedidsError
from fedids.files import File, write_atomically
from fedids.options import RunOptions
from fedids.training.checkpoint import Checkpoint, History
from fedids.training.recipe import Recipe, resolve_recipe

CHECKPOINT_FILE = "checkpoint.safetensors"
METRICS_FILE = "metrics.json"
LEDGER_FILE = "ledger.json"
_OUTPUTS = (METRICS_FILE, MODEL_FILE, CHECKPOINT_FILE, LEDGER_FILE, "report.html")
_FILES = (*_OUTPUTS, "recipe.toml", "schema.json")


@dataclass(frozen=True)
class RunFolder:
    """A run is finished once its metrics are written, which is done last."""

    path: Path

    @property
    def finished(self) -> bool:
        return (self.path / METRICS_FILE).exists()

    @property
    def site_secrets(self) -> Path:
        """Where the sites of a run on one machine keep their keys and journals until it ends."""
        return self.path / ".sites"

    def metrics(self) -> Metrics:
        return dict(json.loads((self.path / METRICS_FILE).read_bytes()))

    def open(
        self, recipe: File | Recipe | None, options: RunOptions, *, resume: bool
    ) -> tuple[Recipe, Checkpoint | None]:
        """The recipe of the run to start or resume, and the checkpoint to go on from, if any.

        Refuses other settings than a stored run's, and a folder whose files a new run would replace unasked.
        """
        checkpoint = self.path / CHECKPOINT_FILE
        if self.path.is_file():
            raise FedidsError(f"{self.path} is a file, and a run needs a folder. Choose another --out.")
        if resume and checkpoint.exists():
            stored = Checkpoint.load(checkpoint)
            began = stored.history.plan.recipe
            before, now = began.settings(), resolve_recipe(recipe or began, options.changes).settings()
            if changed := [f"{key}={before.get(key)}" for key in before | now if before.get(key) != now.get(key)]:
                raise self.started(f"with {', '.join(changed[:3])}")
            return began, stored
        taken = [name for name in _FILES if (self.path / name).exists()]
        if options.overwrite or not taken:
            return resolve_recipe(recipe or "default", options.changes), None
        if checkpoint.exists() and not self.finished:
            raise FedidsError(f"{self.path} holds an unfinished run. Go on with --resume, or use --overwrite.")
        found = "a finished run" if checkpoint.exists() else taken[0]
        raise FedidsError(f"{self.path} already holds {found}. Choose another --out, or replace it with --overwrite.")

    def clear(self) -> None:
        """The recipe and the schema stay until they are replaced, since they may be the new run's own inputs."""
        for name in _OUTPUTS:
            (self.path / name).unlink(missing_ok=True)
        self._forget_secrets()

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.path / CHECKPOINT_FILE)
        if checkpoint.history.plan.menu:
            self._write_json(LEDGER_FILE, checkpoint.ledger())

    def finish(self, history: History, model: bytes | None, metrics: Metrics) -> None:
        write_atomically(self.path / "recipe.toml", history.plan.recipe.to_toml().encode())
        self._write_json("schema.json", history.plan.schema.model_dump())
        if model:
            write_atomically(self.path / MODEL_FILE, model)
        self._write_json(METRICS_FILE, metrics)
        self._forget_secrets()

    def _forget_secrets(self) -> None:
        shutil.rmtree(self.site_secrets, ignore_errors=True)

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.path / name, (json.dumps(content, indent=2) + "\n").encode())

    def started(self, how: str) -> FedidsError:
        """The refusal to resume with something that would give another model than the uninterrupted run."""
        return FedidsError(
            f"The run in {self.path} was started {how}. Resume it the same way, or choose another --out."
        )
