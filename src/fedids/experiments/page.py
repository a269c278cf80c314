"""A comparison's files: three tables and report.html."""

from fedids.experiments.comparison import Comparison
from fedids.experiments.conclusions import TITLES, conclusions, legend
from fedids.files import write_atomically
from fedids.report.audit.checks import check_results
from fedids.report.charts import Axis
from fedids.report.pages import REPORT_FILE, write_page
from fedids.text import to_csv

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
