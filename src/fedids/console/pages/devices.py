"""The list of devices, and the page of one."""

from typing import cast

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from fedids.console.inventory import is_ip
from fedids.console.map import draw
from fedids.console.pages.map import latest_of, links
from fedids.console.pages.query import Page, chosen, searched
from fedids.console.pages.usual import Usual, involves
from fedids.console.sites import Site
from fedids.triage import devices, queue
from fedids.triage.devices import IMPORTANCES, Importance, Note
from fedids.triage.queue import Filter

blueprint = Blueprint("devices", __name__)

ROLES = {
    "client": "Client",
    "server": "Server",
    "both": "Client and server",
    "none": "Upkeep only",
    "new": "Not learned",
}
_LATEST_INCIDENTS = 8


@blueprint.get("/<site:site>/devices")
def every(site: Site) -> str:
    """The learned devices, after those that are known only by a name or by an incident to review."""
    inventory, notes, waiting = site.inventory, site.notes, site.unreviewed_by_device
    strangers = sorted((waiting.keys() | notes.keys()) - inventory.devices.keys())
    roles = dict.fromkeys(strangers, "new") | {key: device.role for key, device in inventory.devices.items()}
    role, importance, text = chosen("role", ROLES), chosen("importance", IMPORTANCES), searched().casefold()
    unnamed = Note()
    found = [
        key
        for key in roles
        if role in (None, roles[key])
        and importance in (None, (note := notes.get(key, unnamed)).importance)
        and (text in inventory.words.get(key, key) or text in note.name.casefold())
    ]
    page = Page.asked(len(found))
    rows = [(key, inventory.devices.get(key), roles[key], waiting[key]) for key in found[page.start : page.end]]
    return render_template("devices.html", site=site, rows=rows, page=page, roles=ROLES, strangers=len(strangers))


@blueprint.get("/<site:site>/devices/<path:address>")
def one(site: Site, address: str) -> str:
    key, wanted = site.inventory.device_at(address), Filter(hosts=site.addresses_of(address))
    latest = latest_of(site, wanted.hosts)
    own = links(site, latest).filter(involves(key))
    usual, incidents = Usual.of(site, address), queue.search(site.path, wanted, limit=_LATEST_INCIDENTS + 1)
    if not (usual.device or incidents or latest.changes or key in site.notes or is_ip(address)):
        abort(404, "This site knows no such device.")
    return render_template(
        "device.html",
        site=site,
        key=key,
        usual=usual,
        incidents=incidents[:_LATEST_INCIDENTS],
        has_more=len(incidents) > _LATEST_INCIDENTS,
        map=draw(own, site.inventory.places, key, most=10),
        roles=ROLES,
        longest=devices.LONGEST_NAME,
    )


@blueprint.post("/<site:site>/devices/<path:address>")
def describe(site: Site, address: str) -> ResponseReturnValue:
    importance = cast(Importance, request.form["importance"])  # `set_note` checks it
    devices.set_note(site.path, address, name=request.form["name"], importance=importance)
    return redirect(url_for(".one", site=site, address=address, saved=1), 303)
