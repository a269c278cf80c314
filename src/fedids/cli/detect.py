"""`fedids detect`"""

import hashlib
import os
import shlex
import signal
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from fedids.cli import options
from fedids.cli.terminal import print_table, say, stderr, stdout
from fedids.errors import FedidsError
from fedids.text import counted, percent, printable, to_csv

if TYPE_CHECKING:
    import polars as pl

    from fedids.detection.detector import Detector
    from fedids.detection.findings import Finding
    from fedids.incidents.incident import Incident
    from fedids.sensor.analysis import Report
    from fedids.sensor.outputs.eve import EveWriter
    from fedids.sensor.sensor import Sensor
    from fedids.sensor.state import StateFile
    from fedids.sensor.watch import Feed

Format = Literal["text", "eve", "csv"]


def detect(
    model: options.ModelArgument,
    inputs: Annotated[
        list[Path] | None, Argument(metavar="INPUT...", help="Files or folders; - is standard input.")
    ] = None,
    output: Annotated[
        Format, Option("--format", help="Incidents as text or as Suricata's EVE, or a line for each row or flow.")
    ] = "text",
    follow: Annotated[bool, Option("--follow", help="Keep reading a log as it grows and is rotated.")] = False,
    interface: Annotated[str | None, Option(metavar="NAME", help="Capture live on this Linux interface.")] = None,
    allow: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML file of traffic that raises no incident.")
    ] = None,
    site: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE", help="The site whose habits to go by.  [default: the kit's, or the run's that fits]"
        ),
    ] = None,
    learn_hours: Annotated[
        float, Option(min=0, metavar="HOURS", help="How long a live sensor learns first, if its site file is empty.")
    ] = 24,
    state: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Where a live sensor keeps its place and its evidence.  [default: in the user's state folder]",
        ),
    ] = None,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, metavar="PORT", help="Serve Prometheus metrics on 127.0.0.1.")
    ] = None,
) -> None:
    """Find attacks in files, in a growing log, or live."""
    inputs, is_live = inputs or [], follow or interface is not None
    _check_request(inputs, follow, interface, state, metrics_port)
    stop = _stop_on_signals() if is_live else Event()

    from fedids.detection.detector import Detector

    if not (is_live or allow or site or output == "eve") and not (detector := Detector.load(model)).features.is_traffic:
        return _print_csv(detector.scan(*inputs)) if output == "csv" else _print_classes(detector, inputs)

    from fedids.sensor.outputs.eve import EveWriter
    from fedids.sensor.sensor import Sensor

    sensor, writer = Sensor(model, allow, site, learn_hours), EveWriter()
    with ExitStack() as stack:
        if is_live:
            from fedids.sensor.watch import Watch

            source = inputs[0] if interface is None else interface
            state_file = stack.enter_context(_state_file(state, source, f"{model.absolute()} {output}"))
            feed = _feed(source, state_file)
            reports = Watch(sensor, feed, state_file, writer).reports(stop, metrics_port)
        else:
            feed, reports = None, sensor.read(inputs)
        if output == "csv":
            _print_flows(reports, with_allowed=bool(allow))
        elif output == "eve":
            _print_eve(reports, writer, feed)
        else:
            print_incidents(sensor, reports, as_they_happen=is_live)
    for reason, flows in sensor.silenced.most_common():
        line = f"Silenced {counted(flows, 'flagged flow')}: {reason}"
        (stdout if output == "text" else stderr).print(printable(line))
    return None


def _check_request(
    inputs: list[Path], follow: bool, interface: str | None, state: Path | None, metrics_port: int | None
) -> None:
    if interface is not None and (inputs or follow):
        raise FedidsError("--interface takes the place of INPUT and --follow. Give one or the other.")
    if interface is None and not inputs:
        raise FedidsError("Give a file or a folder to read, - for standard input, or --interface NAME.")
    if follow and len(inputs) > 1:
        raise FedidsError("--follow takes one log. Run a detector for each.")
    if (state or metrics_port) and not follow and interface is None:
        raise FedidsError(f"{'--state' if state else '--metrics-port'} goes with --follow or --interface.")


def _stop_on_signals() -> Event:
    """The first SIGTERM or Ctrl-C lets the sensor finish and report; a second of the same ends it at once."""
    stop = Event()

    def finish(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, finish)
    return stop


def _state_file(path: Path | None, source: Path | str, reader: str) -> "StateFile":
    """`source` is a log or the name of an interface."""
    from platformdirs import user_state_path

    from fedids.sensor.state import StateFile

    log = source if isinstance(source, Path) else None
    # A look at the traffic with another model or format must not move the service's place.
    name = hashlib.sha256(ascii(f"{log.absolute() if log else source} {reader}").encode()).hexdigest()[:16]
    return StateFile(path or user_state_path("fedids") / f"{'follow' if log else 'interface'}-{name}.json", log)


def _feed(source: Path | str, state: "StateFile") -> "Feed":
    from fedids.traffic.live.follow import Follower
    from fedids.traffic.live.interface import Interface

    return Follower(source, state.saved.place) if isinstance(source, Path) else Interface(source)


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def _print_csv(batches: "Iterable[pl.DataFrame]") -> None:
    for number, batch in enumerate(batches):
        _write(to_csv(batch, header=number == 0, decimals=6))


def _print_flows(reports: "Iterable[Report]", *, with_allowed: bool) -> None:
    from fedids.detection.pipeline import VERDICT_COLUMNS
    from fedids.traffic.flows import FLOW_COLUMNS, for_print

    columns = (*FLOW_COLUMNS, *VERDICT_COLUMNS, *["allowed"] * with_allowed)
    _print_csv(for_print(report.flows.select(columns)) for report in reports if report.flows.width)


def _print_classes(detector: "Detector", inputs: list[Path]) -> None:
    rows, flagged = 0, Counter[str]()
    for verdicts in detector.scan(*inputs, reasons=False):
        rows += verdicts.height
        flagged.update(dict(verdicts.filter(verdict="attack")["class"].value_counts().iter_rows()))
    stdout.print(f"{flagged.total():,} of {rows:,} rows are flagged. For a line per row, add --format csv.")
    if flagged:
        by_class = ((name, f"{count:,}", percent(count / rows)) for name, count in flagged.most_common())
        print_table(("class", "rows", "share"), by_class)


def _print_eve(reports: "Iterable[Report]", writer: "EveWriter", feed: "Feed | None") -> None:
    for report in reports:
        if lines := writer.lines(report.incidents, report.now, feed.backlog_until if feed else inf):
            _write("".join(f"{line}\n" for line in lines))
            if feed:
                # The state that is saved next says that these alerts are written, also after a power cut.
                with suppress(OSError):
                    os.fsync(sys.stdout.fileno())


def print_incidents(sensor: "Sensor", reports: "Iterable[Report]", *, as_they_happen: bool = False) -> None:
    from fedids.sensor.outputs.text import describe, describe_change

    final: list[Incident] = []
    changes: list[Finding] = []
    for report in reports:
        if as_they_happen:
            for incident in report.incidents:
                stdout.print(f"{incident.status.upper()} {describe(incident)}\n")
            for change in report.changes:
                stdout.print(f"CHANGE {describe_change(change)}\n")
        else:
            final += (incident for incident in report.incidents if incident.status == "closed")
            changes += report.changes
    for incident in sorted(final, key=lambda incident: incident.first):
        stdout.print(f"{describe(incident)}\n")
    if changes:
        hosts = {incident.host for incident in final}
        stdout.print("Changes that look harmless, for review. `fedids learn` makes them habits.")
        lines = (describe_change(own) + " (but its host has an incident)" * (own.subject in hosts) for own in changes)
        stdout.print("".join(f"  {line}\n" for line in lines))
    flows, flagged, count = (sensor.counts[name] for name in ("flows", "flagged", "incidents"))
    if count and sensor.recorder.path:
        site = shlex.quote(str(sensor.recorder.path))
        say(f"To give a verdict: fedids mark {site} ID attack|harmless")
    share = f" ({percent(flagged / flows)})" if flows else ""
    stdout.print(f"{counted(count, 'incident')}. {flagged:,} of {flows:,} flows are flagged{share}.")
