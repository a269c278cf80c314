"""A comparison in words, the same for the terminal and the page, and its files: three tables and report.html."""

from collections.abc import Iterator, Mapping

from fedids.experiments.comparison import Comparison
from fedids.experiments.jobs import ALONE, CLASSICAL, FEDERATED, LABELS_ALONE, POOLED
from fedids.experiments.statistics import Difference
from fedids.files import write_atomically
from fedids.report.audit.checks import check_results
from fedids.report.charts import Axis
from fedids.report.pages import REPORT_FILE, write_page
from fedids.text import percent, some, to_csv

TITLES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "unseen_macro_f1": "unseen macro-F1",
    "binary_recall": "attacks caught",
    "false_alarm_rate": "false alarms",
    "roc_auc": "ROC-AUC",
    "flagged": "share flagged",
}
_BESIDE = {ALONE: "for a site alone", LABELS_ALONE: "for the coordinator alone", POOLED: "pooled"}
_NAMED = 12
_FAILURES = 3
_TABLES = {"runs.csv": Comparison.runs, "summary.csv": Comparison.summary, "sites.csv": Comparison.sites}
FILES = (*_TABLES, REPORT_FILE)


def write_comparison(comparison: Comparison) -> None:
    for name, table in _TABLES.items():
        write_atomically(comparison.path / name, to_csv(table(comparison)).encode())
    values = [value for line in comparison.lines for value in line.by_seed.values()]
    write_page(
        comparison.path,
        "comparison.html",
        comparison=comparison,
        conclusions=conclusions(comparison),
        legend=legend(comparison),
        checks=check_results(comparison.audited),
        titles=TITLES,
        shown=[name for name in TITLES if any(line.scores[name] for line in comparison.lines)],
        axis=Axis.linear("", min(values, default=0), max(values, default=1), "{:.0%}", finest=0.01),
    )


def legend(comparison: Comparison) -> str:
    seeds, against = len(comparison.seeds), "a baseline less its federated run"
    if len(comparison.variants) > 1:
        against += f", or a federated run less {next(iter(comparison.variants))}"
    difference = f"A difference is {against}, in {TITLES[comparison.main_score]}"
    if seeds == 1:
        return f"Percent, from one seed, so noise cannot be told apart. {difference}."
    return (
        f"Percent, mean ± standard deviation over {seeds} seeds. {difference}, ± its 95% margin in a paired t-test. "
        "More seeds narrow the margin."
    )


def conclusions(comparison: Comparison) -> list[str]:
    """Who is ahead, which sites lose by joining, and what failed or does not apply. The first is the headline."""
    if not any(line.by_seed for line in comparison.lines if line.training == FEDERATED):
        said = ["No federated run gave a model."]
    elif comparison.main_score == "flagged":
        said = ["Without labels, no run can be called better.", "The figures are the share of test rows flagged."]
    else:
        said = [*_leader(comparison), *_sites(comparison)]
    failed = [
        f"{result.variant}, {result.site or result.training}, seed {result.seed} is left out. {result.scored.error}"
        for result in comparison.results
        if result.scored.error
    ]
    more = [f"So are {len(failed) - _FAILURES:,} more runs; runs.csv says why."] if failed[_FAILURES:] else []
    return [*said, *failed[:_FAILURES], *more, *comparison.notes]


def _leader(comparison: Comparison) -> Iterator[str]:
    means = {(line.variant, line.training): s.mean for line in comparison.lines if (s := line.scores["macro_f1"])}
    best, *others = (line[0] for line in sorted(means, key=lambda line: -means[line]) if line[1] == FEDERATED)
    leads = {other: comparison.difference((best, FEDERATED), (other, FEDERATED)) for other in others}
    if None in leads.values():
        yield "The variants differ in their test rows or classes, so they are not ranked."
        return
    beside = [f"{percent(means[best, name])} {how}" for name, how in _BESIDE.items() if (best, name) in means]
    against = ", against " + " and ".join(filter(None, [", ".join(beside[:-1]), beside[-1]])) if beside else ""
    yield f"Federated, {best} reaches a macro-F1 of {percent(means[best, FEDERATED])}{against}."
    if close := [other for other, lead in leads.items() if lead and not lead.significant]:
        doubt = "is within the noise" if len(comparison.seeds) > 1 else "rests on one seed"
        yield f"It is the best variant, but its lead over {some(close, _NAMED)} {doubt}."
    elif others:
        yield "It is the best variant, by more than the noise."
    pooled = [name for name in (POOLED, *CLASSICAL) if means.get((best, name), 0) > means[best, FEDERATED]]
    if winner := max(pooled, key=lambda name: means[best, name], default=None):
        lead = comparison.difference((best, winner), (best, FEDERATED))
        how = "by more than the noise" if lead and lead.significant else "by what may be noise"
        name = "the same recipe" if winner == POOLED else winner
        yield f"With all rows in one place, {name} does better, {how}: {percent(means[best, winner])}."


def _sites(comparison: Comparison) -> Iterator[str]:
    for variant in comparison.variants:
        gains = [gain for gain in comparison.gains if gain.variant == variant and gain.overall]
        federation = f"Federation with {variant}" if len(comparison.variants) > 1 else "Federation"
        losses = [
            *_losses(federation, "macro-F1 on all test rows", {gain.site: gain.overall for gain in gains}),
            *_losses(federation, "accuracy on the site's own rows", {gain.site: gain.own for gain in gains}),
        ]
        yield from losses
        if gains and not losses:
            yield f"{federation} made no site worse than training alone."


def _losses(federation: str, measure: str, gains: Mapping[str, Difference | None]) -> Iterator[str]:
    lost = sorted((gain.mean, site, gain.significant) for site, gain in gains.items() if gain and gain.mean < 0)
    for certain, how in ((True, "by more than the noise"), (False, "by what may be noise")):
        if sites := [f"{site} ({100 * mean:+.2f})" for mean, site, significant in lost if significant == certain]:
            yield f"{federation} lowered {measure}, {how}, for {some(sites, _NAMED)}."
