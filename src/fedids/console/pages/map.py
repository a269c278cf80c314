"""The map: the site's usual conversations, and those of its latest incidents and changes."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
from flask import Blueprint, render_template, request

from fedids.console.map import CHANGE, INCIDENT, USES, USUAL, Focus, draw
from fedids.console.pages.query import chosen
from fedids.console.pages.usual import involves
from fedids.console.sites import Site
from fedids.incidents.incident import Incident
from fedids.site.networks import MULTICAST
from fedids.triage import changes, queue
from fedids.triage.changes import Change
from fedids.triage.queue import Entry, Filter

blueprint = Blueprint("map", __name__)

VIEWS = {"work": "Leave out upkeep", "all": "All conversations", "industrial": "Industrial only", "new": "New only"}
_USES = {"work": USES[1:], "all": USES, "industrial": ["industrial"], "new": []}
_MOST_LATEST, _CHANGES_SEARCHED = 10, 300
_LINK = pl.Schema(dict.fromkeys(("client", "server", "service", "use"), pl.String) | {"novelty": pl.Int32})


class Latest(NamedTuple):
    """The incidents that are not harmless, and the changes that wait."""

    entries: list[Entry]
    changes: list[Change]


@blueprint.get("/<site:site>/map")
def show(site: Site) -> str:
    view, device = chosen("show", VIEWS) or "work", site.inventory.device_at(request.args.get("device", ""))
    latest = latest_of(site, site.addresses_of(site.address_of(device)) if device else ())
    shown = links(site, latest).filter((pl.col("novelty") != USUAL) | pl.col("use").is_in(_USES[view]))
    if device:
        shown = shown.filter(involves(device))
    focus = Focus(*(request.args.get(name, "") for name in Focus._fields))
    drawn = draw(shown, site.inventory.places, device, focus)
    return render_template("map.html", site=site, map=drawn, latest=latest, views=VIEWS, view=view)


def latest_of(site: Site, hosts: Sequence[str]) -> Latest:
    """Those of some hosts, or with none given of the whole site."""
    found = [queue.search(site.path, Filter(own, hosts=hosts), limit=_MOST_LATEST) for own in ("unreviewed", "attack")]
    entries = sorted(found[0] + found[1], key=lambda entry: entry.incident.last, reverse=True)
    waiting = changes.pending(site.path, _CHANGES_SEARCHED if hosts else _MOST_LATEST)
    own = [change for change in waiting if not hosts or change.finding.subject in hosts or change.finding.peer in hosts]
    return Latest(entries[:_MOST_LATEST], own[:_MOST_LATEST])


def links(site: Site, latest: Latest) -> pl.DataFrame:
    new = [(*link, INCIDENT) for entry in latest.entries for link in _links_of(entry.incident)]
    new += [(own.subject, own.peer, own.service or own.kind, CHANGE) for own in (c.finding for c in latest.changes)]
    ends = site.inventory.ends({address for link in new for address in link[:2]})
    rows = [(ends[client], ends[server], service, "other", novelty) for client, server, service, novelty in new]
    frame = pl.DataFrame(rows, _LINK, orient="row").filter(
        ~pl.col("server").is_in(["", MULTICAST]), pl.col("client") != "", pl.col("client") != pl.col("server")
    )
    usual = site.inventory.conversations.with_columns(novelty=USUAL).select(*_LINK).cast(_LINK)
    return pl.concat([usual, frame.unique(maintain_order=True)])


def _links_of(incident: Incident) -> list[tuple[str, str, str]]:
    """A flood's host is its victim. An incident's kind stands for its service, since it may have many or none."""
    host, kind = incident.host, incident.kind
    return [(peer, host, kind) if kind == "flood" else (host, peer, kind) for peer in incident.peers.top]
