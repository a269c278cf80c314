"""`fedids flows`: print the flow table."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedids.text import to_csv


def flows(
    source: Annotated[
        Path,
        typer.Argument(metavar="INPUT", help="A capture, a log, NetFlow, a folder of them, or - for stdin."),
    ],
) -> None:
    """Print the flows of a capture or a log as CSV."""
    from fedids.data.inputs import read_batches
    from fedids.features.sets import FLOW_FEATURES
    from fedids.traffic.flows import for_print

    for number, batch in enumerate(read_batches(source, FLOW_FEATURES.schema)):
        sys.stdout.write(to_csv(for_print(batch), header=number == 0, decimals=6))
