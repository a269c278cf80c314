"""A deployed site: what it reads, what it agrees to, and what it keeps, are all up to its own operator."""

import hashlib
import logging
import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedids.data.class_files import refuse_class_files
from fedids.data.site_data import SiteData
from fedids.data.sources import Table
from fedids.deploy.adoption import adopt
from fedids.deploy.columns import check_cells, check_schema
from fedids.deploy.connectivity import LogOnChange
from fedids.deploy.installed import hold_back, in_use
from fedids.deploy.kit import KEYS, Kit
from fedids.deploy.rows import open_rows, save_rows
from fedids.deploy.settings import Settings
from fedids.detection.detector import Detector
from fedids.detection.model import MODEL_FILE, Model
from fedids.errors import FedidsError
from fedids.features.sets import flow_features
from fedids.federation.site import Participation, Site
from fedids.federation.step import State
from fedids.privacy.keys import SiteKeys
from fedids.privacy.ledger import LEDGER_FILE, Ledger
from fedids.privacy.messages import Refused
from fedids.privacy.noise import DELTA
from fedids.privacy.policy import Policy, Refusal
from fedids.report.run import report_totals
from fedids.simulation.partition import own_data
from fedids.site import file
from fedids.site.behaviours import behaviours_of
from fedids.storage.scratch import Scratch
from fedids.tables.cells import has_column
from fedids.traffic.exclude import Exclusions
from fedids.training.checkpoint import History
from fedids.training.export import metrics_of, model_of
from fedids.training.folder import RunFolder
from fedids.training.loop import participate, schedule_of
from fedids.training.plan import Plan, Setup
from fedids.training.site_files import learn_site

log = logging.getLogger(__name__)

_MEMORY_BYTES = 16 << 20
"""A site waits most of the time, so all but the fewest of its rows stay on disk."""
_ADVICE = {
    Refused(code=Refusal.MODE).pack(): "its privacy mode is not one that this site accepts (see --allow)",
    Refused(code=Refusal.TASK).pack(): "the server gave this site another task than its peers",
    Refused(code=Refusal.TOO_FEW).pack(): "it has fewer sites than this one or a peer insists on (see --min-sites)",
}


def check_files(settings: Settings) -> None:
    """Name a mistake or damage when the site is set up, and not when a run starts."""
    for path in (settings.data, settings.calibrate):
        if path and not path.exists():
            raise FedidsError(f"There is no file or folder {path}. Give the place of this site's traffic.")
    if settings.exclude:
        Exclusions.load(settings.exclude)
    if (settings.out / file.SITE_FILE).exists():
        file.load(settings.out / file.SITE_FILE)


class Agent:
    """A site with its files, whichever server sends the requests."""

    def __init__(self, kit: Kit, settings: Settings) -> None:
        check_files(settings)
        self._kit, self._settings = kit, settings
        settings.out.mkdir(parents=True, exist_ok=True)
        keys, policy = SiteKeys.load(kit.path / KEYS), settings.policy
        if settings.willingness is not None:  # a menu may leave most of the roster out
            policy = Policy(modes=policy.modes, min_contributors=policy.fewest_contributors)
        self._ledger = Ledger(kit.path / LEDGER_FILE, settings.epsilon)
        self._log_epsilon_spent()
        self._site = Site(keys, kit.roster, policy, kit.path / "journal.jsonl", self._join, ledger=self._ledger)
        self._unreadable: tuple[str, float, FedidsError] | None = None
        self._scratch = Scratch(kit.path, _MEMORY_BYTES)
        self._discard_drafts()
        self._log_refusal = LogOnChange(log.warning)

    def answer(self, request: bytes) -> bytes:
        reply = self._site.handle(request)
        if reply in _ADVICE:
            self._log_refusal(f"A sum is refused: {_ADVICE[reply]}.")
        return reply

    def _join(self, plan: str) -> Participation:
        setup = Setup(Plan.from_json(plan), self._settings.device)
        data, willingness = self._load(setup.plan), self._settings.willingness or 0
        finish = partial(self._finish, setup)
        return participate(setup, schedule_of(setup), self._kit.config.name, data, willingness, finish, deployed=True)

    def _load(self, plan: Plan) -> SiteData:
        """A run learns from the rows that it first found, however the folder grows or the process restarts."""
        self._admit(plan)
        pinned = self._pinned(plan)
        if not pinned.exists():
            self._pin(plan)
        data = open_rows(pinned, self._scratch)
        log.info("Run %.8s: %s rows to learn from.", plan.run, f"{len(data.training) + len(data.validation):,}")
        if plan.menu and self._settings.willingness is None:
            log.warning("The run offers contracts. To accept one, start this site with --willingness.")
        return data

    def _admit(self, plan: Plan) -> None:
        if not re.fullmatch("[0-9a-f]{32}", plan.run):  # it becomes a folder's name
            raise FedidsError("The run has no valid name.")
        if plan.recipe.privacy not in self._settings.policy.modes:
            raise FedidsError(f"The run's privacy is {plan.recipe.privacy}, which this site does not --allow.")
        if self._settings.schemas and plan.schema not in self._settings.schemas:
            raise FedidsError("The run's schema is not the one that this site was given with --schema.")
        check_schema(plan.schema)
        self._settings.limits.check(plan)
        self._ledger.check(plan.to_json(), plan.recipe.epsilon, plan.recipe.delta)

    def _log_epsilon_spent(self) -> None:
        if spent := self._ledger.spent():
            log.info("The runs in %s have cost this site's rows ε = %.3g at δ = %g.", self._ledger.path, spent, DELTA)

    def _pin(self, plan: Plan) -> None:
        """Input that cannot be used is tried again now and then, so that mending it is enough."""
        if self._unreadable and self._unreadable[0] == plan.run and time.monotonic() < self._unreadable[1]:
            raise self._unreadable[2]
        started = time.monotonic()
        try:
            data = self._learn(plan)
            self._unpin()
            save_rows(self._pinned(plan), data)
        except (FedidsError, OSError) as error:
            # Every other site waits while this one reads, so a long read is seldom repeated.
            pause_s = 10 * (time.monotonic() - started)
            self._unreadable = plan.run, time.monotonic() + pause_s, FedidsError(str(error))
            raise self._unreadable[2] from None
        finally:
            self._discard_drafts()

    def _learn(self, plan: Plan) -> SiteData:
        """The site's rows. Traffic also extends its site file, from which its behaviours come."""
        name, settings = self._kit.config.name, self._settings
        # A schema may name a table's columns only if it is the operator's own, or the server could rename any of them.
        source, naming = settings.source(plan.schema), plan.schema if settings.schemas else None
        table = Table.read(
            source, flow_features(plan.schema), self._scratch, settings.exclude, naming, keeps_traffic=True
        )
        if plan.schema.label and not has_column(table.frames.empty, plan.schema.label):
            refuse_class_files([settings.data], "or give a folder of normal traffic alone")
        check_cells(plan.schema, table)
        data = own_data(name, table, plan.schema, plan.recipe, settings.out / file.SITE_FILE)
        if table.traffic is None:
            return data
        habits = learn_site(settings.out / file.SITE_FILE, name, table.traffic, plan.schema, settings.exclude)
        return replace(data, behaviours=behaviours_of(habits))

    def _finish(self, setup: Setup, state: State) -> None:
        """A run is installed once, so that handing it over again cannot undo a rollback."""
        out, plan = self._settings.out, setup.plan
        folder = RunFolder(out / "runs" / plan.run)
        if not folder.finished:
            model, metrics = model_of(setup, state), metrics_of(setup, state)
            log.info("Run %.8s has ended. This site's copy goes to %s.", plan.run, folder.path)
            try:
                self._adopt(model, folder.path)
            except OSError:
                raise
            except Exception as error:  # to report it would tell the server how its model did on this site's rows
                log.exception("The new model is not put to use: %s", error)
            self._log_epsilon_spent()
            folder.finish(History(plan), model.content, report_totals(folder.path, plan, metrics))
        self._unpin()
        self._discard_drafts()

    def _adopt(self, model: Model, copy: Path) -> None:
        """Install a new model if it passes its trial, calibrated if the one in use is or the operator says so."""
        settings, current = self._settings, in_use(self._settings.out)
        rate = current.rule.false_alarms if current and current.rule.calibrated else None
        try:
            if rate or settings.calibrate:
                detector, data = Detector(model, settings.out / MODEL_FILE), settings.calibrate or settings.data
                model = detector.calibrate(
                    data, exclude=settings.exclude, flagged=settings.flagged, false_alarms=rate
                ).model
        except (FedidsError, OSError) as error:
            advice = f"fedids calibrate {copy} INPUT --out {settings.out / MODEL_FILE} --overwrite"
            reason = f"The new model could not be calibrated. {error} To do it by hand, run `{advice}`."
            if current:
                return hold_back(settings.out, model, current, [reason])
            log.warning("%s It is put to use as it is.", reason)
        return adopt(settings.out, model, settings.source(model.schema), settings.exclude)

    def _pinned(self, plan: Plan) -> Path:
        return self._kit.path / f"rows-{hashlib.sha256(plan.to_json().encode()).hexdigest()[:32]}.safetensors"

    def _discard_drafts(self) -> None:
        """All that is on disk of the site's rows but the pinned file, also where a killed process left it."""
        self._scratch.clear()
        for draft in self._kit.path.glob(".rows-*.part"):
            draft.unlink()

    def _unpin(self) -> None:
        for pinned in self._kit.path.glob("rows-*.safetensors"):
            pinned.unlink()
