"""A whole run on one machine, where one person holds every site's files."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import NoReturn

from fedids.contracts.menu import Items
from fedids.data.site_data import SiteData
from fedids.data.sources import Sources
from fedids.detection.evaluation import evaluate_frames
from fedids.detection.metrics import Metrics
from fedids.detection.model import Model
from fedids.errors import FedidsError
from fedids.federation.site import Participation, Site
from fedids.federation.step import State
from fedids.files import is_disk_full
from fedids.models.neural.learner import NetworkFactory
from fedids.options import RunOptions
from fedids.privacy.keys import Roster, SiteKeys, issue_keys
from fedids.privacy.ledger import Ledger
from fedids.privacy.policy import Policy
from fedids.progress import Progress
from fedids.simulation.fleet import LocalFleet
from fedids.simulation.partition import Partition, load_partition
from fedids.simulation.shared_work import compute_once, set_up
from fedids.storage.scratch import NoRoomError
from fedids.training.checkpoint import Checkpoint, History
from fedids.training.export import attendance_of, metrics_of, model_of
from fedids.training.folder import CHECKPOINT_FILE, RunFolder
from fedids.training.loop import RunLoop, participate
from fedids.training.offer import draw_willingness, make_offer
from fedids.training.plan import Plan, Setup
from fedids.training.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    """A run's last state, from a site's copy if the coordinator was blind, and the coordinator's last checkpoint."""

    setup: Setup
    state: State
    checkpoint: Checkpoint

    def results(self, partition: Partition) -> tuple[Model, Metrics]:
        """The test rows are scored from the model file itself, as `evaluate` would score them."""
        model = model_of(self.setup, self.state)
        return model, {
            **metrics_of(self.setup, self.state),
            **evaluate_frames(model, partition.test, model.schema.label),
            **attendance_of(self.checkpoint),
            "left_out_columns": partition.left_out,
            "data_sha256": partition.hashes,
        }


@dataclass(frozen=True)
class Simulation:
    """All that the model of a run on one machine depends on."""

    recipe: Recipe
    partition: Partition
    menu: Items = ()
    willingness: Mapping[str, float] = field(default_factory=dict)
    device: str = "cpu"
    network: NetworkFactory | None = None

    @classmethod
    def load(cls, sources: Sources, recipe: Recipe, options: RunOptions, progress: Progress | None) -> "Simulation":
        types, menu = make_offer(options.contracts, recipe)
        partition = load_partition(sources, recipe, progress)
        willingness = draw_willingness(types, list(partition.sites), recipe.seed, options.willingness or {})
        return cls(recipe, partition, menu, willingness, options.device)

    def first_checkpoint(self, folder: RunFolder, stored: Checkpoint | None) -> Checkpoint:
        """The stored one, if it is of this very run, or else a new one."""
        run = stored.history.plan.run if stored else secrets.token_hex(16)
        plan = Plan(run, self.recipe, self.partition.schema, self.menu)
        others = repr((sorted(self.willingness.items()), bool(self.network))).encode()
        inputs = hashlib.sha256(self.partition.digest() + others).hexdigest()
        if stored and (stored.history.plan, stored.history.inputs) != (plan, inputs):
            raise folder.started("on other data, labels or contracts")
        return stored or Checkpoint(History(plan, inputs))

    def run(
        self,
        folder: RunFolder,
        stored: Checkpoint | None = None,
        workers: int | None = None,
        progress: Progress | None = None,
    ) -> Finished:
        """Go on from a stored checkpoint, or else start afresh, to take the place of whatever run the folder holds."""
        checkpoint = self.first_checkpoint(folder, stored)
        plan, device, network = checkpoint.history.plan, self.device, self.network
        setup = Setup(plan, device, network, self.partition.coordinator)
        _check_writable(folder.path)
        if stored:
            log.info("Going on after step %d.", stored.step)
        else:
            if (folder.path / CHECKPOINT_FILE).exists():
                setup.family.prepare()  # a missing GPU or a faulty network must not cost the run that is there
            folder.begin(checkpoint)

        roster, keys = _keys(folder.site_secrets, list(self.partition.sites), plan, resume=checkpoint.step > 0)
        # The noise is sized as a deployed site with the default policy would size it.
        usual = min(Policy().fewest_participants(self.recipe.privacy, len(keys)), len(keys))
        policy = Policy(modes=(self.recipe.privacy,), min_contributors=usual if self.recipe.epsilon else 1)
        copies: list[State] = []  # filled by the sites that live in this process
        handlers = {}
        for position, (name, data) in enumerate(self.partition.sites.items()):
            join = partial(_join, device, network, name, data, self.willingness.get(name, 0), copies.append)
            journal, ledger = (folder.site_secrets / f"{position}.{kind}" for kind in ("journal", "ledger"))
            site = Site(keys[name], roster, policy, journal, join, compute_once, Ledger(ledger), _lacks_room)
            handlers[name] = site.handle
        with LocalFleet(handlers, workers, warm_up=Setup(plan, device, network).family.prepare) as fleet:
            loop = RunLoop(setup, fleet, roster, policy.fewest_contributors, _give_up, compute_once)
            for checkpoint in loop.run(checkpoint):  # noqa: B020
                folder.save(checkpoint)
                if progress:
                    progress(checkpoint.history.records[-1].step, checkpoint.step, len(loop.steps))
            if plan.blind:
                loop.finish(checkpoint, roster.sites)
        return Finished(setup, copies[0] if plan.blind else checkpoint.state, checkpoint)


def _join(
    device: str,
    network: NetworkFactory | None,
    name: str,
    data: SiteData,
    willingness: float,
    finish: Callable[[State], None],
    plan: str,
) -> Participation:
    """The site gets a copy of its data, so that the features which it encodes are freed with it."""
    setup, schedule = compute_once(set_up, plan, device, network)
    return participate(setup, schedule, name, replace(data), willingness, finish)


def _lacks_room(error: Exception) -> bool:
    """A full disk is no reason to go on without some sites' rows."""
    return isinstance(error, NoRoomError) or is_disk_full(error)


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FedidsError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error


def _keys(folder: Path, sites: list[str], plan: Plan, *, resume: bool) -> tuple[Roster, Mapping[str, SiteKeys]]:
    """Fresh keys, but for a blind run that goes on: its sealed totals open only with the key it began with."""
    files = {name: folder / f"{position}.keys" for position, name in enumerate(sites)}
    if plan.blind and resume:
        return Roster.load(folder / "roster.json"), {name: SiteKeys.load(file) for name, file in files.items()}
    roster, keys = issue_keys(sites, paillier=plan.blind)
    if plan.blind:
        roster.save(folder / "roster.json")
        for name, file in files.items():
            keys[name].save(file)
    return roster, keys


def _give_up(reason: str) -> NoReturn:
    raise FedidsError(f"{reason} On one machine, waiting would not change that.")
