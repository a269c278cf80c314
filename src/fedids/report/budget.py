"""Whether a run kept its false-alarm budget on held-out rows, in the whole fleet and at each site."""

from typing import Any

from fedids.text import listed_with, percent

Metrics = dict[str, Any]

_BY_CHANCE = 0.025
"""How often luck alone may put the fleet over its budget, and again any one of its sites."""


def over_budget(metrics: Metrics) -> Metrics:
    """Whether the `fleet` flags more than its budget and chance explain, and the `sites` that do."""
    if not metrics.get("budget"):
        return {"fleet": False, "sites": []}
    from scipy.special import bdtrc  # slow to import, and not in the base install

    rate, sites = metrics["budget"]["false_alarms"], metrics.get("sites", {})

    def is_over(tally: Metrics, tests: int) -> bool:
        flagged, rows = tally["flagged"], tally["checked"]
        return bool(flagged > rate * rows and bdtrc(flagged - 1, rows, rate) < _BY_CHANCE / tests)

    return {
        "fleet": is_over(_fleet_tally(metrics), 1),
        "sites": [name for name, tally in sites.items() if is_over(tally, len(sites))],
    }


def budget_problems(metrics: Metrics) -> list[str]:
    """A sentence or two for the fleet, and for its sites, where they are over the budget."""
    over = metrics.get("over_budget")
    if not over or not (over["fleet"] or over["sites"]):
        return []
    budget, problems = f"the false-alarm budget of {percent(metrics['budget']['false_alarms'])}", []
    if over["fleet"]:
        tally = _fleet_tally(metrics)
        rows = "benign test rows" if tally["labelled"] else "test rows not labelled as attacks"
        problems.append(
            f"The fleet is over {budget}: it flags {percent(_share(tally))} of {tally['checked']:,} {rows}. "
            + _cause(is_labelled=tally["labelled"])
        )
    if tallies := {name: metrics["sites"][name] for name in over["sites"]}:
        worst = {
            name: percent(_share(tallies[name])) for name in sorted(tallies, key=lambda name: -_share(tallies[name]))
        }
        verb = "is" if len(tallies) == 1 else "are"
        problems.append(
            f"{len(tallies):,} of {len(metrics['sites']):,} sites {verb} over {budget}: {listed_with(worst)}. "
            + _cause(is_labelled=all(tally["labelled"] for tally in tallies.values()))
        )
    return problems


def _fleet_tally(metrics: Metrics) -> Metrics:
    benign = sum(metrics["classes"][name]["rows"] for name in metrics["benign"])
    flagged = round(benign * metrics["binary"]["false_alarm_rate"]) if benign else 0
    unlabelled = metrics["unlabelled"]
    if benign and not (metrics["budget"].get("covers_unlabelled") and unlabelled["rows"]):
        return {"checked": benign, "flagged": flagged, "labelled": True}
    return {"checked": benign + unlabelled["rows"], "flagged": flagged + unlabelled["flagged"], "labelled": False}


def _share(tally: Metrics) -> float:
    return float(tally["flagged"] / tally["checked"])


def _cause(*, is_labelled: bool) -> str:
    attacks = "" if is_labelled else "hold attacks, or "
    return f"Those rows {attacks}are unlike the ones that set the thresholds."
