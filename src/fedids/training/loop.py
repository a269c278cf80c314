"""A plan's steps, the loop in which the coordinator takes them, and a site's part in them."""

import operator
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from fedids.contracts.enrolment import accept, enrol
from fedids.data.site_data import SiteData, derive_seed
from fedids.detection.trimming import PASSES
from fedids.errors import FedidsError
from fedids.features.rows import UNLABELLED, StoredRows
from fedids.features.sets import feature_set
from fedids.federation.coordinator import Coordinator, Record, Snapshot
from fedids.federation.messages import Fleet
from fedids.federation.site import Participation
from fedids.federation.step import Schedule, State, Step
from fedids.models.family import Round
from fedids.privacy.keys import Roster
from fedids.privacy.layout import Abstain
from fedids.privacy.noise import Budget
from fedids.privacy.policy import Compute
from fedids.training.checkpoint import Checkpoint
from fedids.training.export import result_of
from fedids.training.noisy import check_state, noisy_steps
from fedids.training.plan import Setup
from fedids.training.recipe import Recipe
from fedids.training.steps.behaviours import BehavioursStep
from fedids.training.steps.novelty import BaselineStep, CalibrateStep, TrimStep
from fedids.training.steps.totals import ProfileStep, ScoreStep


def schedule_of(setup: Setup) -> Schedule:
    """A step's number seeds it and keys the sites' journals, so a plan's steps keep their places in every release.

    A new step goes last, where old checkpoints take it too, or is listed only for plans that could not be made before.
    """
    plan, recipe = setup.plan, setup.recipe
    steps = noisy_steps(setup) if recipe.epsilon else _exact_steps(setup)
    result = partial(result_of, setup)
    schedule = Schedule(plan.run, plan.to_json(), steps, recipe.privacy, recipe.seed, recipe.deadline_s, result)
    if not recipe.epsilon:
        return schedule
    budget = Budget.over((step.layout() for step in steps), recipe.epsilon, recipe.delta)
    return replace(schedule, budget=budget, check=partial(check_state, setup))


def _exact_steps(setup: Setup) -> list[Step]:
    plan, recipe = setup.plan, setup.recipe
    steps: list[Step] = [ProfileStep(setup), *setup.family.rounds(setup.coordinator_data)]
    if recipe.novelty:
        # A site trims its flows alone, by host and time, as it reads them.
        if recipe.trim and not feature_set(plan.schema).is_traffic and plan.schema.numbers:
            steps += [TrimStep(setup, turn) for turn in range(PASSES)]
        steps += [BaselineStep(setup), CalibrateStep(setup)]
    steps.append(ScoreStep(setup))
    if feature_set(plan.schema).is_traffic:
        steps.append(BehavioursStep(plan.schema))
    return steps


class RunLoop:
    """Takes a run's steps as its coordinator. The arguments after `setup` are as for a coordinator."""

    def __init__(
        self,
        setup: Setup,
        fleet: Fleet,
        roster: Roster,
        minimum: int,
        wait: Callable[[str], None],
        compute: Compute = operator.call,
    ) -> None:
        self._setup, self._sites, self._minimum, self._wait = setup, roster.sites, minimum, wait
        self._schedule = schedule_of(setup)
        self._coordinator = Coordinator(self._schedule, fleet, roster, minimum, wait, compute)
        self.steps = self._schedule.steps

    def run(self, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        """Take the steps that are left, and yield the checkpoint after each that was put to the sites."""
        menu, own = self._setup.plan.menu, self._setup.coordinator_data
        for number, step in enumerate(self.steps[checkpoint.step :], checkpoint.step):
            if not self._is_needed(step, checkpoint):
                # Sites that were ready for the rounds are paid for them.
                ready = dict.fromkeys(sorted(checkpoint.history.records[-1].answered), Abstain.NOTHING_TO_ADD.value)
                checkpoint = checkpoint.after(Record(step.name, (), ready, skipped=True), checkpoint.state)
                continue
            if menu:
                history = checkpoint.history
                items = enrol(history.items, menu, self._sites, self._minimum, self._coordinator.offer, self._wait)
                checkpoint = replace(checkpoint, history=replace(history, items=items))
            share = self._schedule.contribute(number, checkpoint.state, "coordinator", own) if own else None
            checkpoint = checkpoint.after(*self._coordinator.take_step(self._snapshot(checkpoint), share))
            yield checkpoint

    def finish(self, checkpoint: Checkpoint, sites: Collection[str]) -> list[str]:
        """Hand the finished run to some sites, and name those that took it."""
        return self._coordinator.finish(self._snapshot(checkpoint), sites)

    def _is_needed(self, step: Step, checkpoint: Checkpoint) -> bool:
        """Whether to put a step to the sites. Rounds are skipped where there are no labels.

        A Paillier coordinator cannot see the count of labels. It knows that there are none if the schema has no label,
        or once every site has had nothing to add to a round.
        """
        if not self._setup.plan.blind:
            return step.is_needed(checkpoint.state)
        if not isinstance(step, Round):
            return True
        profile, *rounds = checkpoint.history.records
        if any(record.contributors for record in rounds):
            return True
        all_sat_out = any(record.answered >= set(profile.contributors) for record in rounds)
        return self._setup.schema.label is not None and not all_sat_out

    def _snapshot(self, checkpoint: Checkpoint) -> Snapshot:
        history = checkpoint.history
        members = [name for name in self._sites if not history.plan.menu or history.items.get(name) is not None]
        return Snapshot(history.records, checkpoint.state, members)


def participate(
    setup: Setup,
    schedule: Schedule,
    name: str,
    data: SiteData,
    willingness: float,
    finish: Callable[[State], None],
    *,
    deployed: bool = False,
) -> Participation:
    """Under a contract, a site trains on the rows contracted for and no more. If it declines, it has no part."""
    menu, recipe = setup.plan.menu, setup.recipe
    if not menu:
        return Participation(schedule, data, finish)
    usable = data.training.distinct()
    labelled = usable[data.training.labels[usable] >= 0]
    if recipe.training.needs_labels and len(labelled):
        usable = labelled
    capacity = _rounded_capacity(data, recipe) if deployed else len(usable)
    seed = derive_seed(recipe.seed, name, "contract")
    # An item of too few rows could train nothing. One of no data is never chosen, and keeps the others' numbers.
    menu = tuple((size * (recipe.contracts.rows(size) >= recipe.min_rows), reward) for size, reward in menu)
    if accepted := accept(menu, recipe.contracts, willingness, usable, capacity, seed):
        answer, rows = accepted
        return Participation(schedule, replace(data, training=data.training.select(rows)), finish, answer)
    return Participation(schedule, None, finish)


def _rounded_capacity(data: SiteData, recipe: Recipe) -> float:
    """A site's choice from a fine menu shows how many rows it can supply, so it counts them down to a power of two.

    The count comes before the split and ignores the classes, or a coordinator could move it across a power at will.
    """
    if recipe.data.fraction < 1:
        raise FedidsError("The run offers contracts on a fraction of the rows. Leave data.fraction at 1.")
    rows = StoredRows.concatenate([data.training, data.validation, data.test])
    if recipe.training.needs_labels and (labelled := rows.labels != UNLABELLED).any():
        rows = rows.select(labelled)
    power = (1 << len(rows.without_labels().distinct()).bit_length()) // 2
    return power * (1 - recipe.data.test) * (1 - recipe.data.validation)
