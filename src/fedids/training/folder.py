"""A run's folder: what is in it, and when it may be written to."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedids.contracts.ledger import ledger_of
from fedids.detection.metrics import Metrics
from fedids.detection.model import MODEL_FILE
from fedids.errors import FedidsError
from fedids.federation.checkpoint import Checkpoint, History
from fedids.files import write_atomically
from fedids.training.recipe import Recipe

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

    def open(self, *, resume: bool, overwrite: bool) -> Checkpoint | None:
        """The checkpoint to go on from, if any. Refuses a folder whose files the run would replace unasked."""
        checkpoint = self.path / CHECKPOINT_FILE
        if self.path.is_file():
            raise FedidsError(f"{self.path} is a file, and a run needs a folder. Choose another --out.")
        if resume and checkpoint.exists():
            return Checkpoint.load(checkpoint)
        taken = [name for name in _FILES if (self.path / name).exists()]
        if overwrite or not taken:
            return None
        if checkpoint.exists() and not self.finished:
            raise FedidsError(f"{self.path} holds an unfinished run. Go on with --resume, or use --overwrite.")
        held = "a finished run" if checkpoint.exists() else taken[0]
        raise FedidsError(f"{self.path} already holds {held}. Choose another --out, or replace it with --overwrite.")

    def check_recipe(self, stored: History, recipe: Recipe) -> None:
        before, now = stored.plan.recipe.settings(), recipe.settings()
        if changed := [f"{key}={before.get(key)}" for key in before | now if before.get(key) != now.get(key)]:
            raise self._started(f"with {', '.join(changed[:3])}")

    def check_same_run(self, stored: History, asked: History) -> None:
        """Refuse to resume with anything that would give another model than the uninterrupted run."""
        self.check_recipe(stored, asked.plan.recipe)
        if (stored.plan, stored.inputs) != (asked.plan, asked.inputs):
            raise self._started("on other data, labels or contracts")

    def clear(self) -> None:
        """The recipe and the schema stay until they are replaced, since they may be the new run's own inputs."""
        for name in _OUTPUTS:
            (self.path / name).unlink(missing_ok=True)
        self._forget_secrets()

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.path / CHECKPOINT_FILE)
        if checkpoint.history.plan.menu:
            self._write_json(LEDGER_FILE, ledger_of(checkpoint))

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

    def _started(self, how: str) -> FedidsError:
        return FedidsError(
            f"The run in {self.path} was started {how}. Resume it the same way, or choose another --out."
        )
