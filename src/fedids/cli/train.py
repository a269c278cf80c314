"""`fedids train`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fedids import api
from fedids.cli import options
from fedids.cli.summary import print_run
from fedids.cli.terminal import progress_bar


@options.takes_run_options()
def train(
    data: options.Data,
    out: options.Out,
    recipe: options.RecipeName = None,
    resume: options.Resume = False,
    memory: Annotated[
        Path | None, Option(metavar="DIR", help="Begin the site files from copies of another run's.")
    ] = None,
    **run_options: Any,
) -> None:
    """Train one detector across sites, all on this machine."""
    with progress_bar() as progress:
        run = api.train(
            data, out, recipe=recipe, resume=resume, memory=memory, progress=progress, **options.for_api(run_options)
        )
    print_run(run)
