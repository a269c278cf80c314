"""The changes that wait to be accepted, and those that were."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from fedids.console.pages.query import Page
from fedids.console.sites import Site
from fedids.incidents.wording import sentence
from fedids.triage import changes

blueprint = Blueprint("changes", __name__)


@blueprint.get("/<site:site>/changes")
def show(site: Site) -> str:
    is_past, accepted = "accepted" in request.args, changes.count(site.path, accepted=True)
    page = Page.asked(accepted if is_past else site.pending_changes, 100)
    rows = [(own, sentence(own.finding)) for own in changes.pending(site.path, page.size, page.start, accepted=is_past)]
    done = request.args.get("done", type=int)
    return render_template(
        "changes.html", site=site, is_past=is_past, accepted=accepted, page=page, rows=rows, done=done
    )


@blueprint.post("/<site:site>/changes")
def decide(site: Site) -> ResponseReturnValue:
    """A row's own button is for that change alone, whatever is ticked."""
    is_past, keys = "accepted" in request.args, request.form.getlist("only") or request.form.getlist("change")
    (changes.withdraw if is_past else changes.accept)(site.path, keys)
    return redirect(url_for(".show", site=site, accepted=1 if is_past else None, done=len(keys)), 303)
