"""Pages: each is one file, with its styles and drawings inside it, and no script."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedids.files import write_atomically
from fedids.text import percent, printable

REPORT_FILE = "report.html"


def write_page(folder: Path, template: str, **values: Any) -> None:
    page = _TEMPLATES.get_template(template).render(name=folder.resolve().name, version=version("fedids"), **values)
    write_atomically(folder / REPORT_FILE, page.encode())


def _inert(value: Any) -> Any:
    """Escaping leaves control characters, which could hide or reorder the text around a name."""
    return printable(value) if type(value) is str else value


TEMPLATE_OPTIONS: dict[str, Any] = {
    "autoescape": True,
    "undefined": StrictUndefined,
    "finalize": _inert,
    "trim_blocks": True,
    "lstrip_blocks": True,
}
FILTERS: dict[str, Any] = {"percent": percent, "whole": "{:,.0f}".format, "amount": "{:,.6g}".format}
_TEMPLATES = Environment(loader=PackageLoader("fedids.report"), **TEMPLATE_OPTIONS)
_TEMPLATES.filters |= FILTERS
