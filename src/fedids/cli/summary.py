"""Scores and finished runs, in words."""

from typing import Any

from fedids.api import Run
from fedids.cli.terminal import print_table, say, stdout
from fedids.report.audit.checks import cautions
from fedids.report.notices import guarantee, problems_of
from fedids.text import percent, some

_SITE_SCORES = ("accuracy", "macro_f1", "recall", "false_alarm_rate")
_MOST_SITES = 20


def print_scores(metrics: dict[str, Any]) -> None:
    binary, unlabelled = metrics["binary"], metrics["unlabelled"]
    if metrics["rows"]:
        by_class = [
            (name, f"{scores['rows']:,}", *(percent(scores[key]) for key in ("precision", "recall", "f1")))
            for (name, scores), predicted in zip(
                metrics["classes"].items(), zip(*metrics["confusion"], strict=True), strict=True
            )
            if scores["rows"] or any(predicted)  # as macro-F1 counts them
        ]
        print_table(("class", "rows", "precision", "recall", "F1"), by_class)
        stdout.print(
            f"\nOn {metrics['rows']:,} labelled test rows: accuracy {percent(metrics['accuracy'])}, "
            f"macro-F1 {percent(metrics['macro_f1'])}.\nAttack or benign: accuracy {percent(binary['accuracy'])}, "
            f"attacks caught {percent(binary['recall'])}, false alarms {percent(binary['false_alarm_rate'])}."
        )
        if binary.get("roc_auc") is not None:
            stdout.print(f"At any threshold: ROC-AUC {percent(binary['roc_auc'])}, PR-AUC {percent(binary['pr_auc'])}.")
    if unlabelled["rows"]:
        share = percent(unlabelled["flagged"] / unlabelled["rows"])
        stdout.print(
            f"Of {unlabelled['rows']:,} test rows without a label, {unlabelled['flagged']:,} ({share}) are flagged."
        )
    if unknown := metrics.get("unseen_labels"):
        say(f"Labels that the model never saw in training: {', '.join(unknown)}.")


def print_sites(metrics: dict[str, Any]) -> None:
    """Only sites with labelled test rows of their own: those that one table was split among have none."""
    sites = {name: site for name, site in metrics.get("sites", {}).items() if site["part"] == "test"}
    rows = [
        (name, f"{scores['rows']:,}", *(percent(scores[key]) for key in _SITE_SCORES))
        for name, site in sites.items()
        if (scores := site.get("scores"))
    ]
    if 1 < len(rows) <= _MOST_SITES:
        stdout.print()
        print_table(("site", "test rows", "accuracy", "macro-F1", "attacks caught", "false alarms"), rows)


def print_audit(metrics: dict[str, Any]) -> None:
    for sentence in cautions(metrics):
        say(f"Audit: {sentence}")


def print_run(run: Run) -> None:
    if "binary" in run.metrics:
        print_scores(run.metrics)
        print_sites(run.metrics)
    for problem in problems_of(run.metrics):
        say(f"Problem: {problem}")
    print_audit(run.metrics)
    if sentences := guarantee(run.metrics):
        stdout.print(sentences)
    if contracts := run.metrics.get("contracts"):
        stdout.print(
            f"Contracts: {contracts['accepted']} of {contracts['offered']} sites accepted, for "
            f"{contracts['rows_contracted']:,} rows, and are owed {contracts['reward_owed']:,.6g} in all (ledger.json)."
        )
    if files := run.metrics.get("site_files"):
        learned = (
            f"{known['name']} ({known['devices']:,} devices, {known['hours']:,.1f} hours)" for known in files.values()
        )
        say(f"Site files in {run.path / 'sites'}: {some(learned, 5)}.")
    say(f"The run is in {run.path}; its report is report.html.")
