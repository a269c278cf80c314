"""`fedids commands`: print the requests of industrial protocols."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fedids.cli.terminal import stderr
from fedids.text import to_csv


def commands(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A capture, Zeek protocol log or EVE log, a folder of them, or - for stdin."
        ),
    ],
) -> None:
    """Print the Modbus, S7, DNP3, IEC 104, EtherNet/IP and BACnet requests in a capture or a log as CSV."""
    from fedids.data.inputs import read_records
    from fedids.traffic.protocols.commands import for_print

    count = 0
    for number, records in enumerate(read_records(source)):
        sys.stdout.write(to_csv(for_print(records.commands), header=number == 0))
        count += records.commands.height
    if not count:
        stderr.print("There are no industrial commands. Only whole packets and protocol logs hold them, not flow logs.")
