"""The health of a site's sensors, and the model in use."""

import shlex

from flask import Blueprint, render_template

from fedids.console.sites import Site, state_of

blueprint = Blueprint("sensor", __name__)

_COUNTERS = {
    "flows": "flows",
    "flagged": "flagged",
    "incidents": "incidents",
    "drops": "kernel drops",
    "evictions": "evictions",
    "unreadable": "unreadable",
}


@blueprint.get("/<site:site>/sensor")
def show(site: Site) -> str:
    model = str(site.models[0].path) if site.models else "MODEL"
    command = shlex.join(["fedids", "detect", model, "--site", str(site.path), "--interface", "eth0"])
    return render_template("sensor.html", site=site, state_of=state_of, counters=_COUNTERS, start_command=command)
