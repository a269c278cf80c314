"""The benchmarks and the pages that they write agree, and a page changes only by a section that succeeds."""

import re
import runpy
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
runner = SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "run.py")))
PAGE = "Before.\n<!--first.a-->\nold a\n<!--end-->\nBetween.\n<!--second-->\nold\n<!--end-->\nAfter.\n"


def sections_of(script):
    """Read from the source, since a script imports its peers."""
    source = script.read_text()
    if '__name__ == "__main__"' not in source or script.stem == "run":
        return []
    parts = re.search(r"^    run_parts\((.*)\)", source, re.MULTILINE)
    return [f"{script.stem}.{part}" for part in parts[1].split(", ")] if parts else [script.stem]


def test_each_section_has_one_place_in_the_manual():
    sections = [section for script in BENCHMARKS.glob("*.py") for section in sections_of(script)]
    markers = [name for page in runner.DOCS.glob("*.md") for name in re.findall("<!--([\\w.]+)-->", page.read_text())]
    assert sorted(markers[::2]) == sorted(sections) == sorted(runner.marked())
    assert markers[1::2] == ["end"] * len(sections)


@pytest.fixture
def page(tmp_path):
    (tmp_path / "first.py").write_text("import sys; print('a peer talks', f'| {sys.argv[1]} |', '|---|', sep='\\n')")
    (tmp_path / "second.py").write_text("print('| half a table |'); raise SystemExit(1)")
    (tmp_path / "page.md").write_text(PAGE)
    return tmp_path / "page.md"


def test_a_section_replaces_its_own_tables_and_dates_them(page):
    for _ in range(2):
        runner.main(["first"], page.parent, page.parent)
    assert page.read_text() == PAGE.replace("old a\n", f"| a |\n|---|\n\n`first.a`, {date.today()}\n")


@pytest.mark.parametrize(("name", "message"), [("second", "failed: second"), ("third", "are first.a, second")])
def test_a_failing_or_unknown_section_fails_and_changes_nothing(page, name, message):
    with pytest.raises(SystemExit, match=message):
        runner.main([name], page.parent, page.parent)
    assert page.read_text() == PAGE
