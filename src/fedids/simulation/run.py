"""A whole run on one machine, where one person holds every site's files."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import NoReturn

from fedids.data.site_data import SiteData
from fedids.errors import FedidsError
from fedids.federation.checkpoint import Checkpoint, History
from fedids.federation.coordinator import Coordinator
from fedids.federation.site import Site
from fedids.federation.step import State
from fedids.models.neural.learner import NetworkFactory
from fedids.privacy.keys import Roster, SiteKeys, issue_keys
from fedids.privacy.policy import Policy
from fedids.progress import Progress
from fedids.simulation.fleet import LocalFleet
from fedids.simulation.partition import Partition
from fedids.simulation.shared_work import compute_once
from fedids.threads import one_thread
from fedids.training.folder import CHECKPOINT_FILE, RunFolder
from fedids.training.plan import Items, Plan, Setup
from fedids.training.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    """A run's last state, from a site's copy if the coordinator was blind, and the coordinator's last checkpoint."""

    setup: Setup
    state: State
    checkpoint: Checkpoint


def run_locally(
    recipe: Recipe,
    partition: Partition,
    folder: RunFolder,
    *,
    stored: Checkpoint | None = None,
    menu: Items = (),
    willingness: Mapping[str, float] | None = None,
    device: str = "cpu",
    network: NetworkFactory | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Finished:
    """Go on from a stored checkpoint, or else start afresh, in place of whatever run the folder held."""
    willingness = willingness or {}
    history = history_of(recipe, partition, stored, menu, willingness, network)
    plan, checkpoint = history.plan, Checkpoint(history)
    setup = Setup(plan, device, network, partition.coordinator)
    _check_writable(folder.path)
    if stored:
        folder.check_same_run(stored.history, history)
        log.info("Going on after step %d.", stored.step)
        checkpoint = stored
    else:
        if (folder.path / CHECKPOINT_FILE).exists():
            _ = setup.learner  # a missing GPU or a faulty network must not cost the run that is there
        folder.clear()

    roster, keys = _keys(folder.site_secrets, list(partition.sites), plan, resume=bool(stored))
    policy = Policy(modes=(recipe.privacy,), min_contributors=1)
    copies: list[State] = []  # filled by the sites that live in this process
    sites = {
        name: Site(
            keys[name],
            roster,
            policy,
            journal=folder.site_secrets / f"{position}.journal",
            load=_holding(data),
            on_finish=lambda _, state: copies.append(state),
            willingness=willingness.get(name),
            device=device,
            network=network,
            compute=compute_once,
        )
        for position, (name, data) in enumerate(partition.sites.items())
    }
    handlers = {name: site.handle for name, site in sites.items()}
    with one_thread, LocalFleet(handlers, workers, warm_up=lambda: Setup(plan, device, network).learner) as fleet:
        coordinator = Coordinator(setup, fleet, roster, policy.min_contributors, _give_up, compute_once)
        for checkpoint in coordinator.run(checkpoint):  # noqa: B020
            folder.save(checkpoint)
            if progress:
                progress(checkpoint.history.records[-1].step, checkpoint.step, len(coordinator.steps))
        if plan.blind:
            coordinator.finish(checkpoint)
    return Finished(setup, copies[0] if plan.blind else checkpoint.state, checkpoint)


def history_of(
    recipe: Recipe,
    partition: Partition,
    stored: Checkpoint | None,
    menu: Items,
    willingness: Mapping[str, float],
    network: NetworkFactory | None,
) -> History:
    """What a run is asked to be, before its first step. It keeps the id of a stored one, to be compared with it."""
    plan = Plan(stored.history.plan.run if stored else secrets.token_hex(16), recipe, partition.schema, menu)
    inputs = hashlib.sha256(partition.digest() + repr((sorted(willingness.items()), bool(network))).encode())
    return History(plan, inputs.hexdigest())


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FedidsError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error


def _holding(data: SiteData) -> Callable[[Plan], SiteData]:
    return lambda _: replace(data)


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
