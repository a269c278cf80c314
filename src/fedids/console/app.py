"""The web application: its pages, its templates' filters, and what it says when something is wrong."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from flask import Flask, Response, render_template, request
from werkzeug.exceptions import HTTPException
from werkzeug.routing import BaseConverter, ValidationError

from fedids.console import wording
from fedids.console.access import Access
from fedids.console.pages import changes, devices, incident, map, queue, sensor
from fedids.console.sites import Site
from fedids.errors import FedidsError
from fedids.report.pages import FILTERS, TEMPLATE_OPTIONS
from fedids.traffic.protocols import function_name

LARGEST_REQUEST_BYTES = 100_000


def create_app(sites: Mapping[str, Site], access: Access) -> Flask:
    class SiteConverter(BaseConverter):
        def to_python(self, value: str) -> Site:
            if value not in sites:
                raise ValidationError
            return replace(sites[value])

        def to_url(self, value: Site) -> str:
            return super().to_url(value.key)

    app = Flask(__package__)
    app.name = "flask"  # A logger under "fedids" would print a fault without its traceback.
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_REQUEST_BYTES, SITES=sites)
    app.url_map.converters["site"] = SiteConverter
    app.jinja_options = TEMPLATE_OPTIONS | {"trim_blocks": False}  # or sentences on lines of their own would touch
    app.jinja_env.filters |= FILTERS | wording.FILTERS
    app.jinja_env.globals |= {"version": version("fedids"), "home": access.home, "sites": sites}
    app.jinja_env.globals |= {"here": _here, "function_name": function_name}
    access.guard(app)
    app.add_url_rule("/static/theme.css", "theme", _theme)
    for page in (queue, incident, changes, devices, map, sensor):
        app.register_blueprint(page.blueprint, url_prefix=access.home)
    app.register_error_handler(HTTPException, _refusal)
    app.register_error_handler(FedidsError, _problem)
    return app


def _here(**changed: Any) -> str:
    """This page's URL with some of its query changed. None takes a value out."""
    query = urlencode({name: value for name, value in (request.args.to_dict() | changed).items() if value})
    return quote(request.path) + (query and f"?{query}")


def _theme() -> Response:
    return Response((files("fedids.report") / "templates" / "theme.css").read_bytes(), mimetype="text/css")


def _refusal(error: HTTPException) -> tuple[str, int]:
    return render_template("error.html", title=error.name, text=error.description), error.code or 500


def _problem(error: FedidsError) -> tuple[str, int]:
    title, code = ("Nothing was changed", 400) if request.method == "POST" else ("This page cannot be shown", 500)
    return render_template("error.html", title=title, text=str(error)), code
