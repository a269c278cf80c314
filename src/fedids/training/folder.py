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
    """A run is finished once its metrics are written, which is done last.

    A run that is to replace a finished one keeps its checkpoint and ledger apart until it has finished too.
    """

    path: Path

    @property
    def finished(self) -> bool:
        return (self.path / METRICS_FILE).exists() and self._work == self.path

    @property
    def _next(self) -> Path:
        return self.path / ".next"

    @property
    def _work(self) -> Path:
        """Where the latest run's checkpoint is."""
        return self._next if (self._next / CHECKPOINT_FILE).exists() else self.path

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
        checkpoint = self._work / CHECKPOINT_FILE
        if resume and checkpoint.exists():
            stored = Checkpoint.load(checkpoint)
            self.check_recipe(stored.history.plan.recipe, recipe, options)
            return stored.history.plan.recipe, stored
        taken = [name for name in _FILES if (self.path / name).exists()]
        if options.overwrite or not taken:
            return resolve_recipe(recipe or "default", options.changes), None
        if checkpoint.exists() and not self.finished:
            raise FedidsError(f"{self.path} holds an unfinished run. Go on with --resume, or use --overwrite.")
        found = "a finished run" if checkpoint.exists() else taken[0]
        raise FedidsError(f"{self.path} already holds {found}. Choose another --out, or replace it with --overwrite.")

    def check_recipe(self, began: Recipe, recipe: File | Recipe | None, options: RunOptions) -> None:
        """Refuses to resume with other settings than those that the run began with."""
        # A built-in recipe may have changed since the run began, so its name stands for the run's own.
        named = began if recipe is None or str(recipe) == began.base else recipe
        before, now = began.settings(), resolve_recipe(named, options.changes).settings()
        if changed := [f"{key}={before.get(key)}" for key in before | now if before.get(key) != now.get(key)]:
            raise self.started(f"with {', '.join(changed[:3])}")

    def begin(self, first: Checkpoint) -> None:
        """Make way for a new run."""
        self.discard_unfinished()
        if self._holds_result:
            first.save(self._next / CHECKPOINT_FILE)

    def discard_unfinished(self) -> None:
        """The recipe and the schema stay until they are replaced, since they may be the new run's own inputs."""
        self._tidy()
        if not self._holds_result:
            for name in _OUTPUTS:
                (self.path / name).unlink(missing_ok=True)

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self._work / CHECKPOINT_FILE)
        if checkpoint.history.plan.menu:
            _write_json(self._work / LEDGER_FILE, checkpoint.ledger())

    def finish(self, history: History, model: bytes | None, metrics: Metrics) -> None:
        """If this is cut short, the folder holds a whole model and an unfinished run that can be resumed."""
        (self.path / METRICS_FILE).unlink(missing_ok=True)
        write_atomically(self.path / "recipe.toml", history.plan.recipe.to_toml().encode())
        _write_json(self.path / "schema.json", history.plan.schema.model_dump())
        if model:
            write_atomically(self.path / MODEL_FILE, model)
        else:
            (self.path / MODEL_FILE).unlink(missing_ok=True)
        if not history.plan.menu:
            (self.path / LEDGER_FILE).unlink(missing_ok=True)
        for name in (LEDGER_FILE, CHECKPOINT_FILE):
            if (self._next / name).exists():
                (self._next / name).replace(self.path / name)
        _write_json(self.path / METRICS_FILE, metrics)
        self._tidy()

    @property
    def _holds_result(self) -> bool:
        return any((self.path / name).exists() for name in (MODEL_FILE, METRICS_FILE))

    def _tidy(self) -> None:
        for folder in (self._next, self.site_secrets):
            shutil.rmtree(folder, ignore_errors=True)

    def started(self, how: str) -> FedidsError:
        """The refusal to resume with something that would give another model than the uninterrupted run."""
        return FedidsError(
            f"The run in {self.path} was started {how}. Resume it the same way, or choose another --out."
        )


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
