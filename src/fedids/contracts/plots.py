"""Both sides' utility by type, and the check that each type does best with its own item."""

from contextlib import chdir
from pathlib import Path

import numpy as np

from fedids.contracts.design import Design
from fedids.errors import FedidsError

with chdir(Path(__file__).parent):  # as it loads, Matplotlib obeys any matplotlibrc in the working folder
    from matplotlib.figure import Figure

_MOST_CURVES = 5
_MOST_MARKERS = 30


def draw(design: Design, path: Path) -> None:
    """Write the three plots to a PNG, SVG or PDF file."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise FedidsError(f"Cannot draw to {path}. Give a name that ends in .png, .svg or .pdf.")
    willingness = design.types.willingness
    marker = "o" if len(willingness) <= _MOST_MARKERS else ""
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    provider, site, selection = figure.subplots(1, 3)
    for name, menu in design.menus.items():
        provider.plot(willingness, design.provider_utilities(menu), marker=marker, label=name.replace("_", " "))
        site.plot(willingness, design.site_utilities(menu), marker=marker, label=name.replace("_", " "))
    provider.set(title="The provider's gain", xlabel="willingness")
    site.set(title="A site's gain", xlabel="willingness")

    for own in np.unique(np.linspace(0, len(willingness) - 1, _MOST_CURVES).round().astype(int)):
        utilities = design.contract.site_utilities(willingness[own], design.terms.effort_cost)
        [line] = selection.plot(willingness, utilities, label=f"willingness {willingness[own]:.4g}")
        selection.plot(willingness[own], utilities[own], "o", color=line.get_color())
    selection.set(
        title="A site's gain from each item (dot: its own)", xlabel="item, by the willingness it is meant for"
    )
    for axes in (provider, site, selection):
        axes.legend(loc="lower left" if axes is selection else "upper left", frameon=False)
    figure.savefig(path, dpi=110)
