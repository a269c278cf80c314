"""One incident, and the verdict on it."""

import polars as pl
from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from fedids.console.map import USUAL, Map, draw
from fedids.console.pages.map import Latest, links
from fedids.console.pages.usual import Usual, involves
from fedids.console.sites import Site
from fedids.detection.findings import MODEL_KINDS
from fedids.errors import FedidsError
from fedids.incidents.incident import Incident
from fedids.traffic.flows import state
from fedids.triage import queue, verdicts
from fedids.triage.queue import Entry, Filter
from fedids.triage.recording import SAMPLE_ROWS

blueprint = Blueprint("incident", __name__)

_LOOKAHEAD = 50


@blueprint.get("/<site:site>/incidents/<incident>")
def show(site: Site, incident: str, problem: str = "") -> str:
    entry = _entry(site, incident)
    subject = _subject(site, entry.incident)
    return render_template(
        "incident.html",
        site=site,
        entry=entry,
        incident=entry.incident,
        subject=subject,
        usual=Usual.of(site, subject),
        map=_map(site, entry, subject),
        flows=queue.flows(site.path, incident).with_columns(state=state()).rows(named=True),
        commands=queue.commands(site.path, incident).rows(named=True),
        teaches=verdicts.teaches(site.path, incident),
        conflict=verdicts.conflict(site.path, incident),
        history=queue.history(site.path, incident),
        following=_following(site, entry.incident),
        problem=problem,
        model_kinds=MODEL_KINDS,
        sample_rows=SAMPLE_ROWS,
        longest={"note": verdicts.LONGEST_NOTE, "class": verdicts.LONGEST_CLASS},
    )


@blueprint.post("/<site:site>/incidents/<incident>")
def decide(site: Site, incident: str) -> ResponseReturnValue:
    verdict, note = request.form["verdict"], request.form.get("note", "").replace("\r\n", "\n")
    given = _entry(site, incident).verdict
    if {given, verdict} == {"attack", "harmless"}:  # A page offers the two only while the incident has neither.
        return show(site, incident, "It was given the other verdict meanwhile. To change that, undo it first."), 409
    try:
        if verdict == "attack":
            verdicts.mark(site.path, incident, "attack", request.form.get("class"), note)
        elif verdict == "harmless":
            verdicts.mark(site.path, incident, "harmless", note=note)
        elif verdict == "unreviewed":
            verdicts.undo(site.path, incident, note)
        else:
            abort(400, "A verdict is attack, harmless or unreviewed.")
    except FedidsError as error:
        return show(site, incident, str(error)), 400
    return redirect(url_for(".show", site=site, incident=incident), 303)


def _subject(site: Site, incident: Incident) -> str:
    """The device whose habits tell the most: the host or, if that was never learned, its one peer."""
    candidates = [incident.host, *(incident.peers.top if incident.peers.distinct == 1 else ())]
    return next((address for address in candidates if site.device_at(address)), incident.host)


def _map(site: Site, entry: Entry, subject: str) -> Map:
    """The incident's own lines, among the usual ones of its subject."""
    device = site.inventory.device_at(subject)
    is_shown = (pl.col("novelty") != USUAL) | involves(device) & (pl.col("use") != "upkeep")
    return draw(links(site, Latest([entry], [])).filter(is_shown), site.inventory.places, device, most=6)


def _following(site: Site, incident: Incident) -> str | None:
    """The id of the one after it in the queue, or else of the first."""
    waiting = [entry.incident.id for entry in queue.search(site.path, Filter("unreviewed"), limit=_LOOKAHEAD)]
    place = waiting.index(incident.id) if incident.id in waiting else -1
    return next(iter(waiting[place + 1 :] or waiting[:place]), None)


def _entry(site: Site, incident: str) -> Entry:
    try:
        return queue.entry(site.path, incident)
    except FedidsError as error:
        abort(404, str(error))
