"""Scores and finished runs, in words."""

from typing import Any

from fedids.api import Run
from fedids.cli.terminal import print_table, stdout
from fedids.report.audit.checks import cautions
from fedids.report.notices import guarantee, problems_of
from fedids.text import percent, printable, some


def print_scores(metrics: dict[str, Any]) -> None:
    binary, unlabelled = metrics["binary"], metrics["unlabelled"]
    if metrics["rows"]:
        by_class = [
            (name, f"{scores['rows']:,}", *(percent(scores[key]) for key in ("precision", "recall", "f1")))
            for name, scores in metrics["classes"].items()
            if scores["rows"]
        ]
        print_table(("class", "rows", "precision", "recall", "F1"), by_class)
        stdout.print(
            f"\nOn {metrics['rows']:,} labelled test rows: accuracy {percent(metrics['accuracy'])}, "
            f"macro-F1 {percent(metrics['macro_f1'])}.\nAttack or benign: accuracy {percent(binary['accuracy'])}, "
            f"attacks caught {percent(binary['recall'])}, false alarms {percent(binary['false_alarm_rate'])}."
        )
    if unlabelled["rows"]:
        share = percent(unlabelled["flagged"] / unlabelled["rows"])
        stdout.print(
            f"Of {unlabelled['rows']:,} test rows without a label, {unlabelled['flagged']:,} ({share}) are flagged."
        )
    if unknown := metrics.get("unseen_labels"):
        stdout.print(printable(f"Labels that the model never saw in training: {', '.join(unknown)}."))


def print_audit(metrics: dict[str, Any]) -> None:
    for sentence in cautions(metrics):
        stdout.print(printable(f"Audit: {sentence}"))


def print_run(run: Run) -> None:
    if "binary" in run.metrics:
        print_scores(run.metrics)
    for problem in problems_of(run.metrics):
        stdout.print(printable(f"Problem: {problem}"))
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
        stdout.print(printable(f"Site files in {run.path / 'sites'}: {some(learned, 5)}."))
    stdout.print(printable(f"The run is in {run.path}; its report is report.html."))
