"""The Python API. The heavy parts are imported when they are first used, so that detection never loads them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedids.errors import needs_extra
from fedids.files import File
from fedids.progress import Progress

if TYPE_CHECKING:
    import polars as pl

    from fedids.contracts.design import Design
    from fedids.detection.detector import Detector
    from fedids.models.neural.learner import NetworkFactory
    from fedids.training.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, and what its metrics.json holds."""

    path: Path
    metrics: dict[str, Any]

    @property
    def detector(self) -> "Detector":
        from fedids.detection.detector import Detector

        return Detector.load(self.path)


def train(
    data: Any,
    out: File,
    *,
    recipe: "File | Recipe | None" = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    test: Any = None,
    label: str | None = None,
    benign: str | Sequence[str] = (),
    schema: File | None = None,
    exclude: File | None = None,
    coordinator_data: Any = None,
    contracts: Any = None,
    willingness: Mapping[str, float] | None = None,
    device: str = "cpu",
    network: "NetworkFactory | None" = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **shorthands: Any,
) -> Run:
    """Train one detector across sites on this machine, and write the run to the folder `out`.

    `data` is a known set's name, a file, a folder or a frame to split among sites; or a list or a dict of those, one
    per site. `settings` changes the recipe by dotted keys, and `sites`, `split`, `coordinator_rows`, `rounds`,
    `privacy`, `false_alarms` and `seed` are shorthands for some. `network(width, classes)` builds a PyTorch module of
    your own that gives logits.
    """
    with needs_extra("train"):
        from fedids.data.sources import Sources
        from fedids.report.run import report_local_run
        from fedids.simulation.partition import load_partition
        from fedids.simulation.results import results_from_rows
        from fedids.simulation.run import history_of, run_locally
        from fedids.training.folder import RunFolder
        from fedids.training.offer import draw_willingness, make_offer
        from fedids.training.recipe import resolve_recipe

    folder = RunFolder(Path(out))
    stored = folder.open(resume=resume, overwrite=overwrite)
    recipe = resolve_recipe(recipe or (stored.history.plan.recipe if stored else "default"), settings, **shorthands)
    if stored:
        folder.check_recipe(stored.history, recipe)

    types, menu = make_offer(contracts, recipe)
    partition = load_partition(Sources(data, test, label, benign, schema, exclude, coordinator_data), recipe, progress)
    willingness = draw_willingness(types, list(partition.sites), recipe.seed, willingness or {})
    if stored and folder.finished:
        folder.check_same_run(stored.history, history_of(recipe, partition, stored, menu, willingness, network))
        log.info("The run in %s had already finished; these are the scores that it ended with.", folder.path)
        return Run(folder.path, folder.metrics())

    finished = run_locally(
        recipe,
        partition,
        folder,
        stored=stored,
        menu=menu,
        willingness=willingness,
        device=device,
        network=network,
        workers=workers,
        progress=progress,
    )
    model, metrics = results_from_rows(finished, partition)
    metrics = report_local_run(folder.path, finished, partition, model, metrics)
    folder.finish(finished.checkpoint.history, model.content, metrics)
    return Run(folder.path, metrics)


def read(path: File) -> "pl.DataFrame":
    """A table, or the flows of a capture, a Zeek log or a Suricata log, as a Polars frame."""
    from fedids.data.inputs import read_whole

    return read_whole(Path(path))


def design_contracts(
    types: Any,
    *,
    value: float = 1.0,
    reward_cost: float = 1.0,
    effort_cost: float = 1.0,
    budget: float | None = None,
    price: float | None = None,
) -> "Design":
    """The optimal menu for a file, frame or dict with columns `willingness` and `share`."""
    with needs_extra("train"):
        from fedids.contracts.design import design
        from fedids.contracts.menu import Terms
        from fedids.training.offer import read_types

    terms = Terms.of(value=value, reward_cost=reward_cost, effort_cost=effort_cost, budget=budget, price=price)
    return design(read_types(types), terms)
