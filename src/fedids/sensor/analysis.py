"""One network's records to verdicts, findings and incidents, a batch at a time."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import polars as pl
from pydantic import ConfigDict, TypeAdapter

from fedids.detection.decision import Rule
from fedids.detection.detectors import MODEL_DETECTORS, SiteDetectors, detectors_view, in_order
from fedids.detection.detectors.observed import Observed
from fedids.detection.findings import Finding
from fedids.detection.model import Model
from fedids.detection.pipeline import featurise, score
from fedids.detection.site_baseline import SiteBaseline
from fedids.errors import validating
from fedids.features.windows import Windows
from fedids.incidents.allow import AllowRule, allowed_by
from fedids.incidents.changes import Changes
from fedids.incidents.incident import Incident
from fedids.incidents.tracker import Tracker
from fedids.site.conversations import SiteTraffic
from fedids.site.habits import Habits
from fedids.site.leases import Leases
from fedids.site.roles import Roles
from fedids.traffic.records import Records
from fedids.triage.attribution import of_incidents
from fedids.triage.decisions import Decisions
from fedids.triage.evidence import Evidence, Judged, with_hosts

_LENGTH_BYTES = 8


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What traffic is judged by: a model, a site's habits if they are known, and the user's rules and decisions."""

    model: Model
    habits: Habits | None = None
    rules: list[AllowRule] = field(default_factory=list)
    decisions: Decisions = field(default_factory=Decisions)

    @cached_property
    def roles(self) -> Roles | None:
        return Roles(self.habits) if self.habits else None

    @cached_property
    def rule(self) -> Rule:
        baseline = SiteBaseline.unpack(self.habits.baseline) if self.habits else None
        return baseline.rule_for(self.model) if baseline else self.model.rule


@dataclass(frozen=True)
class Report:
    """What a batch came to, and the traffic's clock after it.

    `flows` have their features, their verdict and the reason that they are `allowed`, or no columns while time only
    passes. `silenced` has the `allowed` reason of each flow or other record that a rule or a verdict
    silenced. `evidence` is that of the findings which are, or may become, part of an incident.
    """

    now: float
    incidents: list[Incident]
    changes: list[Finding] = field(default_factory=list)
    flows: pl.DataFrame = field(default_factory=pl.DataFrame)
    silenced: pl.Series = field(default_factory=pl.Series)
    evidence: Evidence | None = None

    def followed_by(self, later: "Report") -> "Report":
        """The two as one, for the outputs."""
        flows, silenced = (
            pl.concat([self.flows, later.flows], how="vertical_relaxed"),
            self.silenced.append(later.silenced),
        )
        return Report(later.now, self.incidents + later.incidents, self.changes + later.changes, flows, silenced)


@dataclass
class _Memory:
    __pydantic_config__ = ConfigDict(ser_json_inf_nan="constants")

    tracker: Tracker = field(default_factory=Tracker)
    changes: Changes = field(default_factory=Changes)
    leases: Leases = field(default_factory=Leases)
    detectors: SiteDetectors = field(default_factory=SiteDetectors)


class Analysis:
    """The detectors and the tracker, with all that they remember of one network.

    Records must come in event order. Neither the cuts between batches nor a restart at one changes anything.
    """

    def __init__(self) -> None:
        self._windows, self._memory = Windows(), _Memory()

    @property
    def site(self) -> str | None:
        """The name of the site whose habits were last used."""
        return self._memory.tracker.site

    @property
    def tracker(self) -> Tracker:
        return self._memory.tracker

    def add(self, records: Records, knowledge: Knowledge, *, with_evidence: bool = False) -> Report:
        model, memory = knowledge.model, self._memory
        batch = featurise(records.flows, model.schema, self._windows, "The traffic")
        scored = score(model, batch, knowledge.rule).with_row_index("row")
        observed, found = None, []
        if knowledge.roles:
            memory.tracker.site = knowledge.roles.habits.name
            traffic = SiteTraffic.of(replace(records, flows=scored), knowledge.roles.habits, memory.leases)
            observed = Observed(traffic, knowledge.roles, frozenset(model.rule.common))
            found = [find(observed) for find in memory.detectors.all()]
        flows = detectors_view(scored, observed)
        findings = in_order([*(find(flows) for find in MODEL_DETECTORS), *found], flows)

        judged = Judged(scored, observed, observed.habits.renamed | memory.leases.devices if observed else {})
        reasons = allowed_by(knowledge.rules, findings).fill_null(knowledge.decisions.excusing(findings, judged))
        findings = findings.with_columns(is_allowed=reasons.is_not_null())
        changes = memory.changes.add(findings.filter("is_change", is_allowed=False), knowledge.decisions.accepted)
        forgeries = dict(memory.tracker.blame.forgeries)
        incidents = memory.tracker.add(findings.filter(is_change=False), flows, model.rule.false_alarms, model.sha256)
        silenced = findings["row", "is_change"].with_columns(allowed=reasons).drop_nulls().filter(is_change=False)
        evidence = None
        if with_evidence and (counted := findings.filter(is_change=False, is_allowed=False)).height:
            counted = of_incidents(with_hosts(counted, forgeries), memory.tracker, incidents)
            evidence = Evidence.of(counted, judged) if counted.height else None
        return Report(memory.tracker.now, incidents, changes, *_with_allowed(scored, silenced), evidence)

    def dismiss(self, ids: Collection[str]) -> Report:
        """Close those of these incidents that are open."""
        return Report(self._memory.tracker.now, self._memory.tracker.dismiss(ids))

    def wait(self, seconds: float) -> Report:
        """Let time pass without traffic."""
        incidents = self._memory.tracker.wait(seconds)
        return Report(self._memory.tracker.now, incidents)

    def pause(self) -> Report:
        """Report what is proven and close nothing, for a sensor that will be started again. The clock is infinite."""
        return Report(float("inf"), self._memory.tracker.open_proven())

    def flush(self) -> Report:
        """Close every incident, as at the end of a file. The clock is then infinite."""
        return Report(float("inf"), self._memory.tracker.flush())

    def to_bytes(self) -> bytes:
        """The evidence, the open incidents, what the detectors remember, and the windows."""
        memory = _adapter().dump_json(self._memory)
        return len(memory).to_bytes(_LENGTH_BYTES) + memory + self._windows.to_bytes()

    def restore(self, content: bytes) -> None:
        end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES])
        with validating("The saved evidence is damaged"):
            self._memory, self._windows = (
                _adapter().validate_json(content[_LENGTH_BYTES:end]),
                Windows.from_bytes(content[end:]),
            )


def _with_allowed(scored: pl.DataFrame, silenced: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The flows with the reason that each is allowed, and the reasons of all silenced records, a flow counting once."""
    is_flow = pl.col("row") % 1 == 0
    flows, others = silenced.filter(is_flow, pl.col("row").is_first_distinct()), silenced.filter(~is_flow)
    allowed = pl.repeat(None, scored.height, dtype=pl.String, eager=True)
    allowed = allowed.scatter(flows["row"].cast(pl.UInt32), flows["allowed"])
    return scored.drop("row").with_columns(allowed=allowed), pl.concat([flows, others])["allowed"]


@cache
def _adapter() -> TypeAdapter[_Memory]:
    """Slow to build, and only a live sensor needs it."""
    return TypeAdapter(_Memory)
