"""`fedids compare`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fedids.cli import options
from fedids.cli.summary import print_audit
from fedids.cli.terminal import print_table, progress_bar, say, stdout
from fedids.errors import FedidsError, needs_extra
from fedids.text import printable

if TYPE_CHECKING:
    from fedids.experiments.comparison import Comparison

Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results. Those already there are used again.")]
Recipes = Annotated[
    list[str] | None, Option("--recipe", metavar="NAME|FILE", help="A recipe to compare; may be repeated.")
]
Sweep = Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Try each value of a setting; may be repeated.")]
Seeds = Annotated[int, Option(min=1, max=1000, metavar="N", help="How many seeds to run, from --seed on.")]
Baselines = Annotated[
    list[str] | None,
    Option(
        "--baseline",
        metavar="NAME",
        help="pooled, alone, boosted-trees, decision-tree, k-nn, linear-svm, logistic-regression or none; "
        "may be repeated.  [default: all]",
    ),
]


@options.takes_run_options()
def compare(
    data: options.Data,
    out: Out,
    recipes: Recipes = None,
    sweep: Sweep = None,
    seeds: Seeds = 3,
    baselines: Baselines = None,
    **run_options: Any,
) -> None:
    """Compare recipes and settings with each other, with pooled training and with each site alone."""
    with needs_extra("mlp"):
        from fedids.experiments.compare import compare
        from fedids.experiments.jobs import BASELINES

    with progress_bar() as progress:
        comparison = compare(
            data,
            out,
            recipes=recipes or "default",
            sweep=_parse_sweeps(sweep or []),
            seeds=seeds,
            baselines=[name for name in baselines or BASELINES if name != "none"],
            progress=progress,
            **options.for_api(run_options),
        )
    _print(comparison)


def _parse_sweeps(sweeps: list[str]) -> dict[str, list[Any]]:
    """Each value is read as for --set. A comma inside brackets belongs to its value."""
    parsed: dict[str, list[Any]] = {}
    for sweep in sweeps:
        key, _, values = (part.strip() for part in sweep.partition("="))
        if not (key and values):
            raise FedidsError(f"Write {sweep!r} as KEY=A,B, such as training.rate=0.01,0.05.")
        for value in re.findall(r"(?:\[[^\]]*\]|[^,])+", values):
            parsed.setdefault(key, []).append(options.parse_pairs([f"{key}={value}"])[key])
    return parsed


def _print(comparison: "Comparison") -> None:
    from fedids.experiments.conclusions import TITLES, conclusions, legend

    scores = ["flagged"] if comparison.main_score == "flagged" else ["accuracy", "macro_f1"]
    for variant in comparison.variants:
        stdout.print(printable(variant), style="bold")
        print_table(
            ("training", *(TITLES[name] for name in scores), "difference", ""),
            [
                (line.training, *(line.scores[name] or "n/a" for name in scores))
                + ((line.difference, line.difference.verdict) if line.difference else ())
                for line in comparison.lines
                if line.variant == variant
            ],
        )
        stdout.print()
    for sentence in (legend(comparison), *conclusions(comparison)):
        say(sentence)
    print_audit(comparison.audited)
    say(f"The tables and the report are in {comparison.path}.")
