"""`fedids contracts`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedids import api
from fedids.cli import options
from fedids.cli.terminal import print_table, stdout

_MOST_ROWS = 50


def contracts(
    types: Annotated[Path, Argument(metavar="TYPES.csv", help="A table with columns willingness and share.")],
    value: Annotated[float, Option(metavar="A", help="What a unit of data is worth to the provider.")] = 1.0,
    reward_cost: Annotated[float, Option(metavar="S", help="What a unit of reward costs the provider.")] = 1.0,
    effort_cost: Annotated[float, Option(metavar="E", help="What a unit of data costs a site.")] = 1.0,
    budget: Annotated[float | None, Option(metavar="B", help="The most reward per site, on average.")] = None,
    price: Annotated[
        float | None, Option(metavar="P", help="A linear price to compare with, not the best one.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the utilities and self-selection.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Design the menu of contracts that pays sites for their data."""
    design = api.design_contracts(
        types, value=value, reward_cost=reward_cost, effort_cost=effort_cost, budget=budget, price=price
    )
    if plot:
        from fedids.contracts.plots import draw

        draw(design, plot)
    if as_json:
        print(json.dumps(design.to_dict(), indent=2))
        return
    menu = design.menu
    header = ("willingness", "share", "data", "reward", "provider gains", "site gains")
    print_table(header, ([f"{figure:.6g}" for figure in item.values()] for item in menu[:_MOST_ROWS]))
    if len(menu) > _MOST_ROWS:
        stdout.print(f"... and {len(menu) - _MOST_ROWS:,} more types; --json gives them all.")
    stdout.print()
    schemes = {
        "contract": "this menu",
        "full_information": "full information",
        "linear": f"linear price {design.price:.6g}",
    }
    print_table(
        ("mean per site", "provider gains", "site gains"),
        (
            (name, f"{design.provider_utility[key]:.6g}", f"{design.site_utility[key]:.6g}")
            for key, name in schemes.items()
        ),
    )
