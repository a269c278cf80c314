"""`fedids incidents`, `fedids mark` and `fedids unmark`"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from fedids import api
from fedids.cli import options
from fedids.cli.site import Site
from fedids.cli.terminal import stdout
from fedids.text import counted, printable

if TYPE_CHECKING:
    from fedids.triage.queue import Entry

IncidentId = Annotated[str, Argument(metavar="INCIDENT", help="An incident's id, or its first few characters.")]
Note = Annotated[str, Option(metavar="TEXT", help="Why, for whoever reads this later.")]
_SHOWN = 10


def incidents(
    site: Site,
    verdict: Annotated[
        Literal["unreviewed", "attack", "harmless"] | None, Option(help="List only those with this verdict.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the incidents that `detect` has recorded in a site file, with their verdicts."""
    entries = api.list_incidents(site, verdict)
    if as_json:
        print(json.dumps(list(map(_as_data, entries)), indent=2, default=lambda time: time.isoformat()))
        return
    stdout.print("".join(f"{line}\n" for entry in entries for line in _lines(entry)), end="")
    unreviewed = sum(entry.review is None for entry in entries)
    advice = " `fedids mark` gives a verdict." if unreviewed else ""
    if not (verdict or entries):
        advice = " `fedids detect` records them."
    stdout.print(f"{counted(len(entries), 'incident')}, {unreviewed:,} unreviewed.{advice}")


def mark(
    site: Site,
    incident: IncidentId,
    verdict: Annotated[Literal["attack", "harmless"], Argument(metavar="attack|harmless")],
    as_class: Annotated[str | None, Option("--as", metavar="CLASS", help="The attack's class, such as scan.")] = None,
    note: Note = "",
) -> None:
    """Say that an incident was an attack or was harmless. The verdict stays in the site file."""
    from fedids.site.file import site_path
    from fedids.triage import queue, verdicts

    entry = api.mark(site, incident, verdict, as_class=as_class, note=note)
    stdout.print("\n".join(_lines(entry)))
    if verdict == "harmless":
        taught = verdicts.teaches(site_path(site), entry.incident.id)
        more = [f"and {len(taught) - _SHOWN:,} more"] * (len(taught) > _SHOWN)
        stdout.print("\n  ".join(map(printable, ("From now on, at this site:", *taught[:_SHOWN], *more))))
    else:
        flows = queue.flows(site_path(site), entry.incident.id).height
        labels = f"The next run takes {flows:,} of its flows as labels." if flows else "It has no flows to train on."
        stdout.print(f"Its traffic is never learned as normal. {labels}")
    if conflict := verdicts.conflict(site_path(site), entry.incident.id):
        stdout.print(conflict)


def unmark(site: Site, incident: IncidentId, note: Note = "") -> None:
    """Take back an incident's verdict, and all that it taught the site."""
    stdout.print("\n".join(_lines(api.unmark(site, incident, note=note))))


def _lines(entry: "Entry") -> list[str]:
    incident, review = entry.incident, entry.review
    lines = [
        f"{incident.id}  {incident.first:%Y-%m-%d %H:%M}  {incident.severity:<6}  {entry.verdict:<10}  {incident.title}"
    ]
    if review:
        named, note = f" as {review.class_name}" if review.class_name else "", f": {review.note}" if review.note else ""
        lines.append(f"  marked{named} on {review.time:%Y-%m-%d %H:%M} UTC{note}")
    return list(map(printable, lines))


def _as_data(entry: "Entry") -> dict[str, Any]:
    incident, review = entry.incident, entry.review
    return asdict(incident) | {
        "example": incident.example._asdict(),
        "timeline": [event._asdict() for event in incident.timeline],
        "verdict": entry.verdict,
        "marked": review and review.time,
        "note": review and review.note,
        "class": review and review.class_name,
    }
