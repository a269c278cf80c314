"""The queue of incidents, of one site or of all."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from flask import Blueprint, current_app, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from fedids.console.pages.query import Page, chosen, searched
from fedids.console.sites import Site
from fedids.console.wording import KINDS
from fedids.errors import FedidsError
from fedids.incidents.gravity import SEVERITIES
from fedids.incidents.incident import Incident
from fedids.triage import queue
from fedids.triage.queue import Entry, Filter, Order, Verdict

blueprint = Blueprint("queue", __name__)

_VERDICTS: dict[str, Verdict | None] = {"attack": "attack", "harmless": "harmless", "any": None}
_MOST_MERGED = 500
"""A page of several sites' incidents costs as much as all the pages before it."""
_ORDERS: dict[Order, Callable[[Incident], tuple[float, ...]]] = {
    "gravest": lambda incident: (-SEVERITIES.index(incident.severity), -incident.last.timestamp()),
    "newest": lambda incident: (-incident.last.timestamp(),),
    "oldest": lambda incident: (incident.last.timestamp(),),
}


@blueprint.get("/")
def everywhere() -> ResponseReturnValue:
    sites: list[Site] = [replace(site) for site in current_app.config["SITES"].values()]
    if len(sites) == 1:
        return redirect(url_for(".at_site", site=sites[0]))
    problems = {site.key: problem for site in sites if (problem := _problem(site))}
    if len(problems) == len(sites):
        raise FedidsError(" ".join(problems.values()))
    return _show([site for site in sites if site.key not in problems], problems.values())


@blueprint.get("/<site:site>/incidents")
def at_site(site: Site) -> str:
    return _show([site])


def _problem(site: Site) -> str:
    """Why its file cannot be read, if it cannot. That must not hide the other sites' incidents."""
    try:
        site.incidents()
    except FedidsError as error:
        return f"{site.name} is left out. {error}"
    return ""


def _show(sites: list[Site], problems: Iterable[str] = ()) -> str:
    verdict = _VERDICTS.get(request.args.get("verdict", ""), "unreviewed")
    device = request.args.get("device")
    hosts = sites[0].addresses_of(device) if device and len(sites) == 1 else []
    wanted = Filter(verdict, chosen("severity", SEVERITIES), chosen("kind", KINDS), hosts, searched())
    order = chosen("order", _ORDERS) or "newest"
    most = sum(site.incidents(verdict, wanted.severity) for site in sites)
    page = Page.asked(most if len(sites) == 1 else min(most, _MOST_MERGED))
    rows = _rows(sites, wanted, order, page)
    has_more = page.start + len(rows) > page.end
    if wanted.kind or wanted.text or wanted.hosts or page.total < most:  # To count these would take a second search.
        page = replace(page, total=min(page.total, page.start + len(rows)), is_counted=not has_more)
    return render_template(
        "queue.html",
        site=sites[0] if len(sites) == 1 else None,
        shown=sites,
        problems=problems,
        wanted=wanted,
        order=order,
        kinds=KINDS,
        is_cut=has_more and page.end == _MOST_MERGED and len(sites) > 1,
        page=page,
        rows=rows[: page.end - page.start],
        total=lambda *which: sum(site.incidents(*which) for site in sites),
    )


def _rows(sites: list[Site], wanted: Filter, order: Order, page: Page) -> list[tuple[Site, Entry]]:
    """Those of the page, and the one after them."""
    if len(sites) == 1:
        return [(sites[0], entry) for entry in queue.search(sites[0].path, wanted, order, page.size + 1, page.start)]
    rows = [(site, entry) for site in sites for entry in queue.search(site.path, wanted, order, page.end + 1)]
    return sorted(rows, key=lambda row: _ORDERS[order](row[1].incident))[page.start : page.end + 1]
