"""A comparison's results, and what they come to over the seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from fedids.detection.metrics import Metrics
from fedids.experiments.jobs import ALONE, FEDERATED, Scored
from fedids.experiments.statistics import BySeed, Difference, Spread
from fedids.report.audit.checks import audit_of
from fedids.training.recipe import Recipe

_SCORES = {
    **{name: (name,) for name in ("accuracy", "macro_f1", "weighted_precision", "weighted_recall", "weighted_f1")},
    **{f"binary_{name}": ("binary", name) for name in ("accuracy", "precision", "recall", "f1")},
    **{name: ("binary", name) for name in ("roc_auc", "pr_auc")},
    "false_alarm_rate": ("binary", "false_alarm_rate"),
    **{f"unseen_{name}": ("audit", "unseen", name) for name in ("accuracy", "macro_f1")},
}
_COLUMNS = (*_SCORES, "flagged")


@dataclass(frozen=True)
class Result:
    """One model's scores. `site` is set where a site trained alone; `test` is a hash of the test rows' labels."""

    variant: str
    training: str
    site: str | None
    seed: int
    test: str
    scored: Scored

    @cached_property
    def scores(self) -> dict[str, float | None]:
        """The metrics as one flat row. `flagged` is the share of the test rows without a label that raise an alarm."""
        metrics: Any = self.scored.metrics
        if not metrics:
            return dict.fromkeys(_COLUMNS)
        unlabelled = metrics["unlabelled"]
        flagged = unlabelled["flagged"] / unlabelled["rows"] if unlabelled["rows"] else None
        return {name: reduce(getitem, path, metrics) for name, path in _SCORES.items()} | {"flagged": flagged}


@dataclass(frozen=True)
class Line:
    """One way of training a variant, over the seeds; for sites alone, a seed's score is the mean of the sites'.

    A baseline is set against its variant's federated run, and a federated run against the first variant's.
    `by_seed` and `difference` are in the main score.
    """

    variant: str
    training: str
    by_seed: BySeed
    scores: dict[str, Spread | None]
    difference: Difference | None


@dataclass(frozen=True)
class SiteGain:
    """Federated less alone: in accuracy on the site's own rows, and in the main score on all the test rows."""

    variant: str
    site: str
    own: Difference | None
    overall: Difference | None


@dataclass(frozen=True)
class Comparison:
    """A finished comparison.

    `notes` say which baselines did not apply, `hashes` are those of the data files, and `telling` is the first
    split's part of the audit.
    """

    path: Path
    variants: dict[str, Recipe]
    seeds: list[int]
    results: list[Result]
    notes: list[str]
    hashes: dict[str, str]
    telling: Metrics

    def metrics(self, variant: str, training: str = FEDERATED) -> list[Metrics]:
        """Each seed's metrics, as in a run's metrics.json; for "alone", each site's for each seed.

        A run that gave no model has empty metrics.
        """
        return [result.scored.metrics for result in self._groups[variant, training]]

    @property
    def audited(self) -> Metrics:
        """The first run's metrics, with the whole audit."""
        first = self.results[0].scored.metrics
        return first and {**first, "audit": audit_of(first, first["audit"]["unseen"], self.telling)}

    @cached_property
    def main_score(self) -> str:
        """The score that differences are taken in."""
        return "macro_f1" if any(result.scored.metrics.get("rows") for result in self.results) else "flagged"

    def difference(self, line: tuple[str, str], reference: tuple[str, str]) -> Difference | None:
        """One (variant, training) less another in the main score; None if their test rows or classes differ."""
        sides = self._groups[line], self._groups[reference]
        if len({frozenset(result.test for result in side) for side in sides}) > 1:
            return None
        return Difference.between(*(_by_seed(side, self.main_score) for side in sides))

    @cached_property
    def lines(self) -> list[Line]:
        lines = []
        for (variant, training), results in self._groups.items():
            scores = {name: _by_seed(results, name) for name in _COLUMNS}
            reference = next(iter(self.variants)) if training == FEDERATED else variant, FEDERATED
            difference = None if (variant, training) == reference else self.difference((variant, training), reference)
            spreads = {name: Spread.of(values) for name, values in scores.items()}
            lines.append(Line(variant, training, scores[self.main_score], spreads, difference))
        return lines

    @cached_property
    def gains(self) -> list[SiteGain]:
        by_site: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
        for variant in self.variants:
            for result in self._groups.get((variant, ALONE), []):
                by_site[variant, str(result.site)].append(result)
        gains = []
        for (variant, site), alone in by_site.items():
            sides = self._groups[variant, FEDERATED], alone
            own = Difference.between(*(_own_by_seed(side, site) for side in sides))
            overall = Difference.between(*(_by_seed(side, self.main_score) for side in sides))
            gains.append(SiteGain(variant, site, own, overall))
        return gains

    def summary(self) -> pl.DataFrame:
        """A row for each line: means, standard deviations, and the difference with its margin and verdict."""
        rows = []
        for line in self.lines:
            row: dict[str, Any] = {"variant": line.variant, "training": line.training, "seeds": len(line.by_seed)}
            for name, spread in line.scores.items():
                row |= {name: spread and spread.mean, f"{name}_sd": spread and spread.deviation}
            rows.append(row | _cells("difference", line.difference))
        return pl.DataFrame(rows, infer_schema_length=None)

    def sites(self) -> pl.DataFrame:
        """A row for each site that trained alone, with what federation gained it."""
        rows = [
            {"variant": gain.variant, "site": gain.site} | _cells("own", gain.own) | _cells("overall", gain.overall)
            for gain in self.gains
        ]
        return pl.DataFrame(rows or {"variant": [], "site": []}, infer_schema_length=None)

    def runs(self) -> pl.DataFrame:
        """A row for each model trained."""
        rows = [
            {
                **{name: getattr(result, name) for name in ("variant", "training", "site", "seed")},
                **result.scores,
                "cpu_s": result.scored.cpu_s,
                "error": result.scored.error,
            }
            for result in self.results
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    @cached_property
    def _groups(self) -> dict[tuple[str, str], list[Result]]:
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in sorted(self.results, key=lambda result: list(self.variants).index(result.variant)):
            groups.setdefault((result.variant, result.training), []).append(result)
        return groups


def _by_seed(results: Iterable[Result], score: str) -> BySeed:
    values: defaultdict[int, list[float]] = defaultdict(list)
    for result in results:
        if (value := result.scores[score]) is not None:
            values[result.seed].append(value)
    return {seed: fmean(found) for seed, found in values.items()}


def _own_by_seed(results: Iterable[Result], site: str) -> BySeed:
    return {result.seed: own for result in results if (own := result.scored.own.get(site)) is not None}


def _cells(name: str, difference: Difference | None) -> dict[str, Any]:
    values = (difference.mean, difference.margin, difference.verdict) if difference else (None,) * 3
    return dict(zip((name, f"{name}_margin", f"{name}_verdict"), values, strict=True))
