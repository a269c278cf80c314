"""The Python API. The heavy parts are imported when they are first used, so that detection never loads them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fedids.errors import needs_extra
from fedids.files import File, sole_writer
from fedids.options import RunOptions, documents_options
from fedids.progress import Progress

if TYPE_CHECKING:
    import polars as pl

    from fedids.contracts.design import Design
    from fedids.detection.detector import Detector
    from fedids.models.neural.learner import NetworkFactory
    from fedids.site.habits import Habits
    from fedids.site.inventory import Device
    from fedids.training.recipe import Recipe
    from fedids.triage.queue import Entry, Verdict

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


@documents_options
def train(
    data: Any,
    out: File,
    *,
    recipe: "File | Recipe | None" = None,
    resume: bool = False,
    memory: File | None = None,
    network: "NetworkFactory | None" = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Train one detector across sites on this machine, and write the run to the folder `out`.

    `data` is a known set's name, a file, a folder or a frame to split among sites; or a list or a dict of those, one
    per site. `network(width, classes)` builds a PyTorch module of your own that gives logits. `memory` is another
    run's folder, from whose site files this run's begin. Of the options, `settings` is a dict by dotted key, and
    `willingness` a dict by site.
    """
    with needs_extra("mlp"):
        from fedids.data.sources import Sources
        from fedids.deploy.adoption import model_for_run
        from fedids.report.run import report_local_run
        from fedids.simulation.run import Simulation
        from fedids.storage.scratch import Scratch
        from fedids.training.folder import RunFolder
        from fedids.training.site_files import RunSites

    folder, given = RunFolder(Path(out)), RunOptions(**options)
    with sole_writer(folder.path), Scratch(folder.path) as scratch:
        recipe, stored = folder.open(recipe, given, resume=resume)
        site_files = RunSites.open(folder.path, memory)
        sources = Sources.of(data, given, stored.history.plan.schema if stored else None)
        sources = replace(sources, keeps_traffic=True, site_files=site_files.files, scratch=scratch)
        simulation = replace(Simulation.load(sources, recipe, given, progress), network=network)
        simulation.first_checkpoint(folder, stored)  # refuses other data, before a site file learns it
        habits = site_files.learn(simulation.partition.traffic, simulation.partition.schema, given.exclude)
        traffic = simulation.partition.traffic
        simulation = replace(simulation, partition=simulation.partition.with_habits(habits))
        if stored and folder.finished:
            log.info("The run in %s had already finished; these are the scores that it ended with.", folder.path)
            return Run(folder.path, folder.metrics())

        finished = simulation.run(folder, stored, given.workers, progress)
        model, metrics = finished.results(simulation.partition)
        kept = model_for_run(folder.path, model, traffic, given.exclude)
        metrics["held_back"] = kept is not model
        metrics = report_local_run(folder.path, finished, simulation.partition, model, metrics, habits)
        folder.finish(finished.checkpoint.history, kept.content, metrics)
    return Run(folder.path, metrics)


def learn(site: File, *inputs: Any, exclude: File | None = None, local: str | Sequence[str] = ()) -> "Habits":
    """Make a site file, or add to one, from files, folders or frames of its normal traffic.

    `site` is the file, a kit, or a run's folder with one site. `local` sets the local networks, such as "192.0.2.0/24".
    """
    from fedids.detection import learning
    from fedids.site.file import site_path
    from fedids.traffic.exclude import Exclusions

    exclusions = None if exclude is None else Exclusions.load(Path(exclude))
    networks = [local] if isinstance(local, str) else local
    return learning.learn(site_path(site), inputs, exclusions=exclusions, networks=networks)


def devices(site: File) -> "list[Device]":
    """The devices that a site file knows."""
    from fedids.site.file import site_path
    from fedids.triage.devices import inventory

    return inventory(site_path(site))


def list_incidents(site: File, verdict: "Verdict | None" = None) -> "list[Entry]":
    """The incidents that `detect` has recorded in a site file, the latest last, each with its verdict if it has one.

    `verdict` picks those that are "unreviewed", an "attack" or "harmless".
    """
    from fedids.site.file import site_path
    from fedids.triage.queue import Filter, search

    return search(site_path(site), Filter(verdict), "oldest")


def mark(
    site: File, incident: str, verdict: Literal["attack", "harmless"], *, as_class: str | None = None, note: str = ""
) -> "Entry":
    """Give a verdict on the incident with this id, in place of any that it had.

    The site no longer reports what a harmless one did. An attack is never learned as normal, and its flows are labels
    for the next run, of the class `as_class`.
    """
    from fedids.site.file import site_path
    from fedids.triage import verdicts

    return verdicts.mark(site_path(site), incident, verdict, as_class, note)


def unmark(site: File, incident: str, *, note: str = "") -> "Entry":
    """Take back an incident's verdict, and all that it taught the site."""
    from fedids.site.file import site_path
    from fedids.triage import verdicts

    return verdicts.undo(site_path(site), incident, note)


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
    with needs_extra("mlp"):
        from fedids.contracts.design import design
        from fedids.contracts.menu import Terms
        from fedids.training.offer import read_types

    terms = Terms.of(value=value, reward_cost=reward_cost, effort_cost=effort_cost, budget=budget, price=price)
    return design(read_types(types), terms)
