"""Checks for what inflates or undermines a detector's scores, as figures and as sentences."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedids.text import listed_with, percent

Metrics = dict[str, Any]

FEW_ROWS = 30
"""With fewer test rows, a recall of 100% still leaves room for a true one below 90%."""
_LEAKING_ACCURACY = 0.95
_MANY_COPIES = 0.01
_NAMED = 4


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check. A caution belongs in a run's summary; the rest only in the report."""

    check: str
    text: str
    caution: bool = False


def audit_of(metrics: Metrics, unseen: Metrics | None = None, telling: Metrics | None = None) -> Metrics:
    """The audit of a run's metrics. The scores on `unseen` rows and the `telling` columns need the rows at hand."""
    trained, tested = metrics["training"], count_rows(metrics)
    return {
        "overlap": 1 - count_rows(unseen) / tested if unseen and tested else None,
        "unseen": unseen,
        **(telling or {"telling_columns": None, "telling_classes": None}),
        "rare_classes": {
            name: scores["rows"]
            for name, scores in metrics["classes"].items()
            if metrics["rows"] and scores["rows"] < FEW_ROWS and (scores["rows"] or trained["class_rows"].get(name))
        },
        "missing": {
            name: count / trained["rows"]
            for name, count in sorted(trained["missing"].items(), key=lambda item: -item[1])
        },
    }


def count_rows(metrics: Metrics) -> int:
    return int(metrics["rows"] + metrics["unlabelled"]["rows"])


def check_results(metrics: Metrics) -> list[CheckResult]:
    """What each check found that could be made; nothing where the metrics hold no audit."""
    if "audit" not in metrics:
        return []
    audit = metrics["audit"]
    results = []
    if audit["overlap"] is not None:
        results.append(CheckResult("Copies of training rows", *_overlap(audit["overlap"], audit["unseen"])))
    if audit["telling_columns"]:
        results.append(CheckResult("A column that gives the label away", *_label_leakage(audit["telling_columns"])))
    if audit.get("telling_classes"):
        results.append(
            CheckResult("A column that gives one class away", _class_leakage(audit["telling_classes"]), True)
        )
    if metrics["rows"]:
        results.append(CheckResult("Classes too rare to score", *_rare(audit["rare_classes"])))
    return [*results, CheckResult("Missing values", *_missing(audit["missing"]))]


def cautions(metrics: Metrics) -> list[str]:
    """The sentences for a summary."""
    return [result.text for result in check_results(metrics) if result.caution]


def _overlap(share: float, unseen: Metrics) -> tuple[str, bool]:
    if not share:
        return "No test row occurs in training.", False
    if not count_rows(unseen):
        return "Every test row also occurs in training, so the scores say nothing about new traffic.", True
    scores = {
        "accuracy": unseen["accuracy"],
        "macro-F1": unseen["macro_f1"],
        "attacks caught": unseen["binary"]["recall"],
        "false alarms": unseen["binary"]["false_alarm_rate"],
        "flagged": None if unseen["rows"] else unseen["unlabelled"]["flagged"] / count_rows(unseen),
    }
    rest = ", ".join(f"{name} {percent(score)}" for name, score in scores.items() if score is not None)
    text = f"{percent(share)} of the test rows also occur in training. On the other {count_rows(unseen):,}: {rest}."
    return text, share >= _MANY_COPIES


def _label_leakage(columns: Mapping[str, float]) -> tuple[str, bool]:
    (best, score), *others = columns.items()
    if score < _LEAKING_ACCURACY:
        return f"None does. The most telling, {best}, has a balanced accuracy of {percent(score)} alone.", False
    nearly = [name for name, other in others if other >= _LEAKING_ACCURACY]
    also = f" ({', '.join(nearly)}: over {_LEAKING_ACCURACY:.0%} too)" if nearly else ""
    return (
        f"Column {best} alone tells attack from benign with a balanced accuracy of {percent(score)}{also}. "
        "Check that this comes from the attacks, and not from how they were recorded."
    ), True


def _class_leakage(classes: Mapping[str, Mapping[str, float]]) -> str:
    columns = {name: f"column {next(iter(best))}" for name, best in classes.items()}
    return (
        f"One column alone tells these attacks from benign rows almost without error: {listed_with(columns, _NAMED)}. "
        "If that comes from how they were recorded, leave it out with --drop."
    )


def _rare(classes: Mapping[str, int]) -> tuple[str, bool]:
    if not classes:
        return f"Every class has at least {FEW_ROWS} test rows.", False
    return f"Too few test rows to trust the score of: {listed_with(classes, _NAMED)}.", True


def _missing(shares: Mapping[str, float]) -> tuple[str, bool]:
    if not shares:
        return "No number is missing from the training rows.", False
    figures = {name: "under 0.01%" if share < 1e-4 else percent(share) for name, share in shares.items()}
    return f"Numbers are missing from the training rows in: {listed_with(figures, _NAMED)}.", True
